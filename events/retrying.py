"""Asking the brokers again until they answer, and looking again until something is so."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import nats.errors

ASK_AGAIN_S = 0.5
RETRY_PAUSE_S = 0.1
# For each of the requests that `insist` makes.
ANSWER_PATIENCE_S = 15

T = TypeVar("T")


async def insist(ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """The first answer to a request that is safe to repeat, however long the brokers are away.

    A request that was lost is soon made again, and yet one that is only slow is still waited for.
    """
    asked: set[asyncio.Task[T]] = set()
    try:
        while True:
            asked.add(asyncio.create_task(ask()))
            done, asked = await asyncio.wait(asked, timeout=ASK_AGAIN_S, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in done if not isinstance(task.exception(), nats.errors.Error)]:
                return task.result()
            if done:
                await asyncio.sleep(RETRY_PAUSE_S)
    finally:
        for task in asked:
            # One that has failed meanwhile must not be reported as overlooked.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            task.cancel()


async def wait_while(
    condition: Callable[[], object], news: Callable[[], Awaitable[object]], patience_s: float | None = None
) -> None:
    """Look again at each piece of news. It is no error if the patience runs out."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while condition():
                await news()
