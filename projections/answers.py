"""The answer to each request that one snapshot can give, as lines of JSON."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from roost.events.errors import RoostError
from roost.projections import ads, apps, choosing, failures, pruned, usage, workflows
from roost.projections.snapshot import JobSegment, Needs, Snapshot
from roost.projections.statements import identifier, literal, statement
from roost.projections.tables import TABLES
from roost.protocol import calls, queries
from roost.protocol.apps import ListAppRows
from roost.protocol.clouds import Cloud, ListCloudRows, Vm
from roost.protocol.diagnosis import AlikeFailures, GroupFailures
from roost.protocol.queries import EventFilter, Scope
from roost.protocol.rows import (
    Column,
    Edges,
    Goodput,
    Job,
    LoggedEvent,
    Machine,
    Node,
    Run,
    Summary,
    Table,
    Workflow,
)
from roost.protocol.selection import MAX_NUMBER, JobRange, Selection
from roost.protocol.usage import SumUsage, Usage

_EVENTS_AT_ONCE = 10_000
_ROWS_AT_ONCE = 256
_MOST_ROWS = 2**62

_ORDERS = {
    "id": "cluster, proc",
    "newest": "left_position DESC NULLS FIRST, cluster DESC, proc DESC",
    "oldest": "left_position NULLS LAST, cluster, proc",
}
_WEIGHTS = {"time": None, "cpus": "cpus", "gpus": "held_gpus"}
_GROUP_KEYS = {
    "job": ("cluster", "proc", "owner"),
    "cluster": ("cluster", "owner"),
    "owner": ("owner",),
    "machine": ("machine",),
    "workflow": ("workflow",),
    "node": ("workflow", "node"),
    "pool": (),
}


# Each query, and the tables that must be folded for it.
NEEDS: dict[type[calls.Request], Needs] = {
    **dict.fromkeys((queries.ListJobs, queries.ListAds, queries.Summarize), Needs.JOBS),
    **dict.fromkeys((queries.ListWorkflows, queries.FindHoldUp), Needs.WORKFLOWS | Needs.JOBS),
    **dict.fromkeys((queries.ListNodes, queries.ListEdges), Needs.WORKFLOWS | Needs.JOBS),
    **dict.fromkeys((queries.ListRuns, queries.SumGoodput, queries.FindCriticalPath), Needs.ALL),
    **dict.fromkeys((queries.ListMachines, ListAppRows, ListCloudRows), Needs.ALL),
    **dict.fromkeys((queries.RunSql, queries.QueryResults, queries.ListTables), Needs.ALL),
    **dict.fromkeys((queries.ListEvents, queries.Seek, queries.AwaitEvents), Needs.WORKFLOWS),
    SumUsage: Needs.RUNS,
    queries.Locate: Needs.NOTHING,
    GroupFailures: Needs.WORKFLOWS | Needs.JOBS,
}


def needs(request: calls.Request) -> Needs:
    if isinstance(request, queries.ListJobs | queries.Summarize) and request.with_nodes:
        return Needs.WORKFLOWS | Needs.JOBS
    return NEEDS.get(type(request), Needs.ALL)


def answer(snapshot: Snapshot, request: calls.Request) -> Iterator[bytes]:
    match request:
        case queries.ListJobs():
            yield from _rows(snapshot, Job, _jobs(snapshot, request))
        case queries.ListAds():
            found = ads.job_ads(snapshot, _jobs(snapshot, request), request.attributes)
            yield from ads.lines(found, request.attributes)
        case queries.Summarize():
            yield from _summary(snapshot, request)
        case queries.ListRuns():
            runs = _runs(snapshot, request, request.live)
            yield from _rows(snapshot, Run, f"{runs} ORDER BY cluster, proc, run {_limit(request.limit)}")
        case queries.SumGoodput():
            yield from _goodput(snapshot, request)
        case SumUsage():
            yield from _rows(snapshot, Usage, usage.report(request))
        case GroupFailures():
            yield from _rows(snapshot, AlikeFailures, failures.groups(snapshot, request))
        case queries.ListMachines():
            yield from _rows(snapshot, Machine, "FROM machines ORDER BY machine")
        case queries.ListWorkflows():
            yield from _rows(snapshot, Workflow, workflows.workflows(snapshot, request))
        case queries.ListNodes():
            yield from _rows(snapshot, Node, f"{workflows.nodes(request)} {_limit(request.limit)}")
        case queries.ListEdges():
            yield from _rows(snapshot, Edges, workflows.edges(request.workflow))
        case ListAppRows():
            yield from _rows(snapshot, *apps.listing(request))
        case ListCloudRows(table="clouds"):
            wanted = "true" if request.with_ended else "configured OR vms > 0"
            yield from _rows(snapshot, Cloud, f"FROM main.clouds WHERE {wanted} ORDER BY priority, cloud")
        case ListCloudRows():
            wanted = "true" if request.with_ended else "state <> 'ended'"
            yield from _rows(snapshot, Vm, f"FROM main.vms WHERE {wanted} ORDER BY requested_at, id")
        case queries.FindCriticalPath():
            yield from (
                calls.encode(node) + b"\n" for node in workflows.critical_path(snapshot, request.workflow)
            )
        case queries.FindHoldUp():
            yield from (b"%d\n" % cluster for cluster in workflows.hold_up(snapshot, request.selection))
        case queries.ListTables():
            yield from _tables(snapshot)
        case queries.Locate():
            yield b"%d\n" % snapshot.locate(request.moment)
        case queries.ListEvents():
            yield from _list_events(snapshot, request)
        case queries.AwaitEvents():
            yield _next_events(snapshot, request)
        case queries.Seek():
            yield _seek(snapshot, request)
        case _:
            raise RoostError(f"the projections do not answer {request.subject}")


def _rows(snapshot: Snapshot, kind: Any, query: str) -> Iterator[bytes]:
    rows = snapshot.run(f"SELECT {_as_json(kind)} || chr(10) FROM ({query})")
    while batch := rows.fetchmany(_ROWS_AT_ONCE):
        yield "".join([line for (line,) in batch]).encode()


def _as_json(kind: Any) -> str:
    return f"to_json(struct_pack({', '.join(identifier(field.name) for field in fields(kind))}))"


def _limit(limit: int | None) -> str:
    if limit is not None and limit < 0:
        raise RoostError(f"a limit cannot be negative, and {limit} is")
    return "" if limit is None or limit >= _MOST_ROWS else f"LIMIT {limit}"


def _jobs_in(snapshot: Snapshot, scope: Scope, segments: Sequence[JobSegment] | None = None) -> str:
    """The scope's jobs. Of the sealed ones, those in `segments` are enough."""
    if scope == "queue":
        return "(FROM live.jobs WHERE in_queue)"
    # A job that has left the queue is folded, and the view of the others takes longest to plan.
    table = "folded_jobs" if scope == "history" else "jobs"
    jobs, live = f"store.{table}", f"live.{table}"
    if segments is not None and snapshot.sealed_jobs:
        jobs = f"(FROM {live} UNION ALL {snapshot.jobs_in(segments[::-1])})" if segments else live
    return f"(FROM {jobs} WHERE NOT in_queue)" if scope == "history" else jobs


def _segments_with(snapshot: Snapshot, ranges: Sequence[JobRange]) -> Sequence[JobSegment] | None:
    if not ranges:
        return None
    first, last = min(span.first_cluster for span in ranges), max(span.last_cluster for span in ranges)
    return [each for each in snapshot.sealed_jobs if each.first <= last and first <= each.last]


def _latest_segments(snapshot: Snapshot, jobs: int) -> Sequence[JobSegment]:
    segments, first = snapshot.sealed_jobs, len(snapshot.sealed_jobs)
    while first and jobs > 0:
        first -= 1
        jobs -= segments[first].jobs
    return segments[first:]


def _jobs(snapshot: Snapshot, request: queries.ListJobs | queries.ListAds) -> str:
    with_nodes = isinstance(request, queries.ListJobs) and request.with_nodes
    order, limit = _ORDERS[request.order], _limit(request.limit)
    segments = None if with_nodes else _segments_with(snapshot, request.selection.ranges)
    if isinstance(request, queries.ListJobs) and (request.failed or request.since is not None):
        jobs = failures.narrowed(snapshot, request, _jobs_in(snapshot, request.scope, segments))
    elif request.order == "newest" and request.limit is not None and request.selection == Selection():
        jobs = _jobs_in(snapshot, request.scope, _latest_segments(snapshot, request.limit))
    else:
        jobs = _jobs_in(snapshot, request.scope, segments)
    chosen = choosing.condition(
        snapshot, request.selection, jobs, order, request.limit if limit else None, with_nodes=with_nodes
    )
    return f"FROM {jobs} WHERE {chosen} ORDER BY {order} {limit}"


def _summary(snapshot: Snapshot, request: queries.Summarize) -> Iterator[bytes]:
    segments = None if request.with_nodes else _segments_with(snapshot, request.selection.ranges)
    jobs = _jobs_in(snapshot, request.scope, segments)
    chosen = choosing.condition(snapshot, request.selection, jobs, with_nodes=request.with_nodes)
    schema = "live" if request.scope == "queue" else "store"
    return _rows(snapshot, Summary, statement("summary", jobs=jobs, chosen=chosen, schema=schema))


def _runs(snapshot: Snapshot, request: queries.ListRuns | queries.SumGoodput, live: bool = False) -> str:
    chosen = choosing.condition(
        snapshot,
        request.selection,
        _jobs_in(snapshot, "queue" if live else "all"),
        with_nodes=True,
        of_runs=True,
    )
    if request.machine is not None:
        chosen += f" AND machine = {literal(request.machine)}"
    if request.since is not None:
        chosen += f" AND (closed_at IS NULL OR closed_at > {snapshot.time_of(request.since)})"
    runs = "live.runs WHERE outcome IS NULL AND" if live else "store.runs WHERE"
    return f"WITH folded AS (FROM {runs} {chosen}) FROM ({statement('timed_runs')})"


def _goodput(snapshot: Snapshot, request: queries.SumGoodput) -> Iterator[bytes]:
    keys = ", ".join(
        key if key in _GROUP_KEYS[request.by] else f"NULL AS {key}"
        for key in ("cluster", "proc", "owner", "machine", "workflow", "node")
    )
    grouped = f"{request.by} IS NOT NULL" if request.by in ("workflow", "node") else "true"
    runs = f"FROM ({_runs(snapshot, request)}) WHERE {grouped}"
    if weight := _WEIGHTS[request.weight]:
        times = f"COLUMNS('_s$') * {weight} AS '\\0'"
        others = "COLUMNS(lambda name: NOT ends_with(name, '_s'))"
        runs = f"SELECT {others}, {times} FROM ({runs}) WHERE {weight} > 0"
    query = f"WITH chosen AS ({runs}) FROM ({statement('goodput', keys=keys)})"
    lines = b""
    for lines in _rows(snapshot, Goodput, query):
        yield lines
    if not lines and request.by == "pool":
        zeros: dict[object, object] = {int: 0, float: 0.0, dict[str, float]: {}}
        yield calls.encode({field.name: zeros.get(field.type) for field in fields(Goodput)}) + b"\n"


def _tables(snapshot: Snapshot) -> Iterator[bytes]:
    for table, (description, _, meanings) in TABLES.items():
        found = snapshot.connection.execute(f"DESCRIBE main.{table}").fetchall()
        columns = [Column(name, kind, meanings[name]) for name, kind, *_ in found]
        yield calls.encode(Table(table, description, columns)) + b"\n"


def _positions(snapshot: Snapshot, wanted: EventFilter, after: int, until: int) -> str:
    """Selects the positions of the events that pass a filter."""
    _check_types(wanted.types)
    conditions = [f"position > {after} AND position <= {until}"]
    if wanted.types:
        conditions.append(f"type IN ({', '.join(map(literal, wanted.types))})")
    if wanted.machine is not None:
        conditions.append(f"machine = {literal(wanted.machine)}")
    passes = " AND ".join(conditions)
    if not wanted.ranges:
        return f"SELECT position FROM store.events WHERE {passes}"
    of_jobs = (
        f"SELECT DISTINCT position FROM job_events WHERE {passes} AND {choosing.in_ranges(wanted.ranges)}"
    )
    if clusters := [span for span in wanted.ranges if span.whole_clusters]:
        # A cluster's story begins before it has jobs.
        events = f"SELECT * REPLACE ({MAX_NUMBER} AS proc) FROM store.events"
        of_clusters = f"SELECT position FROM ({events}) WHERE {passes} AND {choosing.in_ranges(clusters)}"
        if choosing.has_nodes(snapshot, clusters):
            of_clusters += f" OR {passes} AND cluster IN ({choosing.node_clusters(clusters)})"
        return f"{of_jobs} UNION {of_clusters}"
    return of_jobs


def _check_types(types: tuple[str, ...]) -> None:
    if not types:
        return
    # Imported late: the process that runs SQL starts faster without pydantic.
    from roost.events.models import EVENT_TYPES

    known = [*EVENT_TYPES, "unreadable"]
    for name in types:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise RoostError(
                f"no event has the type {name!r}" + (f"; did you mean {close[0]}?" if close else "")
            )


def _events(snapshot: Snapshot, positions: str) -> Iterator[bytes]:
    """Reads a few at a time, so that a long log is neither sorted whole nor held in memory."""
    snapshot.connection.execute(f"CREATE TEMP TABLE wanted AS {positions}")
    after = 0
    while True:
        some = (
            f"SELECT position FROM wanted WHERE position > {after} ORDER BY position LIMIT {_EVENTS_AT_ONCE}"
        )
        first, last = snapshot.value(f"SELECT (min(position), max(position)) FROM ({some})")
        if first is None:
            return
        events = f"FROM store.events WHERE position BETWEEN {first} AND {last} AND position IN ({some})"
        yield from _rows(snapshot, LoggedEvent, f"{events} ORDER BY position")
        after = last


def _list_events(snapshot: Snapshot, request: queries.ListEvents) -> Iterator[bytes]:
    positions = _positions(
        snapshot, request.filter, snapshot.locate(request.after), snapshot.locate(request.until)
    )
    if request.last is not None:
        positions = f"FROM ({positions}) ORDER BY position DESC {_limit(request.last)}"
    return _events(snapshot, f"FROM ({positions}) ORDER BY position {_limit(request.limit)}")


def _next_events(snapshot: Snapshot, request: queries.AwaitEvents) -> bytes:
    through = min(snapshot.position, snapshot.locate(request.after) + _EVENTS_AT_ONCE)
    positions = _positions(snapshot, request.filter, request.after, through)
    found = snapshot.connection.execute(
        f"SELECT position, {_as_json(LoggedEvent)} FROM store.events"
        f" WHERE position > {request.after} AND position IN ({positions}) ORDER BY position"
    )
    lines, size = [], 0
    while row := found.fetchone():
        lines.append(row[1].encode() + b"\n")
        size += len(lines[-1])
        if size > calls.PAGE_BYTES:
            through = row[0]
            break
    return b"%d\n%s" % (through, b"".join(lines))


def _seek(snapshot: Snapshot, request: queries.Seek) -> bytes:
    before, total = snapshot.locate(request.start), snapshot.position
    if request.ranges:
        positions = _positions(snapshot, EventFilter(request.ranges), 0, snapshot.position)
        snapshot.connection.execute(f"CREATE TEMP TABLE story AS {positions}")
        before, total = snapshot.value(
            f"SELECT (count(*) FILTER (position <= {before}), count(*)) FROM story"
        )
    first = 0 if request.ranges else pruned.first_position(snapshot)
    position = count = max(first, min(before + request.steps, total))
    if request.ranges and count:
        position = snapshot.value(f"FROM story ORDER BY position LIMIT 1 OFFSET {count - 1}")
    event = snapshot.value(f"SELECT {_as_json(LoggedEvent)} FROM store.events WHERE position = {position}")
    return f'{{"count":{count},"total":{total},"event":{event or "null"}}}\n'.encode()
