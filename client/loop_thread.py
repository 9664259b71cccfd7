"""For the few blocking calls that cannot run in place, since they start tasks or use nats-py."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from roost.protocol.cancelling import end_tasks

Result = TypeVar("Result")


class LoopThread:
    """An event loop that outlives each call, so a connection stays open and works inside another loop."""

    def __init__(self) -> None:
        # A forked child has its parent's loop without the thread, so it starts one of its own.
        self._by_process: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        if (pid := os.getpid()) not in self._by_process:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="roost", daemon=True)
            if self._by_process.setdefault(pid, (loop, thread))[0] is loop:
                thread.start()
            else:
                loop.close()
        return self._by_process[pid][0]

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self, last_work: Callable[[], Coroutine[Any, Any, None]] | None = None) -> None:
        if not self._loop.is_closed():
            # A call cut short by Ctrl-C may still be unwinding, which the loop would complain of.
            self._loop.set_exception_handler(lambda loop, context: None)
            self.run(_wind_up(last_work))
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._by_process[os.getpid()][1].join()
            self._loop.close()

    def settle(self) -> None:
        """Close the answers that were not read out, and wait until the thread has nothing left to do."""
        if os.getpid() in self._by_process and not self._loop.is_closed():
            self.run(_close_answers())


async def _wind_up(last_work: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
    """A task that outlived its loop would fail noisily when it is collected."""
    if last_work:
        await last_work()
    # One may connect again before it is cancelled.
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        await end_tasks(tasks)
    await asyncio.get_running_loop().shutdown_asyncgens()


async def _close_answers() -> None:
    await _other_tasks_ended()
    # Those that something still refers to. One inside another is closed twice, which the loop would report.
    (loop := asyncio.get_running_loop()).set_exception_handler(lambda loop, context: None)
    await loop.shutdown_asyncgens()
    await _other_tasks_ended()


async def _other_tasks_ended() -> None:
    while True:
        await asyncio.sleep(0)
        if not (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            return
        await asyncio.wait(tasks)
