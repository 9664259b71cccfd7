"""Waiting, for coroutines that run either on an event loop or in place.

In place, a coroutine is an ordinary call on its caller's thread: it blocks, and never suspends. So the
client is written once, and its blocking form needs neither a thread nor asyncio, which is slow to load.
Such code takes `sleep`, `timeout` and `to_thread` from here, and starts no tasks.
"""

import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from roost.events.errors import RoostError

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

T = TypeVar("T")


class Expired(BaseException):
    """In place, this unwinds the work to the `timeout` that has run out, as a cancellation would."""


class InPlace:
    """Runs coroutines in place, for any number of threads, until it is stopped."""

    is_stopped = False

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        token = _call.set((self, float("inf")))
        try:
            work.send(None)
        except StopIteration as returned:
            result: T = returned.value
            return result
        finally:
            work.close()
            _call.reset(token)
        raise RuntimeError("a coroutine that was run in place waited for an event loop")


# Who runs the current call in place, and its deadline.
_call: ContextVar[tuple[InPlace, float] | None] = ContextVar("call", default=None)


def is_in_place() -> bool:
    return _call.get() is not None


def at_most(seconds: float) -> float:
    """How long a step in place may block. Raises if the call must end."""
    call = _call.get()
    assert call is not None
    if call[0].is_stopped:
        raise RoostError("the client has been closed")
    if (left_s := call[1] - time.monotonic()) <= 0:
        raise Expired
    return min(seconds, left_s)


def now() -> float:
    return time.monotonic() if is_in_place() else float(_asyncio().get_running_loop().time())


async def sleep(seconds: float) -> None:
    if is_in_place():
        time.sleep(at_most(seconds))
    else:
        await _asyncio().sleep(seconds)


async def to_thread(work: Callable[..., T], *arguments: object) -> T:
    """For long work, which must not hold up an event loop."""
    result: T = work(*arguments) if is_in_place() else await _asyncio().to_thread(work, *arguments)
    return result


def timeout(seconds: float | None) -> "AbstractAsyncContextManager[object, None]":
    return _Timeout(seconds) if is_in_place() else _asyncio().timeout(seconds)


class _Timeout:
    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (float("inf") if seconds is None else seconds)

    async def __aenter__(self) -> None:
        call = _call.get()
        assert call is not None
        self._is_first = self._deadline < call[1]
        self._token = _call.set((call[0], min(self._deadline, call[1])))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        _call.reset(self._token)
        if kind is Expired and self._is_first:
            raise TimeoutError from None


def _asyncio() -> Any:
    import asyncio

    return asyncio
