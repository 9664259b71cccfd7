"""What a restarted worker needs: its live runs, and the reports that the log may not have yet.

It is a file of JSON lines, appended to and now and then written anew. It is synced before each commit, so a
power cut takes only lines that the log has not heard of. The times of a worker's reports only rise, so the
time of its last event in the log tells which reports are still to be sent.
"""

import asyncio
import contextlib
import errno
import logging
import os
import shutil
from collections import deque
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from roost.events.commits import TaggedEvent, encode_event
from roost.events.errors import RoostError
from roost.events.models import FinalReport, Model, Report
from roost.protocol.home import write_private
from roost.protocol.orders import CommitId, RunId, Start
from roost.services.platform import syncing

JOURNAL_NAME = "journal.jsonl"
COMPACT_AFTER_BYTES = 8 * 1024 * 1024

Exceeded = Literal["memory", "disk", "cpu_time", "wall_time"]

logger = logging.getLogger(__name__)


class JournalError(RoostError):
    """The worker must end. Its runs are not at fault, and wait with the keeper for the next."""


class TakenUp(Model):
    kind: Literal["taken_up"] = "taken_up"
    order: Start
    monotonic_s: float
    tag: int
    keeper: str
    cgroup_parent: str | None = None
    commit: CommitId | None = None


class Stopping(Model):
    """Written before the signal is sent, so that the job's death is never mistaken for its own exit."""

    kind: Literal["stopping"] = "stopping"
    run_id: RunId
    reason: str
    kill_at: float
    asked_at: float = 0.0
    """By the monotonic clock. An exit before then is the job's own, though the news of it came later."""
    removed: bool
    finished: bool = False
    """Its parallel job is over, so its end counts as an exit."""
    exceeded: Exceeded | None = None
    used_memory_mb: int | None = None
    """Set if it must go since the machine is short of memory."""
    signal: int | None = None
    runs_on: bool = False
    """It has had no signal yet, so an exit is its own."""
    grace_after_hook_s: float | None = None
    """Set until the hook before an eviction has run."""


class MachineSuspension(Model):
    kind: Literal["machine_suspension"] = "machine_suspension"
    run_id: RunId
    wanted: bool


class Reported(Model):
    kind: Literal["reported"] = "reported"
    report: TaggedEvent


_REPORTED = b'{"kind":"reported","report":%s}\n'


class Closed(Model):
    kind: Literal["closed"] = "closed"
    run_id: RunId


class Position(Model):
    """What the log of the journal's own pool must hold."""

    kind: Literal["position"] = "position"
    machine: str | None = None
    stored_through: float = 0.0
    """The time of a report that the log has, among that machine's."""
    commit: CommitId | None = None
    """One of the scheduler's, no earlier than any run's match."""


class Alive(Model):
    """A keeper still had its runs at this time."""

    kind: Literal["alive"] = "alive"
    keeper: str
    monotonic_s: float


class EarlyLosses(Model):
    """How many keepers in a row have died soon after a job's start."""

    kind: Literal["early_losses"] = "early_losses"
    jobs: list[tuple[tuple[int, int], int]] = Field(default=[])


Entry = TakenUp | Stopping | MachineSuspension | Reported | Closed | Position | Alive | EarlyLosses


class Story:
    """One live run, as the journal has it."""

    def __init__(self, taken_up: TakenUp) -> None:
        self.taken_up = taken_up
        self.stopping: Stopping | None = None
        self.suspended_by_machine = False
        self.reports: list[Report] = []
        self.has_ended = False
        # A line that cannot be read may have been about it.
        self.is_doubtful = False

    def count(self, *kinds: type[Report]) -> int:
        return len([report for report in self.reports if isinstance(report, kinds)])


class Journal:
    """The file is only read until `rewrite` or the first write."""

    def __init__(self, path: Path) -> None:
        self.stories: dict[RunId, Story] = {}
        self.unsent: deque[Report] = deque()
        self.last_report_time = 0.0
        self.position = Position()
        self._written_position = self.position
        self.alive: Alive | None = None
        self.early_losses = EarlyLosses()
        self._path = path
        self._is_torn = False
        self._unreadable_lines: list[int] = []
        self._fd = self._bytes_since_compaction = -1
        # Its own, since a hung mount can hold all the threads that do jobs' file work.
        self._syncer = ThreadPoolExecutor(1)
        self._read()

    def tell_of_damage(self) -> None:
        if numbers := self._unreadable_lines:
            copy = self._path.with_suffix(".damaged")
            with contextlib.suppress(OSError):
                shutil.copy(self._path, copy)
            logger.error(
                "%s is damaged: %d line(s) cannot be read, from line %d on. Runs that they may have been "
                "about are lost, and run again. A copy is kept as %s",
                *(self._path, len(numbers), numbers[0], copy),
            )

    def discard(self, run_ids: Collection[RunId]) -> None:
        """As if they had never been taken up. It counts once the file is rewritten."""
        for run_id in run_ids:
            self.stories.pop(run_id, None)
        self.unsent = deque(report for report in self.unsent if report.run_id not in run_ids)

    def rewrite(self) -> None:
        try:
            self._compact()
        except OSError as error:
            raise self._cannot_write(error) from None

    async def sync(self) -> None:
        self.require_in_place()
        if self._written_position is not self.position:
            self._written_position = self.position
            self._append(_line(self.position))
        try:
            await asyncio.get_running_loop().run_in_executor(self._syncer, syncing.sync, [str(self._path)])
        except OSError as error:
            raise self._cannot_write(error) from None

    def require_in_place(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._fd), os.stat(self._path)):
                return
        raise JournalError(f"{self._path} was deleted, so the live runs are lost")

    def note_alive(self, alive: Alive) -> None:
        """Nothing is done on the strength of it, so a full disk may leave it out."""
        self.alive, line = alive, _line(alive)
        with contextlib.suppress(OSError):
            if not self._is_torn and (written := os.write(self._fd, line)) < len(line):
                os.ftruncate(self._fd, os.fstat(self._fd).st_size - written)
        self._bytes_since_compaction += len(line)

    def write(self, entry: Entry) -> None:
        self._append(_line(entry))
        self._apply(entry)

    def write_report(self, report: Report) -> bytes:
        """Returns it encoded, as the log needs it too."""
        text = encode_event(report)
        self._append(_REPORTED % text)
        self._note_report(report)
        return text

    def stored(self, machine: str, occurred_at: float) -> None:
        """The log has the report of that time and all before it."""
        if occurred_at > self.position.stored_through:
            self._apply(Position(machine=machine, stored_through=occurred_at, commit=self.position.commit))

    def _read(self) -> None:
        adapter: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    self._apply(adapter.validate_json(line))
                except ValidationError:
                    # A crash can leave half a line at the end, or zeros. The log has heard of neither.
                    if line.endswith(b"\n"):
                        self._unreadable_lines.append(number)
                        for story in self.stories.values():
                            story.is_doubtful = True
                    else:
                        logger.warning("%s ends in %d bytes that are no whole line", self._path, len(line))

    def _append(self, line: bytes) -> None:
        try:
            if (self._fd < 0 or self._bytes_since_compaction > COMPACT_AFTER_BYTES) and not self._is_torn:
                self._compact()
            if self._is_torn or os.write(self._fd, line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._bytes_since_compaction += len(line)
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> JournalError:
        # A line after half of one could not be read.
        self._is_torn = True
        return JournalError(f"cannot write {self._path}: {error.strerror}")

    def _apply(self, entry: Entry) -> None:
        match entry:
            case TakenUp(order=Start(match=match)):
                self.stories[match.run_id] = Story(entry)
                if self.position.machine is None or self.position.commit != entry.commit:
                    through, machine = self.position.stored_through, self.position.machine or match.machine
                    self.position = Position(machine=machine, stored_through=through, commit=entry.commit)
            case Stopping() if entry.run_id in self.stories:
                self.stories[entry.run_id].stopping = entry
            case MachineSuspension() if entry.run_id in self.stories:
                self.stories[entry.run_id].suspended_by_machine = entry.wanted
            case Closed():
                self.stories.pop(entry.run_id, None)
            case Reported(report=Report() as report):
                self._note_report(report)
            case Position():
                self.position = entry
                self.last_report_time = max(self.last_report_time, entry.stored_through)
                while self.unsent and self.unsent[0].occurred_at <= entry.stored_through:
                    self.unsent.popleft()
            case Alive():
                self.alive = entry
            case EarlyLosses():
                self.early_losses = entry

    def _note_report(self, report: Report) -> None:
        if story := self.stories.get(report.run_id):
            story.reports.append(report)
            story.has_ended = isinstance(report, FinalReport)
        if report.occurred_at > self.position.stored_through:
            self.unsent.append(report)
            self.last_report_time = report.occurred_at

    def _compact(self) -> None:
        stories = self.stories.values()
        reports = {report.occurred_at: report for story in stories for report in story.reports}
        reports |= {report.occurred_at: report for report in self.unsent}
        entries: list[Entry] = [story.taken_up for story in stories]
        entries += [story.stopping for story in stories if story.stopping]
        entries += [
            MachineSuspension(run_id=run_id, wanted=True)
            for run_id, story in self.stories.items()
            if story.suspended_by_machine
        ]
        entries += filter(None, (self.position, self.alive, self.early_losses))
        report_lines = (_REPORTED % encode_event(reports[time]) for time in sorted(reports))
        write_private(self._path, b"".join([*map(_line, entries), *report_lines]))
        # The folder may be new too.
        syncing.sync(map(str, self._path.parents[:2]))
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._bytes_since_compaction = 0


def holds_runs(folder: Path) -> bool:
    return bool(Journal(folder / JOURNAL_NAME).stories)


def _line(entry: Entry) -> bytes:
    return entry.__pydantic_serializer__.to_json(entry, exclude_none=True) + b"\n"
