"""The synchronous API is the asynchronous one, run in place: see `roost.protocol.waiting`."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

Inner = TypeVar("Inner")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Runner(Protocol):
    """An `InPlace` or a `LoopThread`."""

    def run(self, work: Coroutine[Any, Any, Result], /) -> Result: ...


class Blocking(Generic[Inner]):
    """Base of a synchronous class whose methods are `blocking` versions of `inner`'s."""

    def __init__(self, inner: Inner, runner: Runner | None = None) -> None:
        """By default it gets an event loop, on a thread of its own."""
        if runner is None:
            from roost.client.loop_thread import LoopThread

            runner = LoopThread()
        self._inner = inner
        self._runner = runner


def blocking(
    method: Callable[Concatenate[Inner, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Blocking[Any], Arguments], Result]:
    @functools.wraps(method)
    def call(self: Blocking[Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._runner.run(method(self._inner, *args, **kwargs))

    return call


def blocking_iterator(
    method: Callable[Concatenate[Inner, Arguments], AsyncIterator[Result]],
) -> Callable[Concatenate[Blocking[Any], Arguments], Iterator[Result]]:
    @functools.wraps(method)
    def call(self: Blocking[Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Iterator[Result]:
        return _iterate(self._runner, method(self._inner, *args, **kwargs))

    return call


def _iterate(runner: Runner, items: AsyncIterator[Result]) -> Iterator[Result]:
    while step := runner.run(_next_of(items)):
        yield step[0]


async def _next_of(items: AsyncIterator[Result]) -> tuple[Result] | None:
    async for item in items:
        return (item,)
    return None
