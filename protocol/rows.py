"""The rows with which the projections answer.

A field that is a `column` is the SQL column of that name, and this is the one place that describes it. In the
views of a user log, any field that it does not record is None.
"""

from datetime import datetime
from typing import Any, Literal

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.commands import Stored

# As in the lifecycle, which a one-shot command does not load.
JobStatus = Literal["idle", "running", "suspended", "held", "completed", "removed"]
NodeStatus = Literal["waiting", "ready", "pre", "queued", "post", "done", "failed", "futile", "stopped"]
WorkflowStatus = Literal[
    "loading", "running", "paused", "held", "stopping", "succeeded", "failed", "aborted", "removed"
]


def column(meaning: str, *, hashed: bool = True) -> Any:
    return field(metadata={"meaning": meaning}, hash=hashed)


@dataclass(frozen=True)
class Job:
    """A row of `jobs`, less its `ad`."""

    cluster: int = column("The number of its submission.")
    proc: int = column("Its number in the cluster, from 0.")
    owner: str = column("Who submitted it.")
    status: JobStatus = column("idle, running, suspended, held, completed or removed.")
    exit_code: int | None = column(
        "The code of its last accepted exit; NULL if there was none or a signal ended it."
    )
    exit_signal: int | None = column("The signal that ended its last accepted exit.")
    succeeded: bool | None = column(
        "Whether it completed with its success exit code, by default 0; NULL unless it is completed."
    )
    in_queue: bool = column("True in the queue, false in the history.")
    command: str | None = column("The executable.")
    arguments: str | None = column("Its arguments, as its ad quotes them.")
    batch_name: str | None = column("The name of its batch.")
    priority: int = column("Its priority among its owner's jobs.")
    request_cpus: int | None = column("Cpus requested; NULL unless that is a plain number.")
    request_memory_mb: int | None = column("Memory requested; NULL unless that is a plain number.")
    request_disk_kb: int | None = column("Disk requested; NULL unless that is a plain number.")
    request_gpus: float | None = column("GPUs requested; NULL unless that is a plain number.")
    submit_host: str = column("Where it was submitted.")
    submitted_at: datetime = column("When it entered the queue.")
    status_since: datetime = column("When it got its status.")
    last_status: str | None = column("The status before that.")
    completed_at: datetime | None = column("When it completed.")
    left_at: datetime | None = column("When it left the queue.")
    runs: int = column("How often it was matched.")
    starts: int = column("How many of its runs reached user code.")
    exits: int = column("How many of its exits were accepted.")
    holds: int = column("How often it was held.")
    checkpoints: int = column("How many of its checkpoints were accepted.")
    machine: str | None = column("The machine of its last run.")
    slot: int | None = column("The slot of its last run.")
    matched_at: datetime | None = column("When its last run was matched.")
    started_at: datetime | None = column("When its last run reached user code.")
    first_matched_at: datetime | None = column("When its first run was matched.")
    hold_code: int | None = column("HTCondor's code for its last hold.")
    hold_subcode: int | None = column("The subcode of its last hold.")
    hold_reason: str | None = column("Why it was last held.")
    release_reason: str | None = column("Why it was last released.")
    remove_reason: str | None = column("Why it was removed.")
    run_time_s: float = column("From match to close, summed over its closed runs.")
    suspended_s: float = column("The length of its suspensions that are over.")
    user_cpu_s: float = column("User CPU time of all its runs.")
    system_cpu_s: float = column("System CPU time of all its runs.")
    peak_memory_kb: int = column("The most memory that any run used.")
    peak_disk_kb: int = column("The most disk that any run used.")
    workflow: int | None = column("The workflow that submitted it.")
    node: str | None = column("The name of its node there.")
    account: str | None = column("The account that its last run was charged to.")
    gpus: list[str] | None = column("The ids of its last run's GPUs; NULL if it had none.", hashed=False)
    params: dict[str, str] | None = column(
        "Its queue variables and its node's VARS, as text; NULL if it has none, or is another user's.",
        hashed=False,
    )
    rerun_of: str | None = column("If roost rerun made it, the id of its first attempt.")
    pool: str | None = column("The other pool, or the Slurm cluster, of its last run; NULL if that was here.")

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"


@dataclass(frozen=True)
class Run:
    """A row of `runs`."""

    cluster: int = column("The job's cluster.")
    proc: int = column("The job's number in its cluster.")
    run: int = column("The run's number for that job, from 1.")
    owner: str = column("The job's owner.")
    machine: str = column("Where it ran.")
    slot: int = column("Its slot on the machine; 0 if it takes none.")
    outcome: str | None = column(
        "completed, evicted, lost, retried, held, removed or declined; NULL while it is live."
    )
    reason: str | None = column("More about the outcome.")
    phase: str | None = column("What a live run is doing: one of the phases in the table phases.")
    started: bool = column("Whether it reached user code.")
    resumed: bool = column("Whether it was given a checkpoint to resume from.")
    wall_s: float = column("The sum of the next nine columns.")
    dispatch_s: float = column("From the match until the worker accepted the run.")
    transfer_in_s: float = column("From its acceptance until the executable and inputs were in place.")
    restart_s: float = column(
        "From when the inputs were in place, and from the end of each checkpoint, until work began."
    )
    goodput_s: float = column("Work kept by an accepted checkpoint or by the job's completion.")
    badput_s: float = column("Work that was lost.")
    checkpoint_s: float = column("From the start of each checkpoint until it was saved or had failed.")
    transfer_out_s: float = column("From the exit until the outputs had landed.")
    suspended_s: float = column("Time for which its processes were frozen.")
    at_risk_s: float = column("A live run's work since its last accepted checkpoint.")
    badput_cause: str | None = column(
        "checkpoint failed, doubted, or else the outcome; NULL if no work was lost."
    )
    matched_at: datetime = column("When the scheduler matched it to its machine.")
    accepted_at: datetime | None = column("When the log recorded that the worker had accepted it.")
    staged_at: datetime | None = column("When the log recorded that its inputs were in place.")
    started_at: datetime | None = column("When the log recorded the start of the job's process.")
    closed_at: datetime | None = column("When the scheduler closed it.")
    checkpoints: int = column("How many of its checkpoints were accepted.")
    failed_checkpoints: int = column("How many could not be saved.")
    exit_code: int | None = column(
        "Its exit code, if it exited. A rank that was stopped as its parallel job ended may have that job's."
    )
    exit_signal: int | None = column("The signal that ended it, if it died of one of its own accord.")
    cpus: int = column("The cpus that it was matched with.")
    memory_mb: int = column("The memory that it was matched with.")
    disk_kb: int = column("The disk that it was matched with.")
    user_cpu_s: float = column("User CPU time; for a live run, as last reported.")
    system_cpu_s: float = column("System CPU time.")
    peak_memory_kb: int = column("The most memory that it used.")
    peak_disk_kb: int = column("The most disk that it used.")
    workflow: int | None = column("The workflow that submitted its job.")
    node: str | None = column("The name of the job's node there.")
    account: str = column("Whom its usage is charged to: the owner, GROUP.USER or nice-user.OWNER.")
    gpus: list[str] | None = column("The ids of its GPUs; NULL if it has none.")
    ports: list[int] | None = column("Its host ports; NULL if it has none.")
    eviction_reason: str | None = column(
        "Why it was asked to stop, as for which job it was preempted and on what ground."
    )
    doubt: str | None = column(
        "How it failed, if that may have been its machine's fault. That costs the job no retry, unless it "
        "fails alike elsewhere."
    )
    leftovers_killed: int = column("How many processes outlived its main one and were killed.")
    failed: bool | None = column(
        "Whether it exited without success, or the pool or its job's policy held or removed it or killed it "
        "at a limit; NULL while it is live."
    )
    held_gpus: float = column("How many GPUs it was matched with, or its share of one.")
    gpu_s: float = column("The GPU time that it held: held_gpus times wall_s.")
    gpu_busy_s: float | None = column("The GPU time in which it kept one busy; NULL if not measured.")
    peak_gpu_memory_kb: int | None = column("The most GPU memory that it used; NULL if not measured.")
    pool: str | None = column("The other pool, or the Slurm cluster, that it went to; NULL if it is here.")
    far_job: str | None = column("The id that it last had there.")
    holds_room: bool = column("Whether it has been given its room; false while an early match waits in line.")


@dataclass(frozen=True)
class Machine:
    """A row of `machines`."""

    machine: str = column("Its name.")
    present: bool = column("Whether its worker is heard from.")
    since: datetime = column("When it last joined or went absent.")
    absent_reason: str | None = column("Why it is absent.")
    live_runs: int = column("How many of its runs are not closed.")
    cpus: int = column("All the cpus that it offers.")
    memory_mb: int = column("All the memory that it offers.")
    disk_kb: int = column("All the disk that it offers.")
    held_cpus: int = column("Cpus that its live runs hold. Those that a suspended run has lent count once.")
    held_memory_mb: int = column("Memory that its live runs hold.")
    held_disk_kb: int = column("Disk that its live runs hold.")
    free_cpus: int = column("Cpus that no run holds.")
    free_memory_mb: int = column("Memory that no run holds.")
    free_disk_kb: int = column("Disk that no run holds.")
    attributes: dict[str, Stored] = column("Its ad; an expression is an object with the key expr.")
    gpus: int = column("How many GPUs it offers.")
    held_gpus: float = column("GPUs that its live runs hold, shares included.")
    free_gpus: float = column("GPUs that no run holds.")
    drain_reason: str | None = column("Why it is drained; NULL unless it is.")
    quarantines: list[dict[str, Any]] = column(
        "Those in force. One with no owner and no cluster is for everyone."
    )
    trusted: bool = column("Whether the pool is forbidden to quarantine it.")
    pool: str | None = column("For a link, where it leads. Its memory and disk are only what its runs hold.")


@dataclass(frozen=True)
class Workflow:
    """A row of `workflows`."""

    id: int = column("The cluster of its manager job.")
    owner: str = column("Who submitted it.")
    dag_file: str | None = column("The path of its first DAG file; NULL until that has been read.")
    status: WorkflowStatus = column(
        "loading, running, paused, held or stopping, and then succeeded, failed, aborted or removed."
    )
    exit_code: int | None = column("Its exit code, once it has ended.")
    reason: str | None = column("Why it ended, is stopping or is held.")
    started_at: datetime = column("When it began.")
    ended_at: datetime | None = column("When it ended.")
    nodes: int = column("How many nodes it has: the sum of the next nine columns.")
    waiting: int = column("Nodes whose parents are not all done.")
    ready: int = column("Nodes in line to start.")
    pre: int = column("Nodes at their PRE script.")
    queued: int = column("Nodes whose jobs are in the queue, or being submitted.")
    post: int = column("Nodes at their POST script.")
    done: int = column("Nodes that succeeded, were skipped or began as done.")
    failed: int = column("Nodes that failed or were cancelled.")
    futile: int = column("Nodes that cannot run, since an ancestor failed.")
    stopped: int = column("Nodes that the workflow's end cut short.")
    held_jobs: int = column("How many of its nodes' jobs are held.")
    goal: int | None = column("The number of successes at which it stops.")
    continues: int | None = column("The ended workflow of which it reruns a part.")
    parent: int | None = column("The workflow of which it is a sub-DAG.")


@dataclass(frozen=True)
class Node:
    """A row of `nodes`."""

    workflow: int = column("Its workflow's id.")
    number: int = column("Its number in the workflow, from 0.")
    name: str = column("Its name, after those of its splices.")
    kind: Literal["job", "subdag", "final", "service"] = column("job, subdag, final or service.")
    status: NodeStatus = column(
        "waiting, ready, pre, queued, post, done, failed, futile or stopped, as in workflows."
    )
    reason: str | None = column("Why it failed, was skipped, was stopped or is to be retried.")
    retries: int = column("How often it has been retried.")
    max_retries: int = column("How often it may be.")
    category: str | None = column("Its CATEGORY.")
    priority: int = column("Its PRIORITY plus the workflow's.")
    cluster: int | None = column("The last cluster of its jobs; for a sub-DAG, that workflow's id.")
    ready_at: datetime | None = column("When its parents were all done.")
    started_at: datetime | None = column("When its first script or submission began.")
    ended_at: datetime | None = column("When it became done, failed or stopped.")


@dataclass(frozen=True)
class Edges:
    """Each of the children waits for each of the parents. Both are node numbers."""

    parents: list[int]
    children: list[int]


@dataclass(frozen=True)
class PathNode:
    """A node on a critical path, and how it spent the time from when it was ready until it ended."""

    number: int
    name: str
    status: str
    waiting_s: float
    """Behind a throttle or a pause, or idle or held in the queue."""
    running_s: float
    """With a script, a job or its sub-DAG at work."""


@dataclass(frozen=True)
class LoggedEvent:
    """A row of `events`."""

    position: int = column("The event's number in the whole log, from 1. Only pruning leaves gaps.")
    at: datetime = column("When the broker stored it. It never decreases.")
    type: str = column("What happened, such as job_matched.")
    cluster: int | None = column("The cluster that it is about.")
    proc: int | None = column("The job that it is about; NULL if it names several or none.")
    run: int | None = column("The run that it is about.")
    machine: str | None = column("The machine that wrote it, that it is about, or that has its run.")
    writer: str = column("The service that wrote it, such as scheduler, worker.MACHINE or access.HOST.")
    occurred_at: datetime = column("The writer's own clock.")
    valid: bool = column("False for a worker's event that could not be read, whose type is unreadable.")
    data: dict[str, Any] = column("All of the event's fields.")


@dataclass(frozen=True)
class Summary:
    """The selected jobs of one cluster and batch name, counted."""

    cluster: int
    owner: str
    batch_name: str | None
    command: str | None
    """That of the first job."""
    submitted_at: datetime
    first_proc: int
    last_proc: int
    jobs: int
    idle: int
    running: int
    suspended: int
    held: int
    completed: int
    removed: int
    succeeded: int
    failed: int
    """`succeeded` and `failed` add up to `completed`."""
    cluster_size: int
    """All of the cluster's jobs, selected or not, with those that a limit has not yet let into the queue."""
    cluster_submitted: int
    """Those of them that have entered the queue."""


@dataclass(frozen=True)
class Goodput:
    """Where the time of a group of runs went. Fields that do not name the group are None."""

    cluster: int | None
    proc: int | None
    owner: str | None
    machine: str | None
    workflow: int | None
    node: str | None
    runs: int
    live_runs: int
    never_started: int
    """Closed runs that never reached user code."""
    wall_s: float
    dispatch_s: float
    transfer_in_s: float
    restart_s: float
    goodput_s: float
    badput_s: float
    checkpoint_s: float
    transfer_out_s: float
    suspended_s: float
    at_risk_s: float
    badput_by_cause: dict[str, float]
    failed_runs: int
    failed_s: float
    """The `wall_s` of the runs that ended in failure."""
    failed_goodput_s: float
    """Their part of `goodput_s`."""


@dataclass(frozen=True)
class Step:
    """A place in a replay: `count` of its `total` events have happened, and `event` is the last of them."""

    count: int
    total: int
    event: LoggedEvent | None

    @property
    def position(self) -> int:
        return self.event.position if self.event else 0


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str = ""


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: list[Column]


@dataclass(frozen=True)
class RebuildProgress:
    commits: int
    total_commits: int
    events: int
