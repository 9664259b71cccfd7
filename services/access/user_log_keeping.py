"""Keeping the user logs up with the log, and saying in the log how far they have come.

Each user's records wait in a lane of their own, so that one's hung mount or full disk delays nobody else.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from roost.events import models as ev
from roost.events.writer import LogWriter
from roost.services.access import user_logs
from roost.services.access.records import Record
from roost.services.access.state import State
from roost.services.deputies import Deputies

GATHER_S = 0.05
MARK_AFTER_S = 1.0
WRITE_AGAIN_S = 5.0
# Everyone's records are kept until the slowest user's are written. Past both limits, that user's are dropped.
MAX_BACKLOG_RECORDS = 1_000_000
MAX_STUCK_S = 600

logger = logging.getLogger(__name__)


class _Lane:
    """It lasts while it has records to write."""

    def __init__(self, in_doubt: bool) -> None:
        self.waiting: list[Record] = []
        self.in_doubt = in_doubt
        self.tried_through = 0
        self.moved_at = time.monotonic()
        self.grown = asyncio.Event()
        self.task: asyncio.Task[None] | None = None


class UserLogKeeper:
    def __init__(
        self,
        state: State,
        writer: LogWriter,
        deputies: Deputies,
        still_leading: Callable[[], Awaitable[float]],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._state = state
        self._writer = writer
        self._deputies = deputies
        self._still_leading = still_leading
        self._spawn = spawn
        self._lanes: dict[str, _Lane] = {}
        # The records up to this commit, and up to this position, have been put in lanes.
        self._sorted_sequence = 0
        self._sorted_through = self._marked_through = state.recorder.written_through
        self._progress = asyncio.Condition()
        self._callers_waiting = 0
        self._hurry = asyncio.Event()
        self._unmarked = asyncio.Event()
        self.news = asyncio.Event()
        self.news.set()

    async def write(self) -> None:
        # An earlier access may have written some of the first records.
        in_doubt = True
        while await self.news.wait():
            self.news.clear()
            self._sorted_sequence = self._state.cursor.sequence
            for record in (new := self._state.recorder.records_after(self._sorted_through)):
                self._queue(record, in_doubt)
            in_doubt = False
            self._drop_stuck()
            await self._tell_callers()
            # While events pour in, a write for each few would cost more than the jobs do.
            if new and not self._callers_waiting:
                self._hurry.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), GATHER_S)

    async def mark_now_and_then(self) -> None:
        while await self._unmarked.wait():
            await asyncio.sleep(MARK_AFTER_S)
            self._mark()

    async def reach(self, sequence: int, user: str | None) -> None:
        """Wait until the user's files, or everyone's, have been given every record up to that commit."""
        self._callers_waiting += 1
        self._hurry.set()
        try:
            async with self._progress:
                await self._progress.wait_for(lambda: self._sorted_sequence >= sequence)
                owed = [
                    (lane, lane.waiting[-1].position)
                    for key, lane in self._lanes.items()
                    if user is None or key == self._key(user)
                ]
                await self._progress.wait_for(lambda: all(lane.tried_through >= last for lane, last in owed))
        finally:
            self._callers_waiting -= 1

    async def mark_now(self) -> None:
        self._mark()
        await self._writer.flush()

    def _key(self, user: str) -> str:
        return user if self._deputies.are_processes else ""

    def _queue(self, record: Record, in_doubt: bool) -> None:
        if (lane := self._lanes.get(key := self._key(record.owner))) is None:
            lane = self._lanes[key] = _Lane(in_doubt)
            lane.task = self._spawn(self._empty(key, lane))
        lane.waiting.append(record)
        lane.grown.set()
        self._sorted_through = record.position

    async def _empty(self, key: str, lane: _Lane) -> None:
        while True:
            leads_until = await self._still_leading()
            lane.grown.clear()
            new = list(lane.waiting)
            lane.in_doubt = not await self._append(key, new, lane.in_doubt, leads_until)
            lane.tried_through = new[-1].position
            if not lane.in_doubt:
                del lane.waiting[: len(new)]
                lane.moved_at = time.monotonic()
                self._unmarked.set()
            if not lane.waiting:
                del self._lanes[key]
                return await self._tell_callers()
            await self._tell_callers()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(lane.grown.wait(), WRITE_AGAIN_S)

    async def _append(self, key: str, new: list[Record], in_doubt: bool, leads_until: float) -> bool:
        records, through = new, new[0].position - 1
        if in_doubt:
            own = (each for each in self._state.recorder.backlog if self._key(each.owner) == key)
            records = [each for each in own if each.position <= new[-1].position]
        try:
            return await self._deputies.call(key, user_logs.append, records, through, in_doubt, leads_until)
        except (OSError, RuntimeError) as error:
            logger.warning("cannot write the user logs of %s: %s", key, error)
            return False

    def _drop_stuck(self) -> None:
        if self._deputies.are_processes and len(self._state.recorder.backlog) > MAX_BACKLOG_RECORDS:
            for key, lane in list(self._lanes.items()):
                if lane.task and time.monotonic() > lane.moved_at + MAX_STUCK_S:
                    logger.error("giving up %d records for the user logs of %s", len(lane.waiting), key)
                    lane.task.cancel()
                    lane.tried_through = self._sorted_through
                    del self._lanes[key]
                    self._unmarked.set()

    async def _tell_callers(self) -> None:
        async with self._progress:
            self._progress.notify_all()

    def _mark(self) -> None:
        self._unmarked.clear()
        firsts = (lane.waiting[0].position - 1 for lane in self._lanes.values())
        if (through := min(firsts, default=self._sorted_through)) > self._marked_through:
            self._marked_through = through
            self._writer.append([ev.UserLogsWritten(occurred_at=time.time(), through=through)])
