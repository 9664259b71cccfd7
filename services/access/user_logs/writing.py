"""Keeping the user logs up with the log, and saying in the log how far they are on disk.

Each file goes at its own pace. One that fails or hangs is left behind: callers and the mark go on without
it, and it is tried again until it mends or is given up.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from roost.events import models as ev
from roost.protocol.selection import JobRange
from roost.services.access.agenda import Agenda, Plan, Timer, Waiting
from roost.services.access.effects import Append, Appended, Flush, PutOnDisk
from roost.services.access.state import State
from roost.services.access.user_logs.late_logs import LogKey
from roost.services.access.user_logs.log_file import FIRST_RETRY_S, LogFile, concerns
from roost.services.access.user_logs.records import Record
from roost.services.access.user_logs.write_queue import WriteQueue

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

# An account and a file system.
_Disk = tuple[str, int | None]


class UserLogs:
    def __init__(self, agenda: Agenda, state: State, keeps_users_apart: bool) -> None:
        self._agenda, self._state, self._keeps_users_apart = agenda, state, keeps_users_apart
        self._files: dict[LogKey, LogFile] = {}
        self._queues = defaultdict[str, WriteQueue](lambda: WriteQueue(agenda))
        self._syncing: set[_Disk] = set()
        # For each file that lost records, whose they were and why.
        self._losses: dict[LogKey, tuple[set[int], str]] = {}
        self._progress, self._callers_waiting = Waiting(), 0
        self._gathering, self._marking = Timer(agenda), Timer(agenda)

    def resume(self) -> None:
        """An earlier access may have written any of the records that it did not vouch for."""
        # The records up to this commit, and up to this position, have been sorted into files.
        self._sorted_to = self._state.cursor
        self._sorted_through = self._marked_through = self._state.recorder.written_through
        for key, owed in self._state.late_logs.logs.items():
            file = self._files[key] = LogFile(self._agenda, *key, owed.event.through)
            for record in owed.records:
                file.add(record)
            file.left_at, file.last_try = owed.event.through, Appended(begun=bool(owed.event.begun))
            file.failed_through = file.last
            self._mark_soon()
        kept = {key: file.last if file.records else 0 for key, file in self._files.items()}
        backlog = self._state.recorder.backlog
        self._sort([r for r in backlog if r.position > kept.get((self._account(r.owner), r.path), 0)])
        for file in self._files.values():
            file.doubt_through = file.last
            self._try(file)

    def attend(self) -> None:
        if self._gathering.is_set and not self._callers_waiting:
            return
        self._sorted_to = self._state.cursor
        for file in self._sort(new := self._state.recorder.records_after(self._sorted_through)):
            if file.retry.is_set:
                self._try_after(file, FIRST_RETRY_S)
            else:
                self._try(file)
            self._mark_soon()
        self._agenda.wake(self._progress)
        # While events pour in, a write for each few would cost more than the jobs do.
        if new and not self._callers_waiting:
            self._gathering.set(GATHER_S, self.attend)

    def reach(
        self, sequence: int, user: str | None, jobs: Sequence[JobRange] | None, only: int | None
    ) -> Plan[None]:
        """Wait until the files of the user or of all, or `only` a cluster's, have what that commit owes them.

        One that is left behind is not waited for, but is tried again first if it is of the `jobs`.
        """
        self._callers_waiting += 1
        self.attend()
        while self._sorted_to.sequence < sequence:
            yield self._progress
        owed = [(file, file.last) for file in self._files_of(user, only)]
        for file, _ in owed:
            is_due = file.retry.is_set and self._agenda.now.monotonic >= file.tried_at + FIRST_RETRY_S
            if is_due and jobs is not None and concerns(file.clusters, jobs):
                self._try(file)
        for file, last in owed:
            while file.written_through < last and not self._is_held_up(file):
                yield self._progress
        self._callers_waiting -= 1

    def mark_now(self, user: str | None, only: int | None) -> Plan[None]:
        """Put on disk what is written to those files, and say so."""
        written = [(file, file.written_through) for file in self._files_of(user, only)]
        for file, last in written:
            while file.on_disk_through < min(last, file.written_through) and not file.problem:
                if (file.account, file.device) not in self._syncing:
                    self._start_syncs(each for each, _ in written)
                yield self._progress
        self._mark()
        yield from Flush()

    def problems(self, user: str, jobs: Sequence[JobRange] | None) -> list[str]:
        if jobs is None:
            return []
        found = [
            f"the user log {file.path!r} is behind: {file.problem}. It is tried again for up to a day"
            for file in self._files_of(user)
            if file.problem and concerns(file.clusters, jobs)
        ]
        found += [
            f"the user log {path!r} lacks records: {problem}. `roost log` has every event"
            for (account, path), (clusters, problem) in self._losses.items()
            if account == self._account(user) and jobs and concerns(clusters, jobs)
        ]
        more = [f"{len(found) - MAX_NAMED} more user logs are affected"] if len(found) > MAX_NAMED else []
        return found[:MAX_NAMED] + more

    def _account(self, user: str) -> str:
        return user if self._keeps_users_apart else ""

    def _files_of(self, user: str | None, cluster: int | None = None) -> list[LogFile]:
        return [
            file
            for file in self._files.values()
            if user is None or file.account == self._account(user)
            if cluster is None or cluster in file.clusters
        ]

    def _is_held_up(self, file: LogFile) -> bool:
        """Not while a retry is under way, unless that hangs."""
        return bool(file.problem) and (not file.is_writing or file.problem == _HANGS)

    def _sort(self, records: list[Record]) -> Iterable[LogFile]:
        grown: dict[LogFile, None] = {}
        for record in records:
            if (file := self._files.get(key := (self._account(record.owner), record.path))) is None:
                file = self._files[key] = LogFile(self._agenda, *key, self._marked_through)
            file.add(record)
            grown[file] = None
            self._sorted_through = max(self._sorted_through, record.position)
        return grown

    def _try_after(self, file: LogFile, pause_s: float) -> None:
        """From its last try, unless it is to be tried sooner."""
        file.retry.set(file.tried_at + pause_s - self._agenda.now.monotonic, partial(self._try, file))

    def _try(self, file: LogFile) -> None:
        file.retry.cancel()
        if len(file.path) > MAX_PATH_CHARS:
            self._give_up(file, file.last, "its name is too long")
        if not file.is_writing and file.written_through < file.last:
            file.is_writing, queue = True, self._queues[file.account]
            self._agenda.begin(queue.run(file.path, self._write(file), partial(self._watch, file)))

    def _write(self, file: LogFile) -> Plan[None]:
        file.alarm.cancel()
        if batch := file.next_batch():
            last_try, through = file.last_try, batch[-1].position
            append = Append(file.account, batch, file.written_through, file.in_doubt, last_try)
            try:
                outcome = yield from append
            except (OSError, RuntimeError) as error:
                outcome = Appended(str(error), True, None, last_try.begun, last_try.sent_bytes)
            file.alarm.cancel()
            if not outcome:
                self._fail(file, through, outcome)
            elif outcome.problem:
                self._give_up(file, max(through, file.failed_through), outcome.problem)
            else:
                file.wrote(through, outcome.device)
        file.is_writing = False
        self._changed()
        if not file.retry.is_set:
            self._try(file)

    def _start_syncs(self, files: Iterable[LogFile]) -> bool:
        """One call for each file system, so that short jobs share it and a stuck one keeps to itself."""
        groups: dict[_Disk, dict[LogFile, int]] = defaultdict(dict)
        for file in files:
            if file.needs_sync and (disk := (file.account, file.device)) not in self._syncing:
                groups[disk][file] = file.written_through
        for disk, written in groups.items():
            self._syncing.add(disk)
            self._agenda.begin(self._sync(disk, written))
        return bool(groups)

    def _sync(self, disk: _Disk, written: dict[LogFile, int]) -> Plan[None]:
        def hangs() -> None:
            alarm.set(STUCK_S, hangs)
            for file in self._files.values():
                if (file.account, file.device) == disk and file.owed and not file.problem:
                    self._hangs(file)

        (alarm := Timer(self._agenda)).set(STUCK_S, hangs)
        try:
            yield from PutOnDisk(disk[0], [file.path for file in written])
        except (OSError, RuntimeError) as error:
            for file in written:
                through, file.written_through = file.written_through, file.on_disk_through
                self._fail(file, through, Appended(str(error), may_pass=True, begun=True))
        else:
            for file, through in written.items():
                if not file.is_writing and not file.retry.is_set:
                    file.problem = ""
                file.reached_disk(through)
        alarm.cancel()
        self._syncing.remove(disk)
        self._mark()
        self._agenda.wake(self._progress)

    def _watch(self, file: LogFile) -> None:
        file.alarm.set(STUCK_S + file.owed / RECORDS_A_SECOND, partial(self._hangs, file))

    def _hangs(self, file: LogFile) -> None:
        self._trouble(file, _HANGS)
        self._changed()

    def _fail(self, file: LogFile, through: int, outcome: Appended) -> None:
        file.failed(through, outcome)
        self._trouble(file, outcome.problem)
        file.tried_at = self._agenda.now.monotonic
        file.retry.cancel()
        self._try_after(file, file.pause_s)

    def _trouble(self, file: LogFile, problem: str) -> None:
        # A deputy is its user's process, and may say anything.
        file.problem = ascii(problem[:MAX_PROBLEM_CHARS])[1:-1] or "it failed"
        if file.troubled_at is None:
            file.troubled_at = self._agenda.now.monotonic
            logger.warning("cannot write the user log %r: %s", file.path, file.problem)

    def _give_up(self, file: LogFile, through: int, problem: str) -> None:
        file.retry.cancel()
        problem, path = problem[:MAX_PROBLEM_CHARS], file.path[:MAX_PATH_CHARS]
        dropped = file.give_up(through)
        logger.warning("cannot write the user log %r: %s; %d record(s) are dropped", path, problem, dropped)
        earlier, _ = self._losses.pop(key := (file.account, path), (set(), ""))
        self._losses[key] = file.clusters | (earlier if len(earlier) < MAX_LOSSES_KEPT else set()), problem
        if len(self._losses) > MAX_LOSSES_KEPT:
            del self._losses[next(iter(self._losses))]
        self._changed()

    def _give_up_hopeless(self) -> None:
        troubled = [file for file in self._files.values() if file.problem]
        owed = Counter[str]()
        for file in troubled:
            owed[file.account] += file.owed
        for file in troubled:
            limit_s = MAX_BEHIND_WITH_MANY_S if owed[file.account] > MAX_OWED_RECORDS else MAX_BEHIND_S
            if file.troubled_at is not None and self._agenda.now.monotonic > file.troubled_at + limit_s:
                self._give_up(file, file.last, problem := file.problem)
                if file.is_writing and problem == _HANGS:
                    self._trouble(file, problem)

    def _changed(self) -> None:
        self._mark_soon()
        self._agenda.wake(self._progress)

    def _mark_soon(self) -> None:
        self._marking.set(MARK_AFTER_S, self._sync_or_mark)

    def _sync_or_mark(self) -> None:
        if not self._start_syncs(self._files.values()):
            self._mark()

    def _mark(self) -> None:
        self._give_up_hopeless()
        files = list(self._files.values())
        firsts = (file.whole_through for file in files if file.owed and not file.problem)
        through = max(self._marked_through, min(firsts, default=self._sorted_through))
        news = (file.news_for_mark(through, self._agenda.now.wall) for file in files)
        self._agenda.decision.events += filter(None, news)
        if through > self._marked_through:
            self._marked_through = through
            self._agenda.record(ev.UserLogsWritten, through=through)
        for file in files:
            file.forget(int(self._sorted_to.at))
            if not (file.records or file.is_writing):
                file.retry.cancel()
                del self._files[file.account, file.path]
            elif file.needs_sync and (file.account, file.device) not in self._syncing:
                self._mark_soon()
