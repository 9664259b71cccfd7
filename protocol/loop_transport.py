"""Requests from an event loop, through nats-py. All of them share one connection."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.events.errors import CredentialsError
from roost.protocol import calls, nats_patches
from roost.protocol.addresses import Address
from roost.protocol.cancelling import abandon
from roost.protocol.transport import (
    HEAD_START_S,
    STAY_S,
    NoServiceError,
    Reply,
    despite_reloads,
    why_unreached,
)

# Every head knows new credentials by then.
NEW_CREDENTIALS_PATIENCE_S = 15.0
NEW_CREDENTIALS_PAUSE_S = 0.2
# nats-py wants a limit, but it is silence that ends a request.
LONGEST_REQUEST_S = 600


class LoopTransport:
    def __init__(self, connect: Callable[[Address, int], Awaitable[tuple[int, Nats]]]) -> None:
        self._connect = connect
        self._nats: Nats | None = None
        self._has_tls = False
        self._connected_at = 0.0
        self._first_broker = 0
        self._connecting = asyncio.Lock()

    async def link(self, locate: Callable[[], Address]) -> Nats:
        async with self._connecting:
            if self._nats is None or not self._nats.is_connected:
                await self.close()
                address = locate()
                self._first_broker, self._nats = await self._connect(address, self._first_broker)
                self._has_tls, self._connected_at = bool(address.authority), _now()
            return self._nats

    async def request(
        self, link: Nats, subject: str, body: bytes, headers: dict[str, str], silence_s: float
    ) -> Reply:
        try:
            reply = await _request(link, subject, body, headers, silence_s)
        except (nats.errors.Error, OSError) as error:
            await self._turn_from(link)
            if isinstance(error, nats.errors.NoRespondersError):
                raise NoServiceError(str(error)) from None
            raise error if isinstance(error, OSError) else OSError(str(error)) from None
        return (reply.headers or {})[calls.STATUS_HEADER], reply.data

    async def close(self) -> None:
        if self._nats is not None:
            connection, self._nats = self._nats, None
            await _close(connection)

    async def _turn_from(self, failed: Nats) -> None:
        """A broker that hangs, or is cut off from the others, keeps its connections open."""
        # Calls share the connection, and one that fails late must not close the next.
        if self._has_tls and failed is self._nats and _now() - self._connected_at > STAY_S:
            self._first_broker += 1
            await self.close()


async def _request(
    connection: Nats, subject: str, body: bytes, headers: dict[str, str], silence_s: float
) -> Msg:
    asking = asyncio.create_task(connection.request(subject, body, LONGEST_REQUEST_S, headers=headers))
    try:
        while True:
            messages, size = connection.stats["in_msgs"], nats_patches.received_bytes(connection)
            if (await asyncio.wait([asking], timeout=silence_s))[0]:
                return asking.result()
            # A page is on its way over a slow link if much has come, and yet no whole message.
            if (
                connection.stats["in_msgs"] != messages
                or nats_patches.received_bytes(connection) < size + 1024
            ):
                raise nats.errors.TimeoutError
    finally:
        abandon(asking)


async def connect_once(address: Address, first_broker: int = 0) -> tuple[int, Nats]:
    """The first broker that takes the connection, and its number.

    Raises `OSError`, or `NoPoolError` if the pool will not have the caller.
    """
    return await despite_reloads(lambda: _try_each_broker(address, first_broker))


async def _try_each_broker(address: Address, first_broker: int) -> tuple[int, Nats]:
    options, faults = address.options(), list[Exception]()
    urls = options.pop("servers")

    async def note(error: Exception) -> None:
        faults.append(error)

    async def attempt(number: int) -> tuple[int, Nats]:
        connection = Nats()
        try:
            # nats-py retries even the first connection, and only these values make it give up at once.
            await connection.connect(
                urls[number],
                **options,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                error_cb=note,
            )
        except asyncio.CancelledError:
            await _close(connection)
            raise
        return number, connection

    untried = [(first_broker + step) % len(urls) for step in range(len(urls))]
    trying: set[asyncio.Task[tuple[int, Nats]]] = set()
    try:
        while untried or trying:
            trying |= {asyncio.create_task(attempt(untried.pop(0)))} if untried else set()
            done, _ = await asyncio.wait(trying, timeout=HEAD_START_S, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                trying.remove(task)
                try:
                    return task.result()
                except (nats.errors.Error, OSError) as error:
                    faults.append(error)
    finally:
        for task in trying:
            task.cancel()
        for spare in await asyncio.gather(*trying, return_exceptions=True):
            if isinstance(spare, tuple):
                await _close(spare[1])
    raise why_unreached(address, faults)


async def until_accepted(address: Address, patience_s: float = NEW_CREDENTIALS_PATIENCE_S) -> None:
    """Wait for a broker to learn of new credentials. Raises as `connect_once` does."""
    deadline = _now() + patience_s
    while True:
        try:
            return await _close((await connect_once(address))[1])
        except (CredentialsError, OSError):
            if _now() >= deadline:
                raise
            await asyncio.sleep(NEW_CREDENTIALS_PAUSE_S)


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _close(connection: Nats) -> None:
    with contextlib.suppress(OSError, nats.errors.Error):
        await connection.close()
