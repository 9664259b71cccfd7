"""All that Roost changes or uses of nats-py's private parts, which is why its version is pinned.

They tell a broker that is gone from one that is only slow to reach, and read safely who sent a request.
"""

import asyncio
import re
import ssl
from typing import Any
from urllib.parse import ParseResult

import nats.aio.client
import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.transport import TcpTransport
from nats.js.api import Header
from nats.protocol import parser

from roost.protocol import calls
from roost.protocol.addresses import BROKER_NAME

CLOSE_PATIENCE_S = 0.1
_INFO = calls.INFO_HEADER.encode()
# The last two are for the gate.
_WANTED = (
    calls.ID_HEADER,
    calls.PAGE_HEADER,
    calls.INFO_HEADER,
    Header.MSG_ID,
    Header.EXPECTED_LAST_SUBJECT_SEQUENCE,
)
_parse_trusted, _build_message = Nats._process_headers, Nats._build_message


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


def headers_of_user(block: bytes) -> dict[str, str]:
    """None at all, so that the call is refused, unless the broker's header stands alone on the last line.

    The broker appends it to the sender's bytes without checking them. If those do not end as they should, it
    runs on from the sender's last line, and nats-py would see only a forged one, or none. Other bytes make
    nats-py stop reading the connection.
    """
    *lines, last = block.removesuffix(b"\r\n\r\n").split(b"\r\n")
    if block.count(_INFO) != 1 or not last.startswith(_INFO + b":"):
        return {}
    pairs = (line.decode(errors="replace").partition(":") for line in (*lines, last))
    return {name: value.strip() for name, _, value in pairs if name in _WANTED}


def distrust_users_headers() -> None:
    """For a process that answers calls. nats-py hands on only what it has parsed, so this comes before it."""

    async def parse(connection: Nats, block: bytes | None) -> dict[str, str] | None:
        if block and _INFO in block:
            return headers_of_user(bytes(block))
        try:
            return await _parse_trusted(connection, block)
        except (IndexError, ValueError):
            return None  # A machine's answer carries no header of the broker's.

    def build(connection: Nats, sid: int, subject: bytes, *rest: Any) -> Any:
        return _build_message(connection, sid, subject.decode(errors="replace").encode(), *rest)

    Nats._process_headers = parse  # type: ignore[method-assign, assignment]
    # A machine chooses the ends of some subjects. The broker lets through bytes that are not UTF-8, and
    # blanks such as a form feed, and nats-py would stop reading at either.
    Nats._build_message = build  # type: ignore[method-assign, assignment]
    for name in ("MSG_RE", "HMSG_RE"):
        setattr(parser, name, re.compile(getattr(parser, name).pattern.replace(rb"[^\s]", rb"[^ \t\r\n]")))
