"""The workflows, and one workflow: its graph, its critical path and its nodes."""

import asyncio
from collections import Counter
from typing import Any

from roost.protocol.selection import MAX_NUMBER
from roost.web import graph
from roost.web.look import Look, quoted

# In the order in which a bar shows them.
STATUSES = ("done", "failed", "futile", "stopped", "post", "queued", "pre", "ready", "waiting")
MAX_PATH_ROWS = 12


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
    if not (found := await views.workflows(number, at=at) if number <= MAX_NUMBER else None):
        raise look.missing(f"workflow {number}")
    # A graph only grows, so the nodes are read last. Only a part of it may be there while it loads.
    edges = [] if found[0].status == "loading" else await views.edges(number, at=at)
    path = await views.critical_path(number, at=at)
    nodes = list(await views.nodes(number, at=at))
    drawing = await asyncio.to_thread(graph.draw, nodes, edges, [node.number for node in path])
    if look.get("box"):
        member = look.number("box", 1) - 1
        nodes = next((box.nodes for box in drawing.boxes if any(n.number == member for n in box.nodes)), [])
    nodes = [node for node in nodes if look.get("text").lower() in node.name.lower()]
    counts = Counter[str](node.status for node in nodes)
    if state := look.choice("state", STATUSES, ""):
        nodes = [node for node in nodes if node.status == state]
    counted = look.counted(counts, STATUSES, state)
    longest = sorted(path, key=lambda node: -node.waiting_s - node.running_s)[:MAX_PATH_ROWS]
    return {
        "workflow": vars(found[0]),
        "statuses": STATUSES,
        "drawing": drawing,
        "box_size": (graph.WIDTH, graph.HEIGHT),
        "path": path,
        "longest": [node for node in path if node in longest],
        "nodes": [nodes[index] for index in counted["pages"].shown],
    } | counted
