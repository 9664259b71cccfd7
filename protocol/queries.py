"""What clients ask of the projections.

An answer is lines of JSON, each one of the `rows`, unless its request says otherwise. Pages may end in the
middle of a line.
"""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request
from roost.protocol.selection import JobRange, Selection

# A position, or a time in ISO 8601 with its offset.
Moment = int | str
Scope = Literal["queue", "history", "all"]
Order = Literal["id", "newest", "oldest"]
Grouping = Literal["job", "cluster", "owner", "machine", "workflow", "node", "pool"]
Weight = Literal["time", "cpus", "gpus"]
SqlFormat = Literal["json", "csv", "parquet"]

MAX_QUERY_CHARS = 1_000_000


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
    failed: bool = False
    since: Moment | None = None
    """Only jobs that left the queue after this."""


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
    since: Moment | None = None
    """Only runs that had not ended by then."""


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
    weight: Weight = "time"
    since: Moment | None = None
    """Only runs that had not ended by then."""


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
    limit: int | None = None


@dataclass(frozen=True, kw_only=True)
class QueryResults(RunSql):
    """Its query can also read `results`, and `attempts`, with the latest at each selected job."""

    subject = "roost.projector.results"
    selection: Selection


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
