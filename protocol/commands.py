"""What clients ask of the scheduler, of access and of the supervisor, and the answers."""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.calls import MachineRequest, Request
from roost.protocol.selection import JobRange, Selection

Stored = str | int | bool | float | dict[str, str]
Action = Literal["hold", "release", "remove", "vacate", "suspend", "continue"]

MAX_JOBS_PER_SUBMISSION = 2_000_000
MAX_SMALL_JOBS = 1000
MAX_PART_BYTES = 400 * 1024
MAX_JOB_BYTES = 4 * 1024 * 1024
MAX_REASON_CHARS = 2000
# A scheduler-universe job with this executable is a workflow's manager.
MANAGER_COMMAND = "condor_dagman"


@dataclass(frozen=True)
class Reserve(Request):
    """Begin a submission. The answer is `Reserved`."""

    subject = "roost.scheduler.reserve"
    submit_host: str
    after: tuple[JobRange, ...] = ()
    for_node: tuple[int, int, int] | None = None
    """The workflow, node and step. Only a service may say this."""


@dataclass(frozen=True)
class Reserved:
    cluster: int | None
    """None if that step of the workflow has been submitted already."""


@dataclass(frozen=True)
class Describe(Request):
    """Add consecutive jobs to a submission. Parts are numbered from 0 and sent in order."""

    subject = "roost.scheduler.describe"
    cluster: int
    part: int
    count: int
    shared: dict[str, Stored]
    columns: dict[str, list[Stored | None]]
    held: bool = False
    environment: int | None = None
    params: dict[str, list[str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Extend(Request):
    """Continue a long shared string of the jobs last described. Counts as a part."""

    subject = "roost.scheduler.extend"
    cluster: int
    part: int
    name: str
    text: str


@dataclass(frozen=True)
class StoreEnvironment(Request):
    """Keep inherited variables, a JSON object, out of the log. `Describe` names them by their number."""

    subject = "roost.scheduler.environment"
    cluster: int
    number: int
    variables: str


@dataclass(frozen=True)
class Submit(Request):
    """Put all the described jobs in the queue at once. The answer has a list of `warnings`."""

    subject = "roost.scheduler.submit"
    cluster: int
    count: int
    max_materialize: int | None = None
    max_idle: int | None = None


@dataclass(frozen=True)
class SmallSubmission:
    """A submission of one part. The scheduler fills in the cluster's number."""

    reserve: Reserve
    describe: Describe
    submit: Submit


@dataclass(frozen=True)
class BulkSubmit(Request):
    """Queue small submissions in one call, all or none. Only a service may send several.

    The answer has their `clusters`, as in `Reserved`, and a list of `warnings`.
    """

    subject = "roost.scheduler.whole"
    submissions: list[SmallSubmission]


@dataclass(frozen=True)
class AddJobs(Request):
    """Queue more jobs, all or none, in a cluster that ends before `first_proc`. It answers as `Submit`."""

    subject = "roost.scheduler.add"
    cluster: int
    first_proc: int
    parts: list[Describe]


@dataclass(frozen=True)
class Abandon(Request):
    """Give a submission up."""

    subject = "roost.scheduler.abandon"
    cluster: int
    reason: str


@dataclass(frozen=True)
class Act(Request):
    """Change the status of queued jobs. The answer is `ActionResult`."""

    subject = "roost.scheduler.act"
    action: Action
    selection: Selection
    reason: str | None = None
    subcode: int = 0
    force: bool = False
    checkpoint_first: bool = False


@dataclass(frozen=True)
class Signal(Request):
    """Send running jobs a signal. The answer is `ActionResult`."""

    subject = "roost.scheduler.signal"
    selection: Selection
    signal: int


@dataclass(frozen=True)
class Edit(Request):
    """Set attributes of queued jobs. The answer is `ActionResult`."""

    subject = "roost.scheduler.edit"
    selection: Selection
    attributes: dict[str, Stored]


@dataclass(frozen=True)
class ActionResult:
    """What a command did to the jobs it named."""

    changed: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    """Jobs that it does not apply to, counted by their status."""
    denied: int = 0
    """Jobs of other users."""
    missing: list[str] = field(default_factory=list)
    """Ids that name no job in the queue."""
    of_apps: int = 0
    """How many of the changed jobs are instances of apps."""


@dataclass(frozen=True)
class Wait(Request):
    """Answer with `Progress` when the jobs have ended, or after `patience_s`."""

    subject = "roost.scheduler.wait"
    selection: Selection
    patience_s: float
    through_holds: bool = False


@dataclass(frozen=True)
class Progress:
    """The awaited jobs that have not ended."""

    idle: int
    running: int
    held: int
    settled: bool
    """Whether the wait is over: none is left, or only held jobs that nothing will release."""

    @property
    def remaining(self) -> int:
        return self.idle + self.running + self.held


@dataclass(frozen=True)
class SyncUserLogs(Request):
    """Answer once the user logs hold every event that is in the log now, or cannot.

    The answer has a list of `warnings`, about the logs of the `jobs`.
    """

    subject = "roost.access.sync"
    through: int | None = None
    """The last commit that matters, from an answer's `sequence`."""
    submitted: int | None = None
    """The cluster that has just been submitted."""
    jobs: tuple[JobRange, ...] | None = None
    """Those that were changed or waited for; empty for all. A query gives None, and causes no mark."""


@dataclass(frozen=True)
class ListServices(Request):
    """The answer is a list of `ServiceInfo`."""

    subject = "roost.supervisor.services"


@dataclass(frozen=True)
class ServiceInfo:
    name: str
    pid: int | None
    heartbeat_age_s: float | None
    restarts: int
    head: int = 1
    """Which of the pool's heads it runs on."""
    standby: bool = False


@dataclass(frozen=True)
class Tail(MachineRequest):
    """Read a running job's output. The answer is the offset of its end, a newline, and the bytes."""

    subject = "roost.worker.tail"
    cluster: int
    proc: int
    file: str
    offset: int | None
    max_bytes: int
