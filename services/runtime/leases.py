"""Which of a service's instances leads. The log's fence keeps the log safe; a lease says who should try.

No clock is compared with another. The holder counts on its lease for `LEASE_S` from when it asked for a
renewal, and a standby takes over once it has itself seen no renewal for that long.
"""

import asyncio
import contextlib
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client as Nats
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from roost.events.retrying import RETRY_PAUSE_S, insist
from roost.events.writer import FencedError
from roost.services.platform.system import System

BUCKET = "leases"
LEASE_S = 5.0
RENEW_S = 1.0
LOOK_S = 0.25
# For clocks that run at different speeds.
MARGIN_S = 0.25
TIMEOUT_S = 2.5
# After a read this long the brokers were away, and the holder gets a moment to renew.
LONG_READ_S = 2.0
GRACE_S = 0.75


class Lease:
    def __init__(
        self, connection: Nats, service: str, head: int, system: System | None = None, look_s: float = LOOK_S
    ) -> None:
        system = system or System()
        self._now, self._look_s = system.monotonic, look_s
        self._bucket = KeyValue(
            BUCKET, f"KV_{BUCKET}", f"$KV.{BUCKET}.", connection.jetstream(timeout=TIMEOUT_S), direct=False
        )
        self._service = service
        self._head = b"%d" % head
        self._holder = b"%s %s" % (self._head, system.random_bytes(8).hex().encode())
        self._revision = 0
        self._renewed = asyncio.Event()
        self.good_until = 0.0

    async def acquire(self, on_waiting: Callable[[], None]) -> None:
        seen, since = -1, 0.0
        while True:
            asked_at = self._now()
            holder = await self._read()
            now = self._now()
            if self._revision != seen:
                seen, since = self._revision, now
            elif now - asked_at > LONG_READ_S:
                since = max(since, now - LEASE_S + GRACE_S)
            # A head runs one instance, so an earlier holder from this head is dead.
            if holder.partition(b" ")[0] in (b"", self._head) or now - since > LEASE_S:
                with contextlib.suppress(nats.errors.Error):
                    return await self._renew()
            else:
                on_waiting()
            await asyncio.sleep(self._look_s)

    async def keep(self) -> None:
        """Renew for ever. Raises `FencedError` once another has taken over."""
        while True:
            try:
                await self._renew()
                await asyncio.sleep(RENEW_S)
            except nats.errors.Error:
                await asyncio.sleep(RETRY_PAUSE_S)
                if await self._read() != self._holder:
                    raise FencedError(f"another {self._service} has taken over") from None

    async def held(self) -> None:
        """Wait while another may have taken over, as after a pause."""
        while self._now() >= self.good_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def release(self) -> None:
        self.good_until = 0.0
        with contextlib.suppress(nats.errors.Error):
            await self._bucket.update(self._service, b"", last=self._revision)

    async def _read(self) -> bytes:
        async def ask() -> tuple[int, bytes]:
            try:
                entry = await self._bucket.get(self._service)
            except KeyNotFoundError:
                return 0, b""
            return entry.revision or 0, entry.value or b""

        self._revision, holder = await insist(ask)
        return holder

    async def _renew(self) -> None:
        asked_at = self._now()
        self._revision = await self._bucket.update(self._service, self._holder, last=self._revision)
        self.good_until = asked_at + LEASE_S - MARGIN_S
        self._renewed.set()
