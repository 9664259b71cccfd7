"""The workflows, and one workflow: its graph, its critical path and its nodes."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from roost.client import words
from roost.protocol.rows import Job, Node, Workflow
from roost.protocol.selection import MAX_NUMBER
from roost.web import graph
from roost.web.look import Look, as_job, quoted

# In the order in which a bar shows them. A queued node has the status of its jobs, if it has any yet,
# and a sub-DAG that goes on is `failing` once a node anywhere in it has failed.
STATUSES = (
    *("done", "failed", "failing", "futile", "stopped", "held", "post"),
    *("running", "suspended", "idle", "queued", "pre", "ready", "waiting"),
)
MAX_PATH_ROWS = 12
MAX_TROUBLES_LISTED = 8

# Of a node's jobs that have not succeeded, the first in this order explains its state.
_TELLING = "list_position(['completed', 'held', 'running', 'suspended', 'idle', 'removed'], status)"


class Shown(NamedTuple):
    """What the page says of a node beyond its row."""

    state: str
    reason: str | None
    path: str | None
    """The page that explains it, if any does."""


async def workflows(look: Look) -> dict[str, Any]:
    text = quoted(look.get("text"))
    chosen = f"FROM workflows WHERE contains(lower(concat_ws(' ', owner, status, dag_file)), lower({text}))"
    found = await look.tables(
        workflows=f"SELECT *, count(*) OVER () AS total {chosen} ORDER BY id DESC {look.one_page()}"
    )
    rows = found["workflows"]
    return {"workflows": rows, "statuses": STATUSES, "pages": look.pages(rows[0]["total"] if rows else 0)}


async def workflow(look: Look, number: int) -> dict[str, Any]:
    views, at = look.views, look.at
    family = await views.workflows(number, nested=True, at=at) if number <= MAX_NUMBER else None
    if not family or family[0].id != number:
        raise look.missing(f"workflow {number}")
    # A graph only grows, so the nodes are read last. Only a part of it may be there while it loads.
    edges = [] if family[0].status == "loading" else await views.edges(number, at=at)
    path = await views.critical_path(number, at=at)
    nodes = list(await views.nodes(number, at=at))
    found = await look.tables(
        jobs=f"""
            SELECT cluster, proc, status, hold_reason FROM jobs
            WHERE workflow = {number} AND succeeded IS NOT true
            QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY {_TELLING}, proc) = 1
        """,
        reruns=f"""
            SELECT DISTINCT cluster FROM events
            WHERE type = 'workflow_loaded' AND cluster > {number} AND (data ->> 'continues') = '{number}'
            ORDER BY cluster
        """,
    )
    jobs, inner = {row["cluster"]: as_job(row) for row in found["jobs"]}, _troubles(family)
    shown = [_shown(node, jobs.get(node.cluster), inner.get(node.cluster or 0)) for node in nodes]
    states = [each.state for each in shown]
    drawing = await asyncio.to_thread(graph.draw, nodes, edges, [node.number for node in path], states)
    troubled = [node for node in nodes if states[node.number] in graph.TROUBLES]
    longest = sorted(path, key=lambda node: -node.waiting_s - node.running_s)[:MAX_PATH_ROWS]
    return {
        "workflow": vars(family[0]),
        "reruns": [row["cluster"] for row in found["reruns"]],
        "statuses": STATUSES,
        "totals": Counter(states),
        "shown": shown,
        "troubled": troubled[:MAX_TROUBLES_LISTED],
        "more_troubled": max(0, len(troubled) - MAX_TROUBLES_LISTED),
        "failures": await views.failures(number, at=at) if troubled else [],
        "drawing": drawing,
        "box_size": (graph.WIDTH, graph.HEIGHT),
        "path": path,
        "longest": [node for node in path if node in longest],
    } | _listed(look, nodes, states, drawing)


def _troubles(family: Sequence[Workflow]) -> dict[int, str]:
    """The workflows that have a failed node or a held job at any depth. A sub-DAG follows its parent."""
    found: dict[int, str] = {}
    for each in reversed(family):
        if each.failed:
            found[each.id] = "failing"
        elif each.held_jobs or each.status == "held":
            found.setdefault(each.id, "held")
        if each.parent and each.id in found and not each.ended_at and found.get(each.parent) != "failing":
            found[each.parent] = found[each.id]
    return found


def _shown(node: Node, job: Job | None, inner_trouble: str | None) -> Shown:
    is_queued = node.status == "queued"
    if node.cluster is None:
        return Shown(node.status, node.reason, None)
    if node.kind == "subdag":
        if is_queued and inner_trouble:
            reason = "A node in it has failed." if inner_trouble == "failing" else "A job in it is held."
            return Shown(inner_trouble, reason, f"/workflows/{node.cluster}")
        state = job.status if is_queued and job and job.status in STATUSES else node.status
        return Shown(state, node.reason, f"/workflows/{node.cluster}")
    if job is None:
        # Its jobs all succeeded, so if it failed, a script did.
        return Shown(node.status, node.reason, None if node.status == "failed" else f"/jobs/{node.cluster}.0")
    state = job.status if is_queued and job.status in STATUSES else node.status
    return Shown(state, words.reason(job) if state == "held" else node.reason, f"/jobs/{job.id}")


def _listed(look: Look, nodes: list[Node], states: list[str], drawing: graph.Drawing) -> dict[str, Any]:
    if look.get("box"):
        member = look.number("box", 1) - 1
        nodes = next((box.nodes for box in drawing.boxes if any(n.number == member for n in box.nodes)), [])
    nodes = [node for node in nodes if look.get("text").lower() in node.name.lower()]
    counts = Counter(states[node.number] for node in nodes)
    if state := look.choice("state", STATUSES, ""):
        nodes = [node for node in nodes if states[node.number] == state]
    counted = look.counted(counts, STATUSES, state)
    return {"nodes": [nodes[index] for index in counted["pages"].shown]} | counted
