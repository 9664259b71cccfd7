"""Which of a service's instances leads. The log's fence keeps the log safe; a lease says who should try.

No clock is compared with another. The holder counts on its lease for `LEASE_S` from when it asked for a
renewal, and a standby takes over once it has itself seen no renewal for that long.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client as Nats
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from roost.events.writer import FencedError

BUCKET = "leases"
LEASE_S = 5.0
RENEW_S = 1.0
LOOK_S = 0.25
# For clocks that run at different speeds.
MARGIN_S = 0.25
# When the brokers come back, the holder gets this long to renew.
GRACE_S = 1.5


class Lease:
    def __init__(self, connection: Nats, service: str, head: int) -> None:
        self._bucket = KeyValue(
            BUCKET, f"KV_{BUCKET}", f"$KV.{BUCKET}.", connection.jetstream(timeout=RENEW_S), direct=False
        )
        self._service = service
        self._head = b"%d" % head
        self._holder = b"%s %s" % (self._head, secrets.token_hex(8).encode())
        self._revision = 0
        self._renewed = asyncio.Event()
        self.good_until = 0.0

    async def acquire(self, on_waiting: Callable[[], None]) -> None:
        seen, since = -1, 0.0
        while True:
            try:
                holder = await self._read()
                if self._revision != seen:
                    seen, since = self._revision, time.monotonic()
                # A head runs one instance, so an earlier holder from this head is dead.
                if holder.partition(b" ")[0] in (b"", self._head) or time.monotonic() - since > LEASE_S:
                    await self._renew()
                    return
                on_waiting()
            except nats.errors.Error:
                since = max(since, time.monotonic() - LEASE_S + GRACE_S)
            await asyncio.sleep(LOOK_S)

    async def keep(self) -> None:
        """Renew for ever. Raises `FencedError` once another has taken over."""
        in_doubt = False
        while True:
            await asyncio.sleep(LOOK_S if in_doubt else RENEW_S)
            try:
                if in_doubt and await self._read() != self._holder:
                    raise FencedError(f"another {self._service} has taken over")
                await self._renew()
                in_doubt = False
            except nats.errors.Error:
                in_doubt = True

    async def held(self) -> None:
        """Wait while another may have taken over, as after a pause."""
        while time.monotonic() >= self.good_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def release(self) -> None:
        self.good_until = 0.0
        with contextlib.suppress(nats.errors.Error):
            await self._bucket.update(self._service, b"", last=self._revision)

    async def _read(self) -> bytes:
        try:
            entry = await self._bucket.get(self._service)
        except KeyNotFoundError:
            self._revision = 0
            return b""
        self._revision = entry.revision or 0
        return entry.value or b""

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        self._revision = await self._bucket.update(self._service, self._holder, last=self._revision)
        self.good_until = asked_at + LEASE_S - MARGIN_S
        self._renewed.set()
