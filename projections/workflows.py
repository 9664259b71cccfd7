"""Queries about workflows: their rows, their critical path, and whether held jobs have stalled them."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from roost.projections import choosing
from roost.projections.snapshot import Snapshot
from roost.projections.statements import literal, statement
from roost.protocol import queries
from roost.protocol.rows import PathNode
from roost.protocol.selection import Selection

# A workflow with any of these will go on by itself.
_BUSY_COUNTS = ("DAG_NodesPrerun", "DAG_NodesPostrun", "DAG_NodesHoldrun", "DAG_JobsIdle")


class _Span(NamedTuple):
    """A node that has been ready or has ended. `rank` orders nodes by their ends, those under way last."""

    rank: tuple[int, float]
    number: int
    name: str
    kind: str
    status: str
    begin: float
    end: float


def workflows(snapshot: Snapshot, request: queries.ListWorkflows) -> str:
    """The workflows are chosen first, so that the nodes of no others are counted."""
    chosen = choosing.in_ranges(request.ranges, with_nodes=request.nested)
    found = snapshot.value(f"""
        SELECT list(cluster) FROM (
            SELECT workflow AS cluster, 0 AS proc, bool_or(type = 'workflow_ended') AS has_ended
            FROM store.workflow_events WHERE type IN ('manager_started', 'workflow_ended') GROUP BY workflow
        ) WHERE {chosen} {"AND NOT has_ended" if request.live else ""}
    """)
    return f"{_over(found or [], statement('fold_workflows'))} ORDER BY id"


def nodes(request: queries.ListNodes) -> str:
    conditions = [
        choosing.one_of(column, map(literal, values))
        for column, values in (("status", request.statuses), ("name", request.names))
        if values
    ]
    folded = _over([request.workflow], statement("fold_nodes"))
    return f"{folded} WHERE {' AND '.join(conditions) or 'true'} ORDER BY number"


def edges(workflow: int) -> str:
    return f"{_over([workflow], statement('graph'))} WHERE node IS NULL ORDER BY position, parents, children"


def critical_path(snapshot: Snapshot, workflow: int) -> list[PathNode]:
    """Back from the node that ended last, each time to the parent that ended last."""
    spans = _spans(snapshot, workflow)
    ordinary = [span for span in spans.values() if span.kind != "final"]
    # The nodes that a workflow's end cut short did not decide it.
    last = max((span for span in ordinary if span.status != "stopped"), default=max(ordinary, default=None))
    last_parents = _last_parents(snapshot, workflow, spans)
    path = [span for span in spans.values() if span.kind == "final"]
    while last:
        path.append(last)
        parent = last_parents.get(last.number)
        # A node that was skipped may have ended before its parents.
        last = parent if parent and parent.rank < last.rank else None
    work = defaultdict(list)
    for number, begin, end in snapshot.rows(_over([workflow], statement("node_work"))):
        work[number].append((begin, snapshot.now if end is None else end))
    return [_path_node(span, work[span.number]) for span in reversed(path)]


def hold_up(snapshot: Snapshot, selection: Selection) -> list[int]:
    """The clusters with held jobs, if the selection's workflows wait only for those and nothing else runs."""
    chosen = choosing.condition(snapshot, selection, "live.jobs", with_nodes=True)
    if not selection.ranges:
        # An app's instances are waited for only by name.
        of_apps = """SELECT cluster FROM live.submissions WHERE contains(shared, '"RoostApp":')"""
        chosen += f" AND cluster NOT IN ({of_apps})"
    jobs = f"FROM live.jobs WHERE in_queue AND status NOT IN ('completed', 'removed') AND {chosen}"
    # Only a manager job is running with no run.
    if snapshot.value(f"SELECT bool_or(status <> 'held' AND (status <> 'running' OR runs > 0)) {jobs}"):
        return []
    for workflow, attributes in snapshot.rows(f"SELECT cluster, attributes {jobs} AND status = 'running'"):
        if not _is_stalled(snapshot, workflow, json.loads(attributes)):
            return []
    return [cluster for (cluster,) in snapshot.rows(f"SELECT DISTINCT cluster {jobs} AND status = 'held'")]


def _is_stalled(snapshot: Snapshot, workflow: int, counted: dict[str, object]) -> bool:
    """Its counts must agree with the queue, or the workflow service has yet to act on some news."""
    if any(counted.get(name) != 0 for name in _BUSY_COUNTS):
        return False
    [(held, running)] = snapshot.rows(
        "SELECT count(*) FILTER (status = 'held'), count(*) FILTER (status = 'running')"
        f" FROM live.jobs WHERE workflow = {workflow}"
    )
    if held + running == 0 or (held, running) != (counted["DAG_JobsHeld"], counted["DAG_JobsRunning"]):
        return False
    # The two differ while a node is being submitted.
    queued = snapshot.value(f"SELECT queued FROM ({_over([workflow], statement('fold_workflows'))})")
    return bool(queued == counted["DAG_NodesQueued"])


def _over(numbers: Iterable[int], query: str) -> str:
    steps = f"FROM store.workflow_events WHERE {choosing.one_of('workflow', numbers)}"
    return f"WITH workflow_events AS NOT MATERIALIZED ({steps}) FROM ({query})"


def _spans(snapshot: Snapshot, workflow: int) -> dict[int, _Span]:
    rows = snapshot.rows(f"""
        SELECT coalesce(ended_position, {snapshot.position + 1}), number, name, kind, status,
            epoch(coalesce(ready_at, ended_at)) AS since, coalesce(epoch(ended_at), {snapshot.now})
        FROM ({_over([workflow], statement("fold_nodes"))})
        WHERE since IS NOT NULL AND kind <> 'service' AND status <> 'futile'
    """)
    return {
        number: _Span((position, -begin), number, name, kind, status, begin, end)
        for position, number, name, kind, status, begin, end in rows
    }


def _last_parents(snapshot: Snapshot, workflow: int, spans: dict[int, _Span]) -> dict[int, _Span]:
    found: dict[int, _Span] = {}
    for parents, children in snapshot.rows(f"SELECT parents, children FROM ({edges(workflow)})"):
        if last := max((spans[parent] for parent in parents if parent in spans), default=None):
            found |= {child: max(last, found.get(child, last)) for child in children}
    return found


def _path_node(span: _Span, work: list[tuple[float, float]]) -> PathNode:
    """`work` is in order of beginning. Time in which several jobs ran counts once."""
    running_s, reached = 0.0, span.begin
    for begin, end in work:
        running_s += max(0.0, min(end, span.end) - max(begin, reached))
        reached = max(reached, end)
    waiting_s = max(0.0, span.end - span.begin - running_s)
    return PathNode(span.number, span.name, span.status, round(waiting_s, 6), round(running_s, 6))
