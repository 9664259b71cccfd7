"""Ending tasks for certain."""

import asyncio
from collections.abc import Collection
from typing import Any

CANCEL_AGAIN_S = 0.1


async def end_tasks(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel them until they have ended.

    Once is not enough. nats-py waits with `asyncio.wait_for`, which in Python 3.11 drops a cancellation that
    comes together with its result.
    """
    while tasks := [task for task in tasks if not task.done()]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=CANCEL_AGAIN_S)


def abandon(task: asyncio.Task[Any]) -> None:
    """Cancel it. If it drops the cancellation and fails, that is not printed as an error that nobody took."""
    if task.cancel():
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
