"""What clients ask of the projections, and the rows that come back.

An answer is lines of JSON, one row each, unless its request says otherwise. Pages may end in the middle of
a line. The fields of `Job`, `Run`, `Machine`, `Workflow`, `Node` and `LoggedEvent` are the columns of
their SQL tables, which docs/sql.md describes one by one. In the views of a user log, any field that it does
not record is None.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from roost.events.calls import Request
from roost.events.commands import Stored
from roost.events.selection import JobRange, Selection

# A position, or a time in ISO 8601 with its offset.
Moment = int | str
Scope = Literal["queue", "history", "all"]
Order = Literal["id", "newest", "oldest"]
Grouping = Literal["job", "cluster", "owner", "machine", "workflow", "node", "pool"]
NodeStatus = Literal["waiting", "ready", "pre", "queued", "post", "done", "failed", "futile", "stopped"]
SqlFormat = Literal["json", "csv", "parquet"]

MAX_QUERY_CHARS = 1_000_000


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


@dataclass(frozen=True, kw_only=True)
class Query(Request):
    """Base of the requests that can be answered as of any moment."""

    at: Moment | None = None


@dataclass(frozen=True)
class ListJobs(Query):
    """The answer is a `Job` a line."""

    subject = "roost.projector.jobs"
    selection: Selection
    scope: Scope
    order: Order
    limit: int | None
    with_nodes: bool = False
    """Whether a workflow's id also names its nodes' jobs, as it always does for runs, goodput and events."""


@dataclass(frozen=True)
class ListAds(Query):
    """A line is `{"job": ATTRIBUTES}`, or `{"shared": ATTRIBUTES}` for the jobs that follow."""

    subject = "roost.projector.ads"
    selection: Selection
    scope: Scope
    order: Order
    limit: int | None
    attributes: tuple[str, ...] | None


@dataclass(frozen=True)
class Summarize(Query):
    """The answer is a `Summary` a line."""

    subject = "roost.projector.summary"
    selection: Selection
    scope: Scope
    with_nodes: bool = False


@dataclass(frozen=True)
class ListRuns(Query):
    """The answer is a `Run` a line."""

    subject = "roost.projector.runs"
    selection: Selection
    machine: str | None
    live: bool
    limit: int | None


@dataclass(frozen=True)
class ListMachines(Query):
    """The answer is a `Machine` a line."""

    subject = "roost.projector.machines"


@dataclass(frozen=True)
class SumGoodput(Query):
    """The answer is a `Goodput` a line."""

    subject = "roost.projector.goodput"
    selection: Selection
    machine: str | None
    by: Grouping


@dataclass(frozen=True)
class ListWorkflows(Query):
    """The answer is a `Workflow` a line."""

    subject = "roost.projector.workflows"
    ranges: tuple[JobRange, ...]
    live: bool
    nested: bool


@dataclass(frozen=True)
class ListNodes(Query):
    """The answer is a `Node` a line."""

    subject = "roost.projector.nodes"
    workflow: int
    names: tuple[str, ...]
    statuses: tuple[str, ...]
    limit: int | None


@dataclass(frozen=True)
class ListEdges(Query):
    """The answer is an `Edges` a line."""

    subject = "roost.projector.edges"
    workflow: int


@dataclass(frozen=True)
class FindCriticalPath(Query):
    """The answer is a `PathNode` a line."""

    subject = "roost.projector.path"
    workflow: int


@dataclass(frozen=True)
class FindHoldUp(Request):
    """The answer is a cluster with held jobs a line, if they are all that these jobs wait for."""

    subject = "roost.projector.holdup"
    selection: Selection


@dataclass(frozen=True)
class RunSql(Query):
    """The answer is a file in that format. With none, it is a list of `Column`, then a list a row."""

    subject = "roost.projector.sql"
    query: str
    format: SqlFormat | None


@dataclass(frozen=True)
class ListTables(Request):
    """The answer is a `Table` a line."""

    subject = "roost.projector.tables"


@dataclass(frozen=True)
class Locate(Request):
    """The answer is the position of a moment, or of the log's last event."""

    subject = "roost.projector.locate"
    moment: Moment | None


@dataclass(frozen=True)
class EventFilter:
    ranges: tuple[JobRange, ...] = ()
    types: tuple[str, ...] = ()
    machine: str | None = None


@dataclass(frozen=True)
class ListEvents(Request):
    """The answer is a `LoggedEvent` a line."""

    subject = "roost.projector.events"
    filter: EventFilter
    after: Moment
    until: Moment | None
    limit: int | None
    last: int | None


@dataclass(frozen=True)
class AwaitEvents(Request):
    """Answer once the log is past `after`: the position looked through, then a `LoggedEvent` a line.

    The answer is one page, so a restart of the projector cannot cut it short.
    """

    subject = "roost.projector.follow"
    filter: EventFilter
    after: int


@dataclass(frozen=True)
class Seek(Request):
    """The answer is the `Step` that lies `steps` of these jobs' events from a moment."""

    subject = "roost.projector.seek"
    ranges: tuple[JobRange, ...]
    start: Moment
    steps: int


@dataclass(frozen=True)
class Rebuild(Request):
    """Make the projections again from the log. The answer is a `RebuildProgress` a line."""

    subject = "roost.projector.rebuild"


@dataclass(frozen=True)
class ExportLog(Request):
    """The answer is an exported log, not compressed."""

    subject = "roost.projector.export"
