"""What clients ask to learn why jobs wait or failed and what runs use, and the answers."""

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.calls import MachineRequest, Request
from roost.protocol.queries import Query
from roost.protocol.selection import JobRange, Selection

TAIL_BYTES = 4096
MAX_RUNS_READ = 500

RunId = tuple[int, int, int]


@dataclass(frozen=True)
class ReadTails(Request):
    """The answer is a `KeptTails` a line, for those of the runs that have any which the caller may read."""

    subject = "roost.projector.tails"
    runs: list[RunId]


@dataclass(frozen=True)
class KeptTails:
    """The ends of the streams of a run that did not succeed."""

    run_id: RunId
    owner: str
    streams: dict[str, tuple[str, int]]
    """For `stdout` and `stderr`, the last bytes as Latin-1, and the size of the whole."""


@dataclass(frozen=True)
class ReadSamples(Request):
    """The answer is a line for each run, with a list of `UsageSample` as last stored."""

    subject = "roost.projector.samples"
    runs: list[RunId]


@dataclass(frozen=True)
class ReadLiveSamples(MachineRequest):
    """The answer is a list of `UsageSample`, up to this moment."""

    subject = "roost.worker.samples"
    run_id: RunId


@dataclass(frozen=True)
class UsageSample:
    """What a run used during one interval. The intervals grow with the run, so that there are few."""

    running_s: float
    """How long the run's program had been running at the end of the interval, less suspensions."""
    length_s: float
    cpus: float
    """On average."""
    memory_mb: float
    """At most."""
    gpus: float | None = None
    """How many of its GPUs were busy, on average. None if it has none, or they cannot be measured."""
    gpu_memory_mb: float | None = None
    """At most, on all its GPUs together."""


@dataclass(frozen=True)
class ListCurrentUse(Request):
    """The answer is a list of `CurrentUse`, for the selected jobs that have it. A constraint is ignored."""

    subject = "roost.scheduler.use"
    selection: Selection


@dataclass(frozen=True)
class CurrentUse:
    """What a live run was using at its machine's last heartbeat."""

    cluster: int
    proc: int
    run: int
    machine: str
    cpus: float
    memory_mb: float
    gpus: float | None
    """How many of its GPUs are busy. None if it has none, or they cannot be measured."""
    gpu_memory_mb: float | None
    stalled_s: float | None
    """For how long it has neither computed nor written, if that is long."""


@dataclass(frozen=True)
class GroupFailures(Query):
    """The answer is an `AlikeFailures` a line, the largest first. A workflow's id names its nodes' jobs."""

    subject = "roost.projector.failures"
    selection: Selection


@dataclass(frozen=True)
class AlikeFailures:
    """Failed jobs of which the log says the same, but for the numbers and paths in their reasons."""

    status: str
    exit_code: int | None
    exit_signal: int | None
    reason: str | None
    """That of the first job."""
    jobs: int
    last_runs: list[RunId]
    """Of the first `MAX_RUNS_READ` jobs. A job that never ran has run 0."""


@dataclass(frozen=True)
class Failure:
    """Jobs that failed alike, but for numbers, paths and quotations. The words are the first job's."""

    status: str
    cause: str
    """How they exited, or why they were held or removed."""
    last_line: str | None
    """Of their stderr, if they exited, and the pool has kept it and the caller may read it."""
    jobs: int
    examples: list[str]
    is_compared: bool
    """False for the rest of a large group, whose stderr was not read."""


@dataclass(frozen=True)
class Why(Request):
    """Explain the first of these jobs that is in the queue. The answer is `Explanation`, or null."""

    subject = "roost.scheduler.why"
    jobs: JobRange


@dataclass(frozen=True)
class FunnelStep:
    """One test in the matcher's order, and how many of the machines that reached it were turned away."""

    test: str
    turned_away: int
    left: int
    lasting: bool
    """Whether those machines can never run the job, as against not now."""
    full: bool = False
    """Whether what it needs is only in use."""

    @property
    def verdict(self) -> str:
        return "can never fit" if self.lasting else "full now" if self.full else "not now"


@dataclass(frozen=True)
class Explanation:
    job: str
    status: str
    reason: str
    machines: dict[str, str] = field(default_factory=dict)
    """For an idle job, why each machine does not run it."""
    can_run: bool | None = None
    """For an idle job, whether any known machine ever could."""
    funnel: list[FunnelStep] = field(default_factory=list)
    holders: list[str] = field(default_factory=list)
    """The jobs that hold what it needs, and what each holds."""
    suggestion: str | None = None
    """The smallest change that would let it run. For a held job, it ends in the commands that release it."""
    stderr: str | None = None
    """The end of it, safe to print, if the job's last run did not succeed and the caller may read it."""
    stderr_from: str | None = None
    """The run of which the pool kept that, or else the file that it was read from."""
    use: CurrentUse | None = None
    samples: list[UsageSample] = field(default_factory=list)
    """Of its last run."""
    failures: list[Failure] = field(default_factory=list)
    """For a cluster or a workflow, its failed jobs by cause."""


def why_stopped(status: str, reason: str | None, hold_code: int | None = None) -> str:
    """An explanation's reason for a held or removed job. A user log may lack the code or the text."""
    said = "It is held" if status == "held" else "It was removed"
    if status == "held" and hold_code is not None:
        said += f" (code {hold_code})"
    return f"{said}: {reason}" if reason else f"{said}."
