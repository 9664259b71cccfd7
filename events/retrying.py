"""Asking the brokers again until they answer."""

import asyncio
from collections.abc import Callable, Coroutine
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
