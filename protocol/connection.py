"""Calls to a pool's services, carried across restarts of a service or of the broker."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.events.errors import CredentialsError, NoPoolError, NotNowError, OutcomeUnknownError, RefusedError
from roost.protocol import calls, nats_patches
from roost.protocol.addresses import Address, read_address
from roost.protocol.calls import Request, Status
from roost.protocol.home import Home

PATIENCE_S = 60.0
# A shared pool that has never answered is more likely the wrong one than one that is failing over.
FIRST_CONNECTION_PATIENCE_S = 5.0
# Every head knows new credentials by then.
NEW_CREDENTIALS_PATIENCE_S = 15.0
RESEND_AFTER_S = calls.REPLY_WITHIN_S + 2
RETRY_PAUSE_S = 0.05
# A large request that got no answer may still have been on its way.
SLOW_LINK_BYTES_PER_S = 32_000
# How long a broker has to take the connection before the next is tried beside it, and then to find a service.
HEAD_START_S = 0.5
STAY_S = 1.0
# A person is told of a service that is silent, or that is still at work, after this long.
TELL_OF_SILENCE_S, TELL_OF_WORK_S = 5.0, 15.0
# How long a service may work at one page for a person. A query may have to wait for a whole replay.
MAX_WORK_S, MAX_QUERY_S = 300.0, 3600.0

_WAITS_FOR_NEWS = ("projector.follow", "supervisor.problems", "supervisor.trace")
# The requests that change something, by the command that shows whether they did.
_SHOWN_BY = {
    "`roost q` and `roost history`": "scheduler.whole scheduler.submit",
    "`roost log --last 20`": "scheduler.act scheduler.edit scheduler.signal scheduler.swap",
    "`roost status`": "scheduler.machine",
    "`roost users`": "scheduler.account",
    "`roost machine reservations`": "scheduler.reservation.make scheduler.reservation.cancel",
    "`roost dag status`": "workflow.add workflow.nodes workflow.pause workflow.throttle",
    "`roost app status`": "apps.change",
    "`roost cloud status`": "cloud.enable cloud.end cloud.quota",
    "`roost credentials`": "supervisor.enrol supervisor.revoke",
}
HOW_TO_CHECK = {name: command for command, names in _SHOWN_BY.items() for name in names.split()}


@dataclass
class _Call:
    subject: str
    body: bytes
    patience_s: float
    tell: Callable[[str], None] | None
    id: str
    may_have_arrived: bool = False

    @property
    def name(self) -> str:
        return self.subject.removeprefix(calls.SUBJECT_PREFIX)

    @property
    def service(self) -> str:
        return self.name.partition(".")[0]

    def tell_once(self, state: str) -> None:
        if tell := self.tell:
            self.tell = None
            tell(f"waiting for the pool's {self.service}, which {state}")


class Connection:
    """Connects at the first call, and again whenever it must.

    A service calls `on_behalf_of` a user. With an `address`, the home's own are not used. With `tell`, a
    person is waiting: they are told of a long wait, and it does not last for ever.
    """

    first_patience_s, retry_pause_s = FIRST_CONNECTION_PATIENCE_S, RETRY_PAUSE_S

    def __init__(
        self,
        home: Home,
        on_behalf_of: str | None = None,
        address: Address | None = None,
        *,
        tell: Callable[[str], None] | None = None,
    ) -> None:
        self.home = home
        self._tell = tell
        self._address = address
        self._is_service = on_behalf_of is not None
        self._headers = {calls.BEHALF_HEADER: on_behalf_of} if on_behalf_of else {}
        self._nats: Nats | None = None
        self._has_connected = self._has_tls = False
        self._connected_at = 0.0
        self._first_broker = 0
        self._connecting = asyncio.Lock()
        self._pid = os.getpid()
        self._inherited: list[Nats | None] = []

    @property
    def address(self) -> Address:
        self._require_pool()
        try:
            return self._address or self._read_address()
        except FileNotFoundError:
            raise NoPoolError(
                f"the pool in {self.home.path} is still starting; wait for `roost up`"
            ) from None

    @property
    def user(self) -> str:
        return self.address.name

    async def ask(self, request: Request, patience_s: float = PATIENCE_S) -> bytes:
        """The whole answer. `patience_s` bounds the service's silence, not its work."""
        return b"".join([page async for page in self.pages(request, patience_s)])

    async def pages(self, request: Request, patience_s: float = PATIENCE_S) -> AsyncIterator[bytes]:
        """The answer, as it arrives."""
        # A caller with less patience than usual has its own words for a failure.
        tell = self._tell if patience_s >= PATIENCE_S else None
        body, page = calls.encode_request(request), 0
        call = _Call(request.subject, body, patience_s, tell, self.new_call_id())
        while True:
            try:
                reply = await self._page(call, page)
            except NoPoolError as error:
                if call.may_have_arrived and (command := HOW_TO_CHECK.get(call.name)):
                    raise OutcomeUnknownError(
                        f"{str(error).rstrip('.')}. The command was sent, and may have been carried out or "
                        f"may yet be: check with {command} before you send it again"
                    ) from None
                raise
            status = (reply.headers or {})[calls.STATUS_HEADER]
            if status == Status.REFUSED:
                raise RefusedError(reply.data.decode())
            if status == Status.NOT_NOW:
                raise NotNowError(reply.data.decode())
            if reply.data:
                yield reply.data
            if status == Status.LAST:
                return
            page += 1

    async def close(self) -> None:
        self._part_from_parent()
        if self._nats is not None:
            connection, self._nats = self._nats, None
            await _close(connection)

    def new_call_id(self) -> str:
        return os.urandom(12).hex()

    async def connect(self, address: Address, first_broker: int) -> tuple[int, Nats]:
        return await connect_once(address, first_broker)

    async def _page(self, call: _Call, page: int) -> Msg:
        headers = {calls.ID_HEADER: call.id, calls.PAGE_HEADER: str(page), **self._headers}
        began, limit_s = _now(), MAX_QUERY_S if call.service == "projector" else MAX_WORK_S
        while True:
            reply = await self._exchange(call, headers)
            if (reply.headers or {})[calls.STATUS_HEADER] != Status.PENDING:
                return reply
            if self._tell and call.name not in _WAITS_FOR_NEWS:
                if (waited_s := _now() - began) > limit_s:
                    raise NoPoolError(
                        f"the pool's {call.service} gave no result in {limit_s:.0f} s; {self._where_to_look}"
                    )
                if waited_s > TELL_OF_WORK_S:
                    call.tell_once("is still at work on the answer")

    async def _exchange(self, call: _Call, headers: dict[str, str]) -> Msg:
        began, silence_s, body = _now(), RESEND_AFTER_S, call.body
        while True:
            connection, had_arrived = None, call.may_have_arrived
            try:
                connection = await self._connected()
                call.may_have_arrived = True
                return await _request(connection, call.subject, body, headers, silence_s)
            except (nats.errors.Error, OSError) as error:
                if isinstance(error, nats.errors.NoRespondersError):
                    call.may_have_arrived = had_arrived
                self._require_pool()
                waited_s = _now() - began
                if self._is_remote and not self._has_connected and waited_s > self.first_patience_s:
                    raise NoPoolError(f"cannot reach the pool at {self.address.url}: {error}") from None
                if waited_s > call.patience_s:
                    silent = f"the pool's {call.service} has not answered for {call.patience_s:.0f} s"
                    raise NoPoolError(f"{silent}; {self._where_to_look}") from None
                if waited_s > TELL_OF_SILENCE_S:
                    call.tell_once(
                        "does not answer" if connection else "cannot be reached: the broker is away"
                    )
                if isinstance(error, TimeoutError) and self._has_tls:
                    silence_s = RESEND_AFTER_S + len(body) / SLOW_LINK_BYTES_PER_S
                await self._turn_from(connection)
                await asyncio.sleep(self.retry_pause_s)

    async def _turn_from(self, failed: Nats | None) -> None:
        """A broker that hangs, or is cut off from the others, keeps its connections open."""
        # Calls share the connection, and one that fails late must not close the next.
        if self._has_tls and failed and failed is self._nats and _now() - self._connected_at > STAY_S:
            self._first_broker += 1
            await self.close()

    async def _connected(self) -> Nats:
        self._part_from_parent()
        async with self._connecting:
            if self._nats is None or not self._nats.is_connected:
                await self.close()
                self._require_pool()
                address = self._address or self._read_address()
                self._first_broker, self._nats = await self.connect(address, self._first_broker)
                self._has_connected, self._has_tls = True, bool(address.authority)
                self._connected_at = _now()
            return self._nats

    def _read_address(self) -> Address:
        return read_address(self.home.service_address_file if self._is_service else self.home.address_file)

    @property
    def _where_to_look(self) -> str:
        return "run `roost doctor`" if self._is_remote else f"see {self.home.logs}"

    @property
    def _is_remote(self) -> bool:
        return self._address is not None or self.home.login_file.exists()

    def _part_from_parent(self) -> None:
        """After a fork the connection is still the parent's: it must not be used, closed or collected."""
        if self._pid != os.getpid():
            self._inherited.append(self._nats)
            self._nats, self._connecting, self._pid = None, asyncio.Lock(), os.getpid()

    def _require_pool(self) -> None:
        if self._address is None and not self.home.has_pool():
            raise NoPoolError(self.home.why_not_running())


async def _request(
    connection: Nats, subject: str, body: bytes, headers: dict[str, str], silence_s: float
) -> Msg:
    asking = asyncio.create_task(connection.request(subject, body, 10 * PATIENCE_S, headers=headers))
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
        asking.cancel()


async def connect_once(address: Address, first_broker: int = 0) -> tuple[int, Nats]:
    """The first broker that takes the connection, and its number.

    Raises `OSError`, or `NoPoolError` if the pool will not have the caller.
    """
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
    # A personal pool makes new secrets at each start, and its old ones may just have been read.
    if address.authority and any("authorization" in str(fault).lower() for fault in faults):
        raise CredentialsError(
            f"the pool at {address.url} does not know {address.name}'s credentials, which may have been "
            "revoked or have expired; ask its administrator for a new token"
        )
    if isinstance(fault := faults[0], ssl.SSLCertVerificationError):
        raise NoPoolError(f"{address.url} is not the pool that made the token: {fault.verify_message}")
    raise OSError(str(fault) or "it does not answer")


async def until_accepted(address: Address, patience_s: float = NEW_CREDENTIALS_PATIENCE_S) -> None:
    """Wait for a broker to learn of new credentials. Raises as `connect_once` does."""
    deadline = _now() + patience_s
    while True:
        try:
            return await _close((await connect_once(address))[1])
        # A broker drops the connections that are half made when it reloads its users.
        except (CredentialsError, OSError):
            if _now() >= deadline:
                raise
            await asyncio.sleep(4 * RETRY_PAUSE_S)


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _close(connection: Nats) -> None:
    with contextlib.suppress(OSError, nats.errors.Error):
        await connection.close()
