"""The journal's entries, and what they fold to: the live runs, and the reports that the log may not have yet.

The times of a worker's reports only rise, so the time of its last event in the log tells which reports are
still to be sent.
"""

from collections import deque
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeVar

from pydantic import Field

from roost.events import models as ev
from roost.events.commits import TaggedEvent
from roost.events.models import FinalReport, Model, Report
from roost.protocol.orders import CommitId, RunId, Start

Exceeded = Literal["memory", "disk", "cpu_time", "wall_time", "stall_time"]

R = TypeVar("R", bound=Report)
_TURNS = (ev.RunStarted, ev.RunRestarted, ev.RunSuspended, ev.RunContinued)


class Times(NamedTuple):
    """Since the job's process first started."""

    running_s: float = 0.0
    suspended_s: float = 0.0
    since_restart_s: float = 0.0
    """The part of `running_s` since the process was last started."""
    in_activity_s: float = 0.0
    """Since it started, or was last suspended or continued."""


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
    saves_process: bool = False
    """It is to have a process checkpoint, and its signal only if that fails."""
    grace_after_hook_s: float | None = None
    """Set until the hook before an eviction has run."""


class MachineSuspension(Model):
    kind: Literal["machine_suspension"] = "machine_suspension"
    run_id: RunId
    wanted: bool


class Reported(Model):
    kind: Literal["reported"] = "reported"
    report: TaggedEvent


class Totals(Model):
    """What a run's reports have added up to. A rewritten journal has only the last of each kind."""

    kind: Literal["totals"] = "totals"
    run_id: RunId
    counts: dict[str, int]
    times: Times
    failed_checkpoints: int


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


Entry = TakenUp | Stopping | MachineSuspension | Reported | Totals | Closed | Position | Alive | EarlyLosses


class RunRecord:
    """One live run, as the journal has it."""

    def __init__(self, taken_up: TakenUp) -> None:
        self.taken_up = taken_up
        self.id = taken_up.order.match.run_id
        self.stopping: Stopping | None = None
        self.suspended_by_machine = False
        # The last of each kind, in order, so that a long run costs no more than a short one.
        self.reports: list[Report] = []
        self.has_ended = self.has_outbox = False
        # A line that cannot be read may have been about it.
        self.is_doubtful = False
        # In a row.
        self.failed_checkpoints = 0
        self._counts: dict[str, int] = {}
        # When it was last started, suspended or continued.
        self._times = Times()

    def add(self, report: Report) -> None:
        kind = type(report)
        if isinstance(report, ev.RunRestarted):
            self._times = self.times(report.elapsed_s)._replace(since_restart_s=0.0)
        elif isinstance(report, ev.RunSuspended | ev.RunContinued):
            self._times = self.times(report.elapsed_s)._replace(in_activity_s=0.0)
        elif isinstance(report, ev.CheckpointSaved | ev.CheckpointFailed):
            self.failed_checkpoints = self.failed_checkpoints + 1 if kind is ev.CheckpointFailed else 0
        elif isinstance(report, FinalReport):
            self.has_ended, self.has_outbox = True, bool(report.outbox)
        if earlier := self._counts.get(kind.__name__, 0):
            self.reports = [each for each in self.reports if type(each) is not kind]
        self.reports.append(report)
        self._counts[kind.__name__] = earlier + 1

    def totals(self) -> Totals:
        return Totals(
            run_id=self.id, counts=self._counts, times=self._times, failed_checkpoints=self.failed_checkpoints
        )

    def restore(self, totals: Totals) -> None:
        self._counts, self._times = dict(totals.counts), totals.times
        self.failed_checkpoints = totals.failed_checkpoints

    def times(self, elapsed_s: float) -> Times:
        if (turn := self.last(*_TURNS)) is None:
            return self._times
        running_s, suspended_s, since_restart_s, in_activity_s = self._times
        length_s = elapsed_s - turn.elapsed_s
        if isinstance(turn, ev.RunSuspended):
            return Times(running_s, suspended_s + length_s, since_restart_s, in_activity_s + length_s)
        return Times(running_s + length_s, suspended_s, since_restart_s + length_s, in_activity_s + length_s)

    def count(self, *kinds: type[Report]) -> int:
        total = 0
        for kind in kinds:
            total += self._counts.get(kind.__name__, 0)
        return total

    def last(self, *kinds: type[R]) -> R | None:
        return next((report for report in reversed(self.reports) if isinstance(report, kinds)), None)


class Records:
    def __init__(self) -> None:
        self.runs: dict[RunId, RunRecord] = {}
        self.unsent: deque[Report] = deque()
        self.last_report_time = 0.0
        self.position = Position()
        self.alive: Alive | None = None
        self.early_losses = EarlyLosses()

    def apply(self, entry: Entry) -> None:
        match entry:
            case TakenUp(order=Start(match=match)):
                self.runs[match.run_id] = RunRecord(entry)
                if self.position.machine is None or self.position.commit != entry.commit:
                    through, machine = self.position.stored_through, self.position.machine or match.machine
                    self.position = Position(machine=machine, stored_through=through, commit=entry.commit)
            case Stopping() if entry.run_id in self.runs:
                self.runs[entry.run_id].stopping = entry
            case MachineSuspension() if entry.run_id in self.runs:
                self.runs[entry.run_id].suspended_by_machine = entry.wanted
            case Totals() if entry.run_id in self.runs:
                self.runs[entry.run_id].restore(entry)
            case Closed():
                self.runs.pop(entry.run_id, None)
            case Reported(report=Report() as report):
                self.note(report)
            case Position():
                self.position = entry
                self.last_report_time = max(self.last_report_time, entry.stored_through)
                while self.unsent and self.unsent[0].occurred_at <= entry.stored_through:
                    self.unsent.popleft()
            case Alive():
                self.alive = entry
            case EarlyLosses():
                self.early_losses = entry

    def note(self, report: Report) -> None:
        if record := self.runs.get(report.run_id):
            record.add(report)
        if report.occurred_at > self.position.stored_through:
            self.unsent.append(report)
            self.last_report_time = report.occurred_at

    def stored(self, machine: str, occurred_at: float) -> None:
        """The log has the report of that time and all before it."""
        if occurred_at > self.position.stored_through:
            self.apply(Position(machine=machine, stored_through=occurred_at, commit=self.position.commit))

    def discard(self, run_ids: Collection[RunId]) -> None:
        """As if they had never been taken up. It counts once the file is rewritten."""
        for run_id in run_ids:
            self.runs.pop(run_id, None)
        self.unsent = deque(report for report in self.unsent if report.run_id not in run_ids)
