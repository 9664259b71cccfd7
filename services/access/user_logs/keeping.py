"""Keeping the user logs up with the log, and saying in the log how far they are on disk.

Each file has a lane of its own. One that fails or hangs is left behind: callers and the mark go on without
it, and it is tried again until it mends or is given up.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence

from roost.events import models as ev
from roost.events.writer import LogWriter
from roost.protocol.selection import JobRange
from roost.services.access.state import State
from roost.services.access.user_logs import appending
from roost.services.access.user_logs.appending import Outcome
from roost.services.access.user_logs.arrears import LogKey
from roost.services.access.user_logs.lane import FIRST_RETRY_S, Lane, concerns
from roost.services.access.user_logs.records import Record
from roost.services.access.user_logs.turns import Spawn, Turns
from roost.services.runtime.deputies import Deputies

GATHER_S = 0.05
MARK_AFTER_S = 1.0
# A write or a sync hangs if it takes longer than this, and a second more for so many records.
STUCK_S, RECORDS_A_SECOND = 5.0, 20_000
# A file is given up after a day, or sooner while its account's files are owed more than this.
MAX_BEHIND_S = 86_400
MAX_OWED_RECORDS, MAX_BEHIND_WITH_MANY_S = 100_000, 600
MAX_PATH_CHARS, MAX_PROBLEM_CHARS = 4096, 200
MAX_LOSSES_KEPT, MAX_NAMED = 1000, 5
_HANGS = "its file system does not answer"

logger = logging.getLogger(__name__)


class UserLogKeeper:
    def __init__(
        self,
        state: State,
        writer: LogWriter,
        deputies: Deputies,
        still_leading: Callable[[], Awaitable[float]],
        spawn: Spawn,
    ) -> None:
        self._state = state
        self._writer = writer
        self._deputies = deputies
        self._still_leading = still_leading
        self._spawn = spawn
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[LogKey, Lane] = {}
        self._turns: dict[str, Turns] = {}
        # By account and file system.
        self._syncing: set[tuple[str, int | None]] = set()
        self._retries: dict[Lane, asyncio.TimerHandle] = {}
        self._alarms: dict[Lane, asyncio.TimerHandle] = {}
        # For each file that lost records, whose they were and why.
        self._losses: dict[LogKey, tuple[set[int], str]] = {}
        # The records up to this commit, and up to this position, have been put in lanes.
        self._sorted_to = state.cursor
        self._sorted_through = self._marked_through = state.recorder.written_through
        self._progress = asyncio.Event()
        self._callers_waiting = 0
        self._hurry = asyncio.Event()
        self._unmarked = asyncio.Event()
        self.news = asyncio.Event()
        self._resume()

    async def write(self) -> None:
        while await self.news.wait():
            self.news.clear()
            self._sorted_to = self._state.cursor
            for lane in self._sort(new := self._state.recorder.records_after(self._sorted_through)):
                self._try_soon(lane)
                self._unmarked.set()
            self._tell_callers()
            # While events pour in, a write for each few would cost more than the jobs do.
            if new and not self._callers_waiting:
                self._hurry.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), GATHER_S)

    async def mark_now_and_then(self) -> None:
        while await self._unmarked.wait():
            await asyncio.sleep(MARK_AFTER_S)
            self._unmarked.clear()
            if not self._start_syncs(self._lanes.values()):
                self._mark()

    async def reach(
        self, sequence: int, user: str | None, jobs: Sequence[JobRange] | None = None, only: int | None = None
    ) -> None:
        """Wait until the files of the user or of all, or `only` a cluster's, have what that commit owes them.

        One that is left behind is not waited for, but is tried again first if it is of the `jobs`.
        """
        self._callers_waiting += 1
        self._hurry.set()
        try:
            while self._sorted_to.sequence < sequence:
                await self._progress.wait()
            owed = [(lane, lane.last) for lane in self._lanes_of(user, only)]
            for lane, _ in owed:
                is_due = lane in self._retries and self._loop.time() >= lane.tried_at + FIRST_RETRY_S
                if is_due and jobs is not None and lane.concerns(jobs):
                    self._try(lane)
            for lane, last in owed:
                while lane.written_through < last and not self._is_held_up(lane):
                    await self._progress.wait()
        finally:
            self._callers_waiting -= 1

    async def mark_now(self, user: str | None, only: int | None = None) -> None:
        """Put on disk what is written to those files, and say so."""
        written = [(lane, lane.written_through) for lane in self._lanes_of(user, only)]
        for lane, last in written:
            while lane.on_disk_through < min(last, lane.written_through) and not lane.problem:
                if (lane.account, lane.device) not in self._syncing:
                    self._start_syncs(each for each, _ in written)
                await self._progress.wait()
        self._mark()
        await self._writer.flush()

    def problems(self, user: str, jobs: Sequence[JobRange] | None) -> list[str]:
        if jobs is None:
            return []
        found = [
            f"the user log {lane.path!r} is behind: {lane.problem}. It is tried again for up to a day"
            for lane in self._lanes_of(user)
            if lane.problem and lane.concerns(jobs)
        ]
        found += [
            f"the user log {path!r} lacks records: {problem}. `roost log` has every event"
            for (account, path), (clusters, problem) in self._losses.items()
            if account == self._account(user) and jobs and concerns(clusters, jobs)
        ]
        more = [f"{len(found) - MAX_NAMED} more user logs are affected"] if len(found) > MAX_NAMED else []
        return found[:MAX_NAMED] + more

    def _account(self, user: str) -> str:
        return user if self._deputies.are_processes else ""

    def _lanes_of(self, user: str | None, cluster: int | None = None) -> list[Lane]:
        return [
            lane
            for lane in self._lanes.values()
            if user is None or lane.account == self._account(user)
            if cluster is None or cluster in lane.clusters
        ]

    def _is_held_up(self, lane: Lane) -> bool:
        """Not while a retry is under way, unless that hangs."""
        return bool(lane.problem) and (not lane.is_writing or lane.problem == _HANGS)

    def _resume(self) -> None:
        """An earlier access may have written any of the records that it did not vouch for."""
        for key, owed in self._state.arrears.logs.items():
            lane = self._lanes[key] = Lane(*key, owed.event.through)
            for record in owed.records:
                lane.add(record)
            lane.left_at, lane.last_try = owed.event.through, Outcome(begun=bool(owed.event.begun))
            lane.failed_through = lane.last
            self._unmarked.set()
        kept = {key: lane.last if lane.records else 0 for key, lane in self._lanes.items()}
        backlog = self._state.recorder.backlog
        self._sort([r for r in backlog if r.position > kept.get((self._account(r.owner), r.path), 0)])
        for lane in self._lanes.values():
            lane.doubt_through = lane.last
            self._try(lane)

    def _sort(self, records: list[Record]) -> Iterable[Lane]:
        grown: dict[Lane, None] = {}
        for record in records:
            if (lane := self._lanes.get(key := (self._account(record.owner), record.path))) is None:
                lane = self._lanes[key] = Lane(*key, self._marked_through)
            lane.add(record)
            grown[lane] = None
            self._sorted_through = max(self._sorted_through, record.position)
        return grown

    def _try_soon(self, lane: Lane) -> None:
        if lane not in self._retries:
            self._try(lane)
        elif self._retries[lane].when() > (soonest := lane.tried_at + FIRST_RETRY_S):
            self._try_at(lane, soonest)

    def _try_at(self, lane: Lane, when: float) -> None:
        _cancel(self._retries, lane)
        self._retries[lane] = self._loop.call_at(when, self._try, lane)

    def _try(self, lane: Lane) -> None:
        _cancel(self._retries, lane)
        if len(lane.path) > MAX_PATH_CHARS:
            self._give_up(lane, lane.last, "its name is too long")
        if lane.is_writing or lane.written_through >= lane.last:
            return
        lane.is_writing = True
        if (account := lane.account) not in self._turns:
            self._turns[account] = Turns(
                lambda path: self._write(self._lanes[account, path]),
                lambda path: self._watch(self._lanes[account, path]),
                self._spawn,
            )
        self._turns[account].add(lane.path)

    async def _write(self, lane: Lane) -> None:
        leads_until = await self._still_leading()
        _cancel(self._alarms, lane)
        if batch := lane.next_batch():
            last_try, through = lane.last_try, batch[-1].position
            try:
                outcome = await self._deputies.call(
                    lane.account,
                    appending.append,
                    *(batch, lane.written_through, lane.in_doubt, leads_until, last_try),
                )
            except (OSError, RuntimeError) as error:
                outcome = Outcome(str(error), True, None, last_try.begun, last_try.sent_bytes)
            _cancel(self._alarms, lane)
            if not outcome:
                self._fail(lane, through, outcome)
            elif outcome.problem:
                self._give_up(lane, max(through, lane.failed_through), outcome.problem)
            else:
                lane.wrote(through, outcome.device)
        lane.is_writing = False
        self._changed()
        if lane not in self._retries:
            self._try(lane)

    def _start_syncs(self, lanes: Iterable[Lane]) -> bool:
        """One call for each file system, so that short jobs share it and a stuck one keeps to itself."""
        groups: dict[tuple[str, int | None], dict[Lane, int]] = defaultdict(dict)
        for lane in lanes:
            if lane.needs_sync and (key := (lane.account, lane.device)) not in self._syncing:
                groups[key][lane] = lane.written_through
        for key, written in groups.items():
            self._syncing.add(key)
            self._spawn(self._sync(key, written))
        return bool(groups)

    async def _sync(self, key: tuple[str, int | None], written: dict[Lane, int]) -> None:
        syncing = self._spawn(self._call_sync(key[0], written))
        while not (await asyncio.wait([syncing], timeout=STUCK_S))[0]:
            for lane in self._lanes.values():
                if (lane.account, lane.device) == key and lane.owed and not lane.problem:
                    self._hangs(lane)
        self._syncing.remove(key)
        self._mark()
        self._tell_callers()

    async def _call_sync(self, account: str, written: dict[Lane, int]) -> None:
        try:
            await self._deputies.call(account, appending.put_on_disk, [lane.path for lane in written])
        except (OSError, RuntimeError) as error:
            for lane in written:
                through, lane.written_through = lane.written_through, lane.on_disk_through
                self._fail(lane, through, Outcome(str(error), may_pass=True, begun=True))
        else:
            for lane, through in written.items():
                if not lane.is_writing and lane not in self._retries:
                    lane.problem = ""
                lane.reached_disk(through)

    def _watch(self, lane: Lane) -> None:
        if lane.is_writing and lane not in self._alarms:
            patience_s = STUCK_S + lane.owed / RECORDS_A_SECOND
            self._alarms[lane] = self._loop.call_later(patience_s, self._hangs, lane)

    def _hangs(self, lane: Lane) -> None:
        self._trouble(lane, _HANGS)
        self._changed()

    def _fail(self, lane: Lane, through: int, outcome: Outcome) -> None:
        lane.failed(through, outcome)
        self._trouble(lane, outcome.problem)
        lane.tried_at = self._loop.time()
        self._try_at(lane, lane.tried_at + lane.pause_s)

    def _trouble(self, lane: Lane, problem: str) -> None:
        # A deputy is its user's process, and may say anything.
        lane.problem = ascii(problem[:MAX_PROBLEM_CHARS])[1:-1] or "it failed"
        if lane.troubled_at is None:
            lane.troubled_at = self._loop.time()
            logger.warning("cannot write the user log %r: %s", lane.path, lane.problem)

    def _give_up(self, lane: Lane, through: int, problem: str) -> None:
        _cancel(self._retries, lane)
        problem, path = problem[:MAX_PROBLEM_CHARS], lane.path[:MAX_PATH_CHARS]
        dropped = lane.give_up(through)
        logger.warning("cannot write the user log %r: %s; %d record(s) are dropped", path, problem, dropped)
        earlier, _ = self._losses.pop(key := (lane.account, path), (set(), ""))
        self._losses[key] = lane.clusters | (earlier if len(earlier) < MAX_LOSSES_KEPT else set()), problem
        if len(self._losses) > MAX_LOSSES_KEPT:
            del self._losses[next(iter(self._losses))]
        self._changed()

    def _give_up_hopeless(self) -> None:
        troubled = [lane for lane in self._lanes.values() if lane.problem]
        owed = Counter[str]()
        for lane in troubled:
            owed[lane.account] += lane.owed
        for lane in troubled:
            limit_s = MAX_BEHIND_WITH_MANY_S if owed[lane.account] > MAX_OWED_RECORDS else MAX_BEHIND_S
            if lane.troubled_at is not None and self._loop.time() > lane.troubled_at + limit_s:
                self._give_up(lane, lane.last, problem := lane.problem)
                if lane.is_writing and problem == _HANGS:
                    self._trouble(lane, problem)

    def _changed(self) -> None:
        self._unmarked.set()
        self._tell_callers()

    def _tell_callers(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    def _mark(self) -> None:
        self._give_up_hopeless()
        self._unmarked.clear()
        lanes = list(self._lanes.values())
        firsts = (lane.whole_through for lane in lanes if lane.owed and not lane.problem)
        through, now = max(self._marked_through, min(firsts, default=self._sorted_through)), time.time()
        events = [event for lane in lanes if (event := lane.news_for_mark(through, now))]
        if through > self._marked_through:
            self._marked_through = through
            events.append(ev.UserLogsWritten(occurred_at=now, through=through))
        if events:
            self._writer.append(events)
        for lane in lanes:
            lane.forget(int(self._sorted_to.at))
            if not (lane.records or lane.is_writing):
                _cancel(self._retries, lane)
                del self._lanes[lane.account, lane.path]
            elif lane.needs_sync and (lane.account, lane.device) not in self._syncing:
                self._unmarked.set()


def _cancel(timers: dict[Lane, asyncio.TimerHandle], lane: Lane) -> None:
    if timer := timers.pop(lane, None):
        timer.cancel()
