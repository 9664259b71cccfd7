"""A connection for bulk data, so that no heartbeat waits behind it, and which suits itself to a slow link.

The broker drops a client that leaves its data unread for ten seconds. So all transfers share one window of
bytes in flight, which stays near what the link carries in a second.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client as Nats

from roost.protocol.addresses import Address

CHUNK_BYTES = 128 * 1024
MAX_WINDOW_BYTES = 32 * CHUNK_BYTES
BRISK_S, SLUGGISH_S = 0.75, 2.0
MIN_PATIENCE_S, MAX_PATIENCE_S = 10.0, 120.0
RETRY_PAUSE_S = 0.5

T = TypeVar("T")

logger = logging.getLogger(__name__)


class InterruptedTransferError(Exception):
    """The broker may have done all, some or none of what was asked."""


class BulkLink:
    """Connects when it is first used."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._open: tuple[Nats, asyncio.Future[None]] | None = None
        self._connecting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._patience_s = MIN_PATIENCE_S
        self._window_bytes, self._bytes_in_flight = CHUNK_BYTES, 0
        self._turn = asyncio.Lock()
        self._window_opened = asyncio.Event()

    @contextlib.asynccontextmanager
    async def window(self, wanted_bytes: int) -> AsyncIterator[int]:
        """Wait for a turn. Gives the number of chunks that may be moved in it."""
        async with self._turn:
            while (free_bytes := self._window_bytes - self._bytes_in_flight) < min(wanted_bytes, CHUNK_BYTES):
                self._window_opened.clear()
                await self._window_opened.wait()
            granted = wanted_bytes if wanted_bytes <= free_bytes else free_bytes - free_bytes % CHUNK_BYTES
            self._bytes_in_flight += granted
        began = time.monotonic()
        try:
            yield -(-granted // CHUNK_BYTES)
            if (took_s := time.monotonic() - began) < BRISK_S:
                self._window_bytes = min(MAX_WINDOW_BYTES, max(self._window_bytes, 2 * granted))
            elif took_s > SLUGGISH_S:
                self._window_bytes = max(CHUNK_BYTES, self._window_bytes // 2)
        finally:
            self._bytes_in_flight -= granted
            self._window_opened.set()

    async def attempt(self, work: Callable[[Nats], Awaitable[T]]) -> T:
        """Any fault of the broker's or the link's becomes an `InterruptedTransferError`."""
        connection = None
        try:
            connection, lost = await self._connected()
            task = asyncio.ensure_future(work(connection))
            try:
                either: list[asyncio.Future[Any]] = [task, lost]
                await asyncio.wait(either, timeout=self._patience_s, return_when="FIRST_COMPLETED")
                if task.done():
                    self._patience_s = max(MIN_PATIENCE_S, 0.95 * self._patience_s)
                    return task.result()
            finally:
                task.cancel()
            if not lost.done():
                self._patience_s = min(MAX_PATIENCE_S, 2 * self._patience_s)
            raise ConnectionError("the connection was lost" if lost.done() else "the broker is silent")
        except (nats.errors.Error, OSError) as error:
            if self._open and self._open[0] is connection:
                logger.warning("a transfer was interrupted, and will go on: %r", error)
                self._drop()
            await asyncio.sleep(RETRY_PAUSE_S)
            raise InterruptedTransferError from error

    async def persist(self, work: Callable[[Nats], Awaitable[T]]) -> T:
        """For work that is safe to repeat."""
        while True:
            with contextlib.suppress(InterruptedTransferError):
                return await self.attempt(work)

    async def close(self) -> None:
        self._drop()
        await asyncio.gather(*self._closing)

    async def _connected(self) -> tuple[Nats, asyncio.Future[None]]:
        async with self._connecting:
            if self._open and self._open[1].done():
                self._drop()
            if self._open is None:
                self._open = await self._connect()
            return self._open

    async def _connect(self) -> tuple[Nats, asyncio.Future[None]]:
        options, lost = self._address.options(), asyncio.get_running_loop().create_future()
        urls = options.pop("servers")

        async def note_loss() -> None:
            if not lost.done():
                lost.set_result(None)

        async def ignore(error: Exception) -> None:
            """The service's own connection tells of a broker that is away."""

        try:
            # With no reconnection, nothing that was given up for lost is sent later.
            connection = await nats.connect(
                urls[self._failures % len(urls)],
                **options,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=self._patience_s / 2,
                closed_cb=note_loss,
                error_cb=ignore,
            )
        except (nats.errors.Error, OSError):
            self._failures += 1
            raise
        return connection, lost

    def _drop(self) -> None:
        """The next connection is to the next broker: one that is cut off from the others stays open."""
        if self._open:
            (connection, lost), self._open = self._open, None
            self._failures, self._window_bytes = self._failures + 1, CHUNK_BYTES
            if not lost.done():
                lost.set_result(None)
            self._closing.add(task := asyncio.create_task(_close(connection)))
            task.add_done_callback(self._closing.discard)


async def _close(connection: Nats) -> None:
    with contextlib.suppress(nats.errors.Error, OSError):
        await asyncio.wait_for(connection.close(), MAX_PATIENCE_S)
