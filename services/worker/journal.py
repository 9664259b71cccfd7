"""What a restarted worker needs: its live runs, and the reports that the log may not have yet.

It is a file of JSON lines, appended to and now and then written anew. The times of a worker's reports only
rise, so the time of its last event in the log tells which reports are still to be sent.
"""

import contextlib
import errno
import os
from collections import deque
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from roost.events.commits import TaggedEvent, encode_event
from roost.events.errors import RoostError
from roost.events.home import write_private
from roost.events.models import FinalReport, Model, Report
from roost.events.orders import RunId, Start

JOURNAL_NAME = "journal.jsonl"
COMPACT_AFTER_BYTES = 8 * 1024 * 1024

Exceeded = Literal["memory", "disk", "cpu_time", "wall_time"]


class JournalError(RoostError):
    """The worker must end. Its runs are not at fault, and wait with the keeper for the next."""


class TakenUp(Model):
    kind: Literal["taken_up"] = "taken_up"
    order: Start
    monotonic_s: float
    tag: int
    keeper: str
    cgroup_parent: str | None = None


class Stopping(Model):
    """Written before the signal is sent, so that the job's death is never mistaken for its own exit."""

    kind: Literal["stopping"] = "stopping"
    run_id: RunId
    reason: str
    kill_at: float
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


Entry = TakenUp | Stopping | MachineSuspension | Reported | Closed


class Story:
    """One live run, as the journal has it."""

    def __init__(self, taken_up: TakenUp) -> None:
        self.taken_up = taken_up
        self.stopping: Stopping | None = None
        self.suspended_by_machine = False
        self.reports: list[Report] = []
        self.has_ended = False

    def count(self, *kinds: type[Report]) -> int:
        return len([report for report in self.reports if isinstance(report, kinds)])


class Journal:
    def __init__(self, path: Path, stored_through: float) -> None:
        self.stories: dict[RunId, Story] = {}
        self.unsent: deque[Report] = deque()
        self.last_report_time = self._stored_through = stored_through
        self._path = path
        self._is_torn = False
        self._fd = self._bytes_since_compaction = -1
        adapter: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
        # A crash can cut the last line short; nothing was done on the strength of it.
        with contextlib.suppress(FileNotFoundError, ValidationError), path.open("rb") as lines:
            for line in lines:
                self._apply(adapter.validate_json(line))
        self._compact()

    def write(self, entry: Entry) -> None:
        self._append(_line(entry))
        self._apply(entry)

    def write_report(self, report: Report) -> bytes:
        """Returns it encoded, as the log needs it too."""
        text = encode_event(report)
        self._append(_REPORTED % text)
        self._note_report(report)
        return text

    def stored(self, occurred_at: float) -> None:
        """The log has the report of that time and all before it."""
        self._stored_through = occurred_at
        while self.unsent and self.unsent[0].occurred_at <= occurred_at:
            self.unsent.popleft()

    def _append(self, line: bytes) -> None:
        try:
            if self._bytes_since_compaction > COMPACT_AFTER_BYTES and not self._is_torn:
                self._compact()
            if self._is_torn or os.write(self._fd, line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._bytes_since_compaction += len(line)
        except OSError as error:
            # No line after half of one would ever be read.
            self._is_torn = True
            raise JournalError(f"cannot write {self._path}: {error.strerror}") from None

    def _apply(self, entry: Entry) -> None:
        match entry:
            case TakenUp():
                self.stories[entry.order.match.run_id] = Story(entry)
            case Stopping():
                self.stories[entry.run_id].stopping = entry
            case MachineSuspension():
                self.stories[entry.run_id].suspended_by_machine = entry.wanted
            case Closed():
                del self.stories[entry.run_id]
            case Reported(report=Report() as report):
                self._note_report(report)

    def _note_report(self, report: Report) -> None:
        if story := self.stories.get(report.run_id):
            story.reports.append(report)
            story.has_ended = isinstance(report, FinalReport)
        if report.occurred_at > self._stored_through:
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
        report_lines = (_REPORTED % encode_event(reports[time]) for time in sorted(reports))
        write_private(self._path, b"".join([*map(_line, entries), *report_lines]))
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._bytes_since_compaction = 0


def _line(entry: Entry) -> bytes:
    return entry.__pydantic_serializer__.to_json(entry, exclude_none=True) + b"\n"
