"""Telling a broker that is gone from one that is only slow to reach, which nats-py cannot."""

import asyncio
import ssl
from urllib.parse import ParseResult

import nats.aio.client
import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.transport import TcpTransport

from roost.protocol.addresses import BROKER_NAME

CLOSE_PATIENCE_S = 0.1


class _Transport(TcpTransport):
    """Counts what arrives, and does not wait the 30 s that TLS allows a silent broker for its goodbye."""

    received_bytes = 0
    _is_ours = False

    async def connect_tls(
        self, uri: str | ParseResult, ssl_context: ssl.SSLContext, buffer_size: int, connect_timeout: int
    ) -> None:
        self._is_ours = uri == BROKER_NAME
        await super().connect_tls(uri, ssl_context, buffer_size, connect_timeout)

    async def read(self, buffer_size: int) -> bytes:
        data: bytes = await super().read(buffer_size)
        self.received_bytes += len(data)
        return data

    def close(self) -> None:
        super().close()  # type: ignore[no-untyped-call]
        if self._is_ours and self._bare_io_writer:
            asyncio.get_running_loop().call_later(CLOSE_PATIENCE_S, self._bare_io_writer.transport.abort)


# There is no option for it. Other connections of the same program behave as before.
nats.aio.client.TcpTransport = _Transport  # type: ignore[attr-defined]


def received_bytes(connection: Nats) -> int:
    return getattr(connection._transport, "received_bytes", 0)


async def excuse_late_pongs(connection: Nats) -> None:
    """On a slow link a pong waits behind a file. Any bytes from the broker show as well that it lives."""
    while True:
        before = received_bytes(connection)
        await asyncio.sleep(1)
        if received_bytes(connection) != before:
            connection._pings_outstanding = 0
