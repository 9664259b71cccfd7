"""The rows with which the projections answer.

The fields of `Job`, `Run`, `Machine`, `Workflow`, `Node` and `LoggedEvent` are the columns of their SQL
tables, which docs/sql.md describes one by one. In the views of a user log, any field that it does not record
is None.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from roost.protocol.commands import Stored

NodeStatus = Literal["waiting", "ready", "pre", "queued", "post", "done", "failed", "futile", "stopped"]


@dataclass(frozen=True)
class Job:
    """A row of `jobs`, less its `ad`."""

    cluster: int
    proc: int
    owner: str
    status: Literal["idle", "running", "suspended", "held", "completed", "removed"]
    exit_code: int | None
    exit_signal: int | None
    succeeded: bool | None
    """None unless the job completed."""
    in_queue: bool
    command: str | None
    arguments: str | None
    batch_name: str | None
    priority: int
    request_cpus: int | None
    request_memory_mb: int | None
    request_disk_kb: int | None
    request_gpus: int | None
    submit_host: str
    submitted_at: datetime
    status_since: datetime
    last_status: str | None
    completed_at: datetime | None
    left_at: datetime | None
    runs: int
    starts: int
    exits: int
    holds: int
    checkpoints: int
    machine: str | None
    slot: int | None
    matched_at: datetime | None
    started_at: datetime | None
    first_matched_at: datetime | None
    hold_code: int | None
    hold_subcode: int | None
    hold_reason: str | None
    release_reason: str | None
    remove_reason: str | None
    run_time_s: float
    """Of closed runs only; a live run has lasted since `matched_at`."""
    suspended_s: float
    user_cpu_s: float
    system_cpu_s: float
    peak_memory_kb: int
    peak_disk_kb: int
    workflow: int | None
    node: str | None
    account: str | None
    gpus: list[str] | None

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"


@dataclass(frozen=True)
class Run:
    """A row of `runs`."""

    cluster: int
    proc: int
    run: int
    owner: str
    machine: str
    slot: int
    outcome: str | None
    """None while the run is live."""
    reason: str | None
    phase: str | None
    """What a live run is doing."""
    started: bool
    """Whether it reached user code."""
    resumed: bool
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
    badput_cause: str | None
    matched_at: datetime
    accepted_at: datetime | None
    staged_at: datetime | None
    started_at: datetime | None
    closed_at: datetime | None
    checkpoints: int
    failed_checkpoints: int
    exit_code: int | None
    exit_signal: int | None
    cpus: int
    memory_mb: int
    disk_kb: int
    user_cpu_s: float
    system_cpu_s: float
    peak_memory_kb: int
    peak_disk_kb: int
    workflow: int | None
    node: str | None
    account: str
    gpus: list[str] | None
    ports: list[int] | None
    eviction_reason: str | None
    doubt: str | None
    leftovers_killed: int


@dataclass(frozen=True)
class Machine:
    """A row of `machines`."""

    machine: str
    present: bool
    since: datetime
    absent_reason: str | None
    live_runs: int
    cpus: int
    memory_mb: int
    disk_kb: int
    held_cpus: int
    held_memory_mb: int
    held_disk_kb: int
    free_cpus: int
    free_memory_mb: int
    free_disk_kb: int
    attributes: dict[str, Stored]
    gpus: int
    held_gpus: int
    free_gpus: int
    drain_reason: str | None
    quarantines: list[dict[str, Any]]
    """Each has an `owner` and a `cluster`, which are None if it is for everyone, and a `reason`."""
    trusted: bool


@dataclass(frozen=True)
class Workflow:
    """A row of `workflows`."""

    id: int
    owner: str
    dag_file: str | None
    status: Literal[
        "loading", "running", "paused", "held", "stopping", "succeeded", "failed", "aborted", "removed"
    ]
    exit_code: int | None
    reason: str | None
    started_at: datetime
    ended_at: datetime | None
    nodes: int
    waiting: int
    ready: int
    pre: int
    queued: int
    post: int
    done: int
    failed: int
    futile: int
    stopped: int
    held_jobs: int
    goal: int | None
    continues: int | None
    parent: int | None


@dataclass(frozen=True)
class Node:
    """A row of `nodes`."""

    workflow: int
    number: int
    name: str
    kind: Literal["job", "subdag", "final", "service"]
    status: NodeStatus
    reason: str | None
    retries: int
    max_retries: int
    category: str | None
    priority: int
    cluster: int | None
    ready_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None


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

    position: int
    at: datetime
    type: str
    cluster: int | None
    proc: int | None
    run: int | None
    machine: str | None
    writer: str
    occurred_at: datetime
    valid: bool
    data: dict[str, Any]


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
class SqlResult:
    """Times and dates are Python's; other values are as in JSON."""

    columns: list[Column]
    rows: list[tuple[Any, ...]]


@dataclass(frozen=True)
class RebuildProgress:
    commits: int
    total_commits: int
    events: int
