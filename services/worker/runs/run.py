"""One run's state in the core, and the effects by which the core asks the shell to act."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from roost.events import models as ev
from roost.formats.classad import ClassAd
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.diagnosis import UsageSample
from roost.protocol.orders import Heartbeat, RunId, Start
from roost.services.model.run import NO_USAGE
from roost.services.model.settings import Settings
from roost.services.worker.plan import Plan
from roost.services.worker.runs.activity import Activity
from roost.services.worker.runs.lease import Lease
from roost.services.worker.runs.meter import Meter
from roost.services.worker.runs.phases import MOVES, WORKING, IllegalMoveError, Phase, Work
from roost.services.worker.runs.records import Entry, Records, RunRecord, Stopping, Times
from roost.services.worker.runs.slot_queues import SlotQueues

MEMORY_STEP_MB = 128
# Nothing waits for the news of a start, so a short run's reports can all go in one commit.
LINGER_S = 0.02
# Nor for that of an exit while runs are queued for the slot, so many can share a sync and a commit.
MAX_EXIT_LINGER_S = 0.1
_STARTING = (ev.RunAccepted, ev.RunStaged, ev.RunStarted)

# One of the keeper's, about a run's process.
Notice = dict[str, Any]
Live = dict[str, bool | int | float | str]
Keeping = Literal["left behind", "undelivered", "unsent"]


class Send(NamedTuple):
    """Append the report to the journal, and then to the log, where it may wait this long for company."""

    report: ev.Report
    linger_s: float


class ToKeeper(NamedTuple):
    order: dict[str, Any]


class Do(NamedTuple):
    """Begin the work, in place of any of that name for this run, and say when it is `Done`."""

    run: "Run"
    work: Work
    arguments: tuple[Any, ...]


class Cancel(NamedTuple):
    run: "Run"
    work: Work


class Keep(NamedTuple):
    """Note that the run's scratch folder is to stay."""

    run: "Run"


class StoreSeries(NamedTuple):
    run_id: RunId
    samples: list[UsageSample]


class Trace(NamedTuple):
    run_id: RunId
    template: str
    values: tuple[object, ...]


# They are carried out in order. An `Entry` is appended to the journal.
Effect = (
    Entry
    | Send
    | ToKeeper
    | Do
    | Cancel
    | Keep
    | StoreSeries
    | Trace
    | Heartbeat
    | Literal["retire", "news", "contact"]
)


class Now(NamedTuple):
    wall: float
    monotonic: float


class Machine(Protocol):
    """What the core must know of its machine in the middle of a decision. None of it waits."""

    ad: ClassAd
    offer: ev.Offer
    sensed: Live

    def plan(self, order: Start) -> Plan: ...

    def new_tag(self, taken: Collection[int]) -> int: ...

    def claim_tag(self, run_id: RunId) -> int | None:
        """Where users are kept apart, a run that is to start has this in place of a `new_tag`."""

    def port_user(self, port: int) -> str | None: ...

    def catches(self, pid: int | None, signal: int) -> bool: ...

    def explained(self, owner: str, reason: str) -> str: ...


class Context:
    """What a worker's runs share. `now` and `effects` are those of the input at hand."""

    lease: Lease

    def __init__(self, settings: Settings, machine: Machine, records: Records, now: Now) -> None:
        self.settings, self.machine, self.records, self.now = settings, machine, records, now
        self.queues = SlotQueues()
        self.effects: list[Effect] = []

    def write(self, entry: Entry) -> None:
        self.records.apply(entry)
        self.effects.append(entry)


class LeftBehind(NamedTuple):
    files: int
    size_bytes: int
    largest: list[tuple[str, int]]
    names: int


class Sent(NamedTuple):
    outbox: str | None
    """Where the outputs wait for access."""
    left_behind: LeftBehind
    scratch_kb: int


@dataclass
class Ending:
    """The final report, as it stands."""

    kind: type[ev.FinalReport]
    fields: dict[str, Any]
    moment: float | None = None


class Run:
    # Each of these is set by the phase that comes before its use.
    exit: Notice
    ending: Ending
    # From its first sample on.
    activity: Activity | None = None

    def __init__(self, worker: Context, record: RunRecord) -> None:
        self.worker, self.record = worker, record
        self.order, self.tag, self.id = record.taken_up.order, record.taken_up.tag, record.id
        self.match, self.owner = self.order.match, str(self.order.job.get("Owner", ""))
        self.phase: Phase = "ended" if record.has_ended else "taken_up"
        self.pending: list[Work] = []
        measured = record.last(ev.RunMeasured)
        self.meter = Meter(measured.usage if measured else NO_USAGE)
        self.program = ""
        self.pid: int | None = None
        self.sent: Sent | None = None
        self.keeping: Keeping | None = None
        self.owes_after_run = bool(worker.settings.hooks.after_run) and not record.has_ended
        # Every rank of its parallel job is staged.
        self.is_cleared = False
        # Its processes are gone, and it only waits for the disk, or for small outputs to land.
        self.has_left_its_slot = False
        self.is_frozen = record.count(ev.RunSuspended) > record.count(ev.RunContinued)
        self.suspended_by_user = self.is_frozen and not record.suspended_by_machine
        self.was_killed = self.has_called_eviction_hook = False
        self.checkpoint_asked_s = self.health_pause_s = 0.0
        self.health_failures = 0

    def enter(self, phase: Phase, *arguments: Any) -> None:
        """Whatever the last phase was still doing is cancelled."""
        if phase not in MOVES[self.phase]:
            raise IllegalMoveError(f"run {self.id} cannot go from {self.phase} to {phase}")
        if self.phase in self.pending:
            self.cancel(self.phase)
        self.phase = phase
        if phase in WORKING:
            self.do(phase, *arguments)  # type: ignore[arg-type]

    def do(self, work: Work, *arguments: Any) -> None:
        if work not in self.pending:
            self.pending.append(work)
        self.worker.effects.append(Do(self, work, arguments))

    def cancel(self, *works: Work | Phase) -> None:
        for work in [each for each in self.pending if each in works]:
            self.pending.remove(work)
            self.worker.effects.append(Cancel(self, work))

    def signal(self, number: int, to_all: bool = False) -> None:
        self.worker.effects.append(
            ToKeeper({"do": "signal", "tag": self.tag, "number": number, "all": to_all})
        )

    def trace(self, template: str, *values: object) -> None:
        self.worker.effects.append(Trace(self.id, template, values))

    def report(self, kind: type[ev.Report], moment: float | None = None, **fields: Any) -> None:
        worker, reports, (cluster, proc, number) = self.worker, self.record.reports, self.id
        # After a reboot the monotonic clock has begun again.
        elapsed_s = max(self.elapsed_s(moment), reports[-1].elapsed_s if reports else 0.0)
        if "reason" in fields:
            reason = worker.machine.explained(self.owner, fields["reason"])
            fields["reason"] = reason[:MAX_REASON_CHARS].encode(errors="replace").decode()
        now = max(worker.now.wall, worker.records.last_report_time + 1e-6)
        report = kind(occurred_at=now, cluster=cluster, proc=proc, run=number, elapsed_s=elapsed_s, **fields)
        worker.records.note(report)
        worker.effects.append(Send(report, self._linger_s(report)))

    def _linger_s(self, report: ev.Report) -> float:
        if isinstance(report, ev.FinalReport):
            # Any other has waited for its sync already.
            return self.exit_linger_s if isinstance(report, ev.RunExited) and self.plan.is_remote else 0
        if self.worker.queues.length(self.match.slot):
            return 2 * MAX_EXIT_LINGER_S  # It goes with the next exits.
        return LINGER_S if isinstance(report, _STARTING) else 0

    @property
    def exit_linger_s(self) -> float:
        """Half of the work queued for its slot, so the scheduler can add more before that runs out."""
        queued = self.worker.queues.length(self.match.slot) if self.has_left_its_slot else 0
        return min(MAX_EXIT_LINGER_S, queued * max(0.0, self.elapsed_s()) / 2)

    @cached_property
    def plan(self) -> Plan:
        """Staging is the first to ask for it, so a job whose ad cannot be worked out fails there."""
        return self.worker.machine.plan(self.order)

    @cached_property
    def memory_limit_mb(self) -> int:
        is_limited = self._is_limited("RequestMemory", "RetryRequestMemory" in self.order.job)
        return math.ceil(self.match.memory_mb / MEMORY_STEP_MB) * MEMORY_STEP_MB if is_limited else 0

    @cached_property
    def disk_limit_kb(self) -> int:
        return (
            self.match.disk_kb if self._is_limited("RequestDisk", "RetryRequestDisk" in self.order.job) else 0
        )

    def _is_limited(self, request: str, regardless: bool = False) -> bool:
        settings = self.worker.settings
        is_stated = request not in str(self.order.job.get("DefaultRequests"))
        return (
            settings.limits != "off"
            and self.match.slot > 0
            and (is_stated or regardless or settings.limit_defaults)
        )

    @property
    def cgroup_parent(self) -> str | None:
        """None if it is to have no cgroup."""
        parent = self.record.taken_up.cgroup_parent
        return parent if parent and self.memory_limit_mb else None

    @property
    def in_use(self) -> dict[str, float]:
        return self.meter.in_use | (self.activity.told if self.activity else {})

    @property
    def stopping(self) -> Stopping | None:
        return self.record.stopping

    @property
    def is_executing(self) -> bool:
        return self.phase == "executing"

    @property
    def attempt(self) -> int:
        """Which start of its process is under way or next. Each checkpoint exit leads to another."""
        checkpoints = self.record.count(ev.CheckpointSaved, ev.CheckpointFailed)
        return 1 if checkpoints and self.plan.saves_process else checkpoints + 1

    @property
    def earlier_exit_status(self) -> int | None:
        """Of a program that has exited already, and whose outputs could not be uploaded."""
        saved = self.record.last(ev.CheckpointSaved)
        checkpoint = saved.checkpoint if saved else self.match.checkpoint
        return checkpoint.exit_status if checkpoint else None

    @property
    def keeps_its_slot(self) -> bool:
        """Large outputs take the slot's disk until they have landed."""
        return not self.has_left_its_slot and (not self.record.has_ended or self.record.has_outbox)

    def elapsed_s(self, moment: float | None = None) -> float:
        return round((moment or self.worker.now.monotonic) - self.record.taken_up.monotonic_s, 6)

    def times(self) -> Times:
        return self.record.times(self.elapsed_s())
