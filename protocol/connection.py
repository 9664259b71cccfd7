"""Calls to a pool's services, carried across restarts of a service or of the broker."""

import math
import os
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from roost.events.errors import NoPoolError, NotNowError, OutcomeUnknownError, RefusedError
from roost.protocol import calls, waiting
from roost.protocol.addresses import Address, read_address
from roost.protocol.calls import Request, Status
from roost.protocol.home import Home
from roost.protocol.transport import NoServiceError, Reply, Transport

if TYPE_CHECKING:
    from nats.aio.client import Client as Nats

PATIENCE_S = 60.0
# A shared pool that has never answered is more likely the wrong one than one that is failing over.
FIRST_CONNECTION_PATIENCE_S = 5.0
RESEND_AFTER_S = calls.REPLY_WITHIN_S + 2
RETRY_PAUSE_S = 0.05
# A large request that got no answer may still have been on its way.
SLOW_LINK_BYTES_PER_S = 32_000
# A person is told of a service that is silent, or that is still at work, after this long.
TELL_OF_SILENCE_S, TELL_OF_WORK_S = 5.0, 15.0
# How long a service may work at one page for a person. A query may have to wait for a whole replay.
MAX_WORK_S, MAX_QUERY_S = 300.0, 3600.0

_WAITS_FOR_NEWS = ("projector.follow", "supervisor.problems", "supervisor.trace")
_READS_ALL_HISTORY = ("supervisor.archive", "supervisor.prune", "supervisor.forget")
# The requests that change something, by the command that shows whether they did.
_SHOWN_BY = {
    "`roost q` and `roost history`": "scheduler.whole scheduler.submit scheduler.add",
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


class _Call:
    def __init__(
        self, subject: str, body: bytes, patience_s: float, tell: Callable[[str], None] | None, id: str
    ) -> None:
        self.subject, self.body, self.patience_s, self.tell, self.id = subject, body, patience_s, tell, id
        self.may_have_arrived = False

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
    """Connects at the first call, and again whenever it must. Its calls may also be run in place.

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
        self._has_connected = self._has_tls = False
        # After a fork, a transport is still the parent's: it must not be used, closed or collected.
        self._transports: dict[tuple[int, bool], Transport] = {}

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
                status, data = await self._page(call, page)
            except NoPoolError as error:
                if call.may_have_arrived and (command := HOW_TO_CHECK.get(call.name)):
                    raise OutcomeUnknownError(
                        f"{str(error).rstrip('.')}. The command was sent, and may have been carried out or "
                        f"may yet be: check with {command} before you send it again"
                    ) from None
                raise
            if status == Status.REFUSED:
                raise RefusedError(data.decode())
            if status == Status.NOT_NOW:
                raise NotNowError(data.decode())
            if data:
                yield data
            if status == Status.LAST:
                return
            page += 1

    async def close(self) -> None:
        """Closes what was opened in the same way, on an event loop or in place."""
        if transport := self._transports.get((os.getpid(), waiting.is_in_place())):
            await transport.close()

    def new_call_id(self) -> str:
        return os.urandom(12).hex()

    async def connect(self, address: Address, first_broker: int) -> "tuple[int, Nats]":
        from roost.protocol.loop_transport import connect_once

        return await connect_once(address, first_broker)

    async def _page(self, call: _Call, page: int) -> Reply:
        headers = {calls.ID_HEADER: call.id, calls.PAGE_HEADER: str(page), **self._headers}
        began, limit_s = waiting.now(), MAX_QUERY_S if call.service == "projector" else MAX_WORK_S
        limit_s = math.inf if call.name in _READS_ALL_HISTORY else limit_s
        while True:
            reply = await self._exchange(call, headers)
            if reply[0] != Status.PENDING:
                return reply
            if self._tell and call.name not in _WAITS_FOR_NEWS:
                if (waited_s := waiting.now() - began) > limit_s:
                    raise NoPoolError(
                        f"the pool's {call.service} gave no result in {limit_s:.0f} s; {self._where_to_look}"
                    )
                if waited_s > TELL_OF_WORK_S:
                    call.tell_once("is still at work on the answer")

    async def _exchange(self, call: _Call, headers: dict[str, str]) -> Reply:
        began, silence_s, body = waiting.now(), RESEND_AFTER_S, call.body
        while True:
            link, had_arrived, transport = None, call.may_have_arrived, self._transport()
            try:
                link = await transport.link(self._locate)
                self._has_connected = call.may_have_arrived = True
                return await transport.request(link, call.subject, body, headers, silence_s)
            except OSError as error:
                if isinstance(error, NoServiceError):
                    call.may_have_arrived = had_arrived
                self._require_pool()
                waited_s = waiting.now() - began
                if self._is_remote and not self._has_connected and waited_s > self.first_patience_s:
                    raise NoPoolError(f"cannot reach the pool at {self.address.url}: {error}") from None
                if waited_s > call.patience_s:
                    silent = f"the pool's {call.service} has not answered for {call.patience_s:.0f} s"
                    raise NoPoolError(f"{silent}; {self._where_to_look}") from None
                if waited_s > TELL_OF_SILENCE_S:
                    call.tell_once("does not answer" if link else "cannot be reached: the broker is away")
                if isinstance(error, TimeoutError) and self._has_tls:
                    silence_s = RESEND_AFTER_S + len(body) / SLOW_LINK_BYTES_PER_S
                await waiting.sleep(self.retry_pause_s)

    def _transport(self) -> Transport:
        key = os.getpid(), waiting.is_in_place()
        return self._transports.get(key) or self._transports.setdefault(key, self._new_transport())

    def _new_transport(self) -> Transport:
        # Only the one that is used is loaded.
        if waiting.is_in_place():
            from roost.protocol.socket_transport import SocketTransport

            return SocketTransport()
        from roost.protocol.loop_transport import LoopTransport

        return LoopTransport(self.connect)

    def _locate(self) -> Address:
        self._require_pool()
        address = self._address or self._read_address()
        self._has_tls = bool(address.authority)
        return address

    def _read_address(self) -> Address:
        return read_address(self.home.service_address_file if self._is_service else self.home.address_file)

    @property
    def _where_to_look(self) -> str:
        return "run `roost doctor`" if self._is_remote else f"see {self.home.logs}"

    @property
    def _is_remote(self) -> bool:
        return self._address is not None or self.home.is_logged_in()

    def _require_pool(self) -> None:
        if self._address is None and not self.home.has_pool():
            raise NoPoolError(self.home.why_not_running())
