"""Keeping the user logs up with the log, and saying in the log how far they have come."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from roost.events import models as ev
from roost.events.writer import LogWriter
from roost.services.access import user_logs
from roost.services.access.state import State

GATHER_S = 0.05
MARK_AFTER_S = 1.0
WRITE_AGAIN_S = 5.0


class UserLogKeeper:
    def __init__(
        self, state: State, writer: LogWriter, still_leading: Callable[[], Awaitable[float]]
    ) -> None:
        self._still_leading = still_leading
        self._state = state
        self._writer = writer
        # The files have been dealt with up to this commit, and hold every record up to this position.
        self._handled_sequence = 0
        self._written_through = state.recorder.written_through
        self._progress = asyncio.Condition()
        self._callers_waiting = 0
        self._hurry = asyncio.Event()
        self._unmarked = asyncio.Event()
        self.news = asyncio.Event()
        self.news.set()

    async def write(self) -> None:
        recorder, in_doubt = self._state.recorder, True
        while await self.news.wait():
            self.news.clear()
            leads_until = await self._still_leading()
            sequence, through = self._state.cursor.sequence, self._written_through
            if new := recorder.records_after(through):
                records = list(recorder.backlog) if in_doubt else new
                in_doubt = not await asyncio.to_thread(
                    user_logs.append, records, through, in_doubt, leads_until
                )
                if in_doubt:
                    asyncio.get_running_loop().call_later(WRITE_AGAIN_S, self.news.set)
                else:
                    self._written_through = new[-1].position
                    self._unmarked.set()
            else:
                in_doubt = False
            async with self._progress:
                self._handled_sequence = sequence
                self._progress.notify_all()
            # While events pour in, a write for each few would cost more than the jobs do.
            if new and not self._callers_waiting:
                self._hurry.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), GATHER_S)

    async def mark_now_and_then(self) -> None:
        while await self._unmarked.wait():
            await asyncio.sleep(MARK_AFTER_S)
            self._mark()

    async def reach(self, sequence: int) -> None:
        """Wait until the files hold every record up to that commit."""
        self._callers_waiting += 1
        self._hurry.set()
        try:
            async with self._progress:
                await self._progress.wait_for(lambda: self._handled_sequence >= sequence)
        finally:
            self._callers_waiting -= 1
        # Marked at once, so that the log stands still when the caller's work is over.
        self._mark()
        await self._writer.flush()

    def _mark(self) -> None:
        if self._unmarked.is_set():
            self._unmarked.clear()
            self._writer.append([ev.UserLogsWritten(occurred_at=time.time(), through=self._written_through)])
