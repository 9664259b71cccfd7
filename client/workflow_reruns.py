"""What a new workflow needs, to run again a part of one that has ended."""

import contextlib
from collections import defaultdict
from typing import Any

from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.errors import FormatError
from roost.protocol.selection import merge_ranges
from roost.protocol.steering import Rerun

Edge = tuple[list[int], list[int]]

_GRAPH_EVENTS = ("workflow_loading", "graph_extended", "workflow_loaded", "throttles_changed")


async def plan(views: AsyncViews, workflow: int, names: list[str]) -> tuple[Rerun, int]:
    """Also returns the number of the named nodes and their descendants."""
    graph = await read_graph(views, workflow)
    nodes = await views.nodes(workflow)
    numbers = {node.name: node.number for node in nodes}
    for name in (name for name in names if name not in numbers):
        raise RefusedError(f"workflow {workflow} has no node {name}")
    again = _with_descendants({numbers[name] for name in names}, graph.edges)
    kept = [node for node in nodes if node.number not in again and node.kind in ("job", "subdag")]
    done = {node.number for node in kept if node.status == "done"}
    failed = merge_ranges((node.number, node.number) for node in kept if node.status == "failed")
    loaded = graph.loaded | {"continues": workflow, "failed": failed}
    # A goal that is met already would end the new workflow before any node ran.
    if len(done) >= (graph.loaded.get("goal") or 0):
        loaded["goal"] = None
    marked = [node | {"done": number in done} for number, node in enumerate(graph.nodes)]
    return Rerun(loaded, marked, graph.edges, graph.weak), len(again)


async def changed_files(views: AsyncViews, workflow: int) -> list[str]:
    """Warnings, since a rerun goes by the graph in the log."""
    # Imported late, as it is slow to load.
    from roost.formats.dag.reading import digest, read_dag
    from roost.formats.submit.mirror import original

    warnings = []
    async for event in views.events(workflow, types=["workflow_loaded"]):
        if event.cluster != workflow:
            continue
        for path, known in event.data.get("digests", {}).items():
            with contextlib.suppress(FormatError):
                if digest(read_dag(original(path))) != known:
                    warnings.append(
                        f"{original(path)} has changed since workflow {workflow} was submitted, "
                        "and the rerun keeps the nodes, edges and VARS that it had then. "
                        "`roost dag submit` reads the file as it is now"
                    )
    return list(dict.fromkeys(warnings))


async def read_graph(views: AsyncViews, workflow: int) -> Rerun:
    """A workflow's graph and settings as its events leave them."""
    loaded: dict[str, Any] = {}
    nodes: list[dict[str, Any]] = []
    edges: list[Edge] = []
    weak: list[int] = []
    async for event in views.events(workflow, types=_GRAPH_EVENTS):
        match event.type if event.cluster == workflow else "of a sub-DAG":
            case "workflow_loading":
                nodes, edges, weak = [], [], []
            case "graph_extended":
                nodes += event.data["nodes"]
                first = len(edges)
                edges += event.data["edges"]
                if event.data.get("weak"):
                    weak += range(first, len(edges))
            case "workflow_loaded":
                loaded = event.data
            case "throttles_changed":
                loaded["settings"] |= event.data["limits"]
                loaded["category_limits"] |= event.data["category_limits"]
    if not loaded:
        raise RefusedError(f"{workflow} is not a workflow whose DAG files have been read")
    return Rerun(loaded, nodes, edges, weak)


def _with_descendants(numbers: set[int], edges: list[Edge]) -> set[int]:
    leaving = defaultdict(list)
    for index, (parents, _) in enumerate(edges):
        for parent in parents:
            leaving[parent].append(index)
    found, pending, followed = set(numbers), list(numbers), set()
    while pending:
        for index in leaving[pending.pop()]:
            if index not in followed:
                followed.add(index)
                pending += set(edges[index][1]) - found
                found.update(edges[index][1])
    return found
