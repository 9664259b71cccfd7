"""Calls to a pool's services, carried across restarts of a service or of the broker."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.events import calls
from roost.events.calls import Request, Status
from roost.events.errors import NoPoolError, NotNowError, RefusedError
from roost.events.home import Home, read_address

PATIENCE_S = 60.0
RESEND_AFTER_S = calls.REPLY_WITHIN_S + 2
RETRY_PAUSE_S = 0.05


class Connection:
    """Connects at the first call, and again whenever it must. A service calls `on_behalf_of` a user."""

    def __init__(self, home: Home, on_behalf_of: str | None = None) -> None:
        self.home = home
        self._address_file = home.service_address_file if on_behalf_of else home.user_address_file
        self._headers = {calls.BEHALF_HEADER: on_behalf_of} if on_behalf_of else {}
        self._nats: Nats | None = None
        self._connecting = asyncio.Lock()
        self._pid = os.getpid()
        self._inherited: list[Nats | None] = []

    @property
    def user(self) -> str:
        self._require_pool()
        try:
            return read_address(self.home.user_address_file).user
        except FileNotFoundError:
            raise NoPoolError(
                f"the pool in {self.home.path} is still starting; wait for `roost up`"
            ) from None

    async def ask(self, request: Request, patience_s: float = PATIENCE_S) -> bytes:
        """The whole answer. `patience_s` bounds the service's silence, not its work."""
        return b"".join([page async for page in self.pages(request, patience_s)])

    async def pages(self, request: Request, patience_s: float = PATIENCE_S) -> AsyncIterator[bytes]:
        """The answer, as it arrives."""
        body = calls.encode(request)
        if len(body) > calls.MAX_MESSAGE_BYTES - 4096:
            raise RefusedError(
                f"the request has {len(body):,} bytes; the limit is {calls.MAX_MESSAGE_BYTES:,}"
            )
        call_id, page = os.urandom(12).hex(), 0
        while True:
            headers = {calls.ID_HEADER: call_id, calls.PAGE_HEADER: str(page), **self._headers}
            reply = await self._exchange(request.subject, body, headers, patience_s)
            status = (reply.headers or {})[calls.STATUS_HEADER]
            if status == Status.REFUSED:
                raise RefusedError(reply.data.decode())
            if status == Status.NOT_NOW:
                raise NotNowError(reply.data.decode())
            if status == Status.PENDING:
                continue
            if reply.data:
                yield reply.data
            if status == Status.LAST:
                return
            page += 1

    async def close(self) -> None:
        self._part_from_parent()
        if self._nats is not None:
            with contextlib.suppress(OSError, nats.errors.Error):
                await self._nats.close()
            self._nats = None

    async def _exchange(self, subject: str, body: bytes, headers: dict[str, str], patience_s: float) -> Msg:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                connection = await self._connected()
                return await connection.request(subject, body, RESEND_AFTER_S, headers=headers)
            except (nats.errors.Error, OSError):
                self._require_pool()
                if time.monotonic() > deadline:
                    service = subject.split(".")[1]
                    raise NoPoolError(
                        f"the pool's {service} has not answered for {patience_s:.0f} s; see {self.home.logs}"
                    ) from None
                await asyncio.sleep(RETRY_PAUSE_S)

    async def _connected(self) -> Nats:
        self._part_from_parent()
        async with self._connecting:
            if self._nats is None or not self._nats.is_connected:
                await self.close()
                self._require_pool()
                address = read_address(self._address_file)
                connection = Nats()
                # nats-py retries even the first connection, and only these values make it give up at once.
                await connection.connect(
                    address.url,
                    user=address.user,
                    password=address.password,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    error_cb=_ignore,
                )
                self._nats = connection
            return self._nats

    def _part_from_parent(self) -> None:
        """After a fork the connection is still the parent's: it must not be used, closed or collected."""
        if self._pid != os.getpid():
            self._inherited.append(self._nats)
            self._nats, self._connecting, self._pid = None, asyncio.Lock(), os.getpid()

    def _require_pool(self) -> None:
        if not self.home.is_running():
            raise NoPoolError(f"no pool is running in {self.home.path}. Start one with `roost up`.")


async def _ignore(error: Exception) -> None:
    """The failed call raises; nats-py would also print a traceback."""
