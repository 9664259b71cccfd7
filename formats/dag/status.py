"""The files that tell people and programs how a workflow is going."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from roost.formats import HTCONDOR_VERSION
from roost.formats.classad.printer import quote
from roost.formats.dag.model import Node
from roost.formats.dag.progress import NodeProgress, NodeStatus

Outcome: TypeAlias = Literal["running", "held", "success", "failed", "aborted", "removed"]

_COUNTS = {
    "NodesDone": NodeStatus.DONE,
    "NodesPre": NodeStatus.PRERUN,
    "NodesQueued": NodeStatus.SUBMITTED,
    "NodesPost": NodeStatus.POSTRUN,
    "NodesReady": NodeStatus.READY,
    "NodesUnready": NodeStatus.NOT_READY,
    "NodesFutile": NodeStatus.FUTILE,
    "NodesFailed": NodeStatus.ERROR,
}
_UNDER_WAY = (NodeStatus.PRERUN, NodeStatus.SUBMITTED, NodeStatus.POSTRUN)


def node_status_text(
    dag_files: Sequence[str],
    nodes: Sequence[Node],
    progress: Sequence[NodeProgress],
    outcome: Outcome,
    now: float,
    min_seconds: int,
) -> str:
    """The NODE_STATUS_FILE. Once the workflow has ended, a node that was cut short shows as an error."""
    has_ended = outcome not in ("running", "held")
    states = {
        node.name: _cut_short(state) if has_ended else state
        for node, state in zip(nodes, progress, strict=True)
        if node.kind != "service"
    }
    counts = Counter(state.status for state in states.values())
    overall = (
        NodeStatus.DONE if outcome == "success" else NodeStatus.ERROR if has_ended else NodeStatus.SUBMITTED
    )
    note = "" if outcome == "running" else outcome
    files = ",\n".join(f"    {quote(name)}" for name in dag_files)
    held = sum(state.held_jobs for state in states.values())
    heading = _ad(
        'Type = "DagStatus";',
        f"DagFiles = {{\n{files}\n  }};",
        _moment("Timestamp", now),
        f'DagStatus = {overall}; /* "STATUS_{overall.name} ({note})" */',
        f"NodesTotal = {len(states)};",
        *(f"{name} = {counts[status]};" for name, status in _COUNTS.items()),
        f"JobProcsHeld = {held};",
        f"JobProcsIdle = {held + sum(state.idle_jobs for state in states.values())}; /* includes held */",
    )
    ending = _ad(
        'Type = "StatusEnd";',
        _moment("EndTime", now),
        'NextUpdate = 0; /* "none" */' if has_ended else _moment("NextUpdate", now + min_seconds),
    )
    return "".join([heading, *(_node_ad(name, state) for name, state in states.items()), ending])


def status_table(counts: Mapping[NodeStatus, int], now: float) -> str:
    """Lines for .dagman.out. pycondor expects seven numbers, so futile nodes count as unready."""
    done, pre, queued, post, ready, unready, futile, failed = (counts.get(one, 0) for one in _COUNTS.values())
    lines = [
        f"Of {sum(counts.values())} nodes total:",
        " Done     Pre   Queued    Post   Ready   Un-Ready   Failed",
        "  ===     ===      ===     ===     ===        ===      ===",
        f"{done:5}   {pre:5}    {queued:5}   {post:5}   {ready:5}      {unready + futile:5}    {failed:5}",
    ]
    stamp = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(now))
    return "".join(f"{stamp} {line}\n" for line in lines)


def metrics_text(
    nodes: Sequence[Node],
    progress: Sequence[NodeProgress],
    *,
    manager_id: int,
    parent_manager_id: int | None,
    rescue_number: int,
    started: float,
    ended: float,
    exit_code: int,
    dag_status: int,
) -> str:
    """The .metrics file, where "jobs" are nodes. Those that were done before this run count as successes."""
    counted = [(node, state) for node, state in zip(nodes, progress, strict=True) if node.kind != "service"]
    totals = Counter(node.kind == "subdag" for node, _ in counted)
    ran = Counter((node.kind == "subdag", state.status) for node, state in counted if not state.cut_short)
    metrics: dict[str, object] = {
        "client": "condor_dagman",
        "version": ".".join(map(str, HTCONDOR_VERSION)),
        "type": "metrics",
        "start_time": round(started, 3),
        "end_time": round(ended, 3),
        "duration": round(ended - started, 3),
        "exitcode": exit_code,
        "dagman_id": str(manager_id),
        "parent_dagman_id": str(parent_manager_id or ""),
        "rescue_dag_number": rescue_number,
    }
    for name, is_subdag in (("jobs", False), ("dag_jobs", True)):
        metrics[name] = totals[is_subdag]
        metrics[f"{name}_failed"] = ran[is_subdag, NodeStatus.ERROR]
        metrics[f"{name}_succeeded"] = ran[is_subdag, NodeStatus.DONE]
    # Version 2 of the file has these names. Its other counts would give the old names a new meaning.
    metrics |= {name.replace("jobs", "nodes"): count for name, count in metrics.items() if "jobs" in name}
    finished = sum(
        count for (_, status), count in ran.items() if status in (NodeStatus.DONE, NodeStatus.ERROR)
    )
    metrics |= {"total_jobs": len(counted), "total_jobs_run": finished}
    metrics |= {"total_nodes": len(counted), "total_nodes_run": finished, "DagStatus": dag_status}
    return json.dumps(metrics, indent=4, separators=(",", ":")) + "\n"


def _cut_short(state: NodeProgress) -> NodeProgress:
    if state.status not in _UNDER_WAY:
        return state
    return NodeProgress(NodeStatus.ERROR, f"Was STATUS_{state.status.name}", state.retries_used)


def _node_ad(name: str, state: NodeProgress) -> str:
    details = state.details
    if not details and state.status == NodeStatus.SUBMITTED:
        details = "idle" if state.idle_jobs or state.held_jobs else "not_idle"
    elif not details and state.status == NodeStatus.FUTILE:
        details = "Had an ancestor node fail"
    return _ad(
        'Type = "NodeStatus";',
        f"Node = {quote(name)};",
        f'NodeStatus = {state.status}; /* "STATUS_{state.status.name}" */',
        f"StatusDetails = {quote(details)};",
        f"RetryCount = {state.retries_used};",
        f"JobProcsQueued = {state.queued_jobs};",
        f"JobProcsHeld = {state.held_jobs};",
    )


def _ad(*lines: str) -> str:
    return "[\n  " + "\n  ".join(lines) + "\n]\n"


def _moment(name: str, seconds: float) -> str:
    return f'{name} = {int(seconds)}; /* "{time.ctime(seconds)}" */'
