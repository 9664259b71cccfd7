"""The service's side of a call: run it once, hand out its pages, and drop it when nobody asks any more."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from roost.events.errors import NotNowError, RefusedError, RoostError
from roost.formats.errors import FormatError
from roost.protocol import calls, nats_patches
from roost.protocol.calls import REPLY_WITHIN_S, Caller, Status

# A client that shows pages as they come may be stopped in a pager, so it gets longer than one that waits.
FORGET_WAITING_S = 10
FORGET_PAGING_S = 600
LOOK_AHEAD_S = 0.05
MAX_REFUSAL_CHARS = 100_000
# The rest is for the headers.
MAX_REPLY_BYTES = calls.MAX_MESSAGE_BYTES - 4096

Answer = Awaitable[bytes] | AsyncGenerator[bytes, None]
Reply = tuple[Status, bytes]
R = TypeVar("R", bound=calls.Request)

logger = logging.getLogger(__name__)

nats_patches.distrust_users_headers()


def refusal(error: Exception) -> Reply:
    """What a caller is told of an error. Call it while the error is being handled."""
    status, text = Status.NOT_NOW if isinstance(error, NotNowError) else Status.REFUSED, str(error)
    if not isinstance(error, RoostError | FormatError):
        logger.exception("a call failed")
        text = f"internal error, recorded in the pool's logs folder: {error!r}"
    return status, text[:MAX_REFUSAL_CHARS].encode(errors="replace")


class _Call:
    def __init__(self, start: Callable[[], Answer]) -> None:
        self.page = 0
        self.expiry: asyncio.TimerHandle | None = None
        self._start = start
        self._answer: Answer | None = None
        self._ahead: asyncio.Future[bytes | None] | None = None
        self.reply = asyncio.create_task(self._next_reply())

    def turn_page(self) -> None:
        self.page += 1
        self.reply = asyncio.create_task(self._next_reply())

    def cancel(self) -> None:
        # The event loop closes a suspended generator once nothing refers to it.
        self.reply.cancel()
        if self._ahead:
            self._ahead.cancel()

    async def _next_reply(self) -> Reply:
        try:
            answer = self._answer = self._answer or self._start()
            if not isinstance(answer, AsyncGenerator):
                return Status.LAST, _fitting(await answer)
            page = await (self._ahead or anext(answer, None))
            if page is None:
                return Status.LAST, b""
            # Most answers are one page, and knowing that saves the client a second round trip.
            ahead = self._ahead = asyncio.ensure_future(anext(answer, None))
            await asyncio.wait([ahead], timeout=LOOK_AHEAD_S)
            ended = ahead.done() and ahead.exception() is None and ahead.result() is None
            return Status.LAST if ended else Status.MORE, _fitting(page)
        except Exception as error:
            return refusal(error)


def _fitting(body: bytes) -> bytes:
    """The broker drops the connection of a service that sends more than it takes."""
    if len(body) > MAX_REPLY_BYTES:
        raise RefusedError(f"the answer has more than {calls.MAX_MESSAGE_BYTES >> 20} MiB; ask for less")
    return body


class Calls:
    def __init__(self) -> None:
        self._calls: dict[Caller, _Call] = {}

    async def reply(self, headers: dict[str, str], start: Callable[[Caller], Answer]) -> Reply:
        try:
            caller, page = Caller.of(headers), int(headers.get(calls.PAGE_HEADER, 0))
        except (KeyError, ValueError):
            return Status.REFUSED, f"a call needs a user and a {calls.ID_HEADER} header".encode()
        call = self._calls.get(caller)
        if call is None and page == 0:
            call = self._calls[caller] = _Call(lambda: start(caller))
        elif call is not None and page == call.page + 1 and call.reply.done():
            call.turn_page()
        elif call is None or page != call.page:
            return Status.REFUSED, b"the service restarted or gave up in the middle of its answer; ask again"
        self._forget_after(caller, FORGET_WAITING_S)
        reply = call.reply
        await asyncio.wait([reply], timeout=REPLY_WITHIN_S)
        if not reply.done() or reply.cancelled():
            return Status.PENDING, b""
        if reply.result()[0] == Status.MORE:
            self._forget_after(caller, FORGET_PAGING_S)
        else:
            self._forget_after(caller, FORGET_WAITING_S if page else 0)
        return reply.result()

    def _forget_after(self, caller: Caller, delay_s: float) -> None:
        if call := self._calls.get(caller):
            if call.expiry:
                call.expiry.cancel()
            call.expiry = asyncio.get_running_loop().call_later(delay_s, self._forget, caller)

    def _forget(self, caller: Caller) -> None:
        self._calls.pop(caller).cancel()
