"""Users' commands on a live workflow. Each is checked whole before it yields its first event."""

from collections.abc import Iterator
from functools import partial

from pydantic import TypeAdapter, ValidationError

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats.dag import model as dag
from roost.formats.dag.graph import by_strength, find_cycle
from roost.protocol import steering
from roost.protocol.calls import Request, encode
from roost.protocol.commands import MAX_PART_BYTES
from roost.services.model.workflow import UNDER_WAY, Node, Workflow
from roost.services.workflow import nodes

Plan = tuple[Iterator[ev.Event], int]

_DONE = {"cancel": "cancelled", "skip": "skipped", "rerun": "to be run again"}


def plan(workflow: Workflow, request: Request, user: str, now: float) -> Plan:
    """The events of a command, and how much it changes."""
    if workflow.loaded is None:
        raise RefusedError(f"workflow {workflow.number} has not read its DAG files yet")
    if isinstance(request, steering.Pause):
        kind = ev.WorkflowPaused if request.paused else ev.WorkflowResumed
        changes = request.paused != workflow.paused
        return iter([kind(occurred_at=now, cluster=workflow.number, by=user)] * changes), int(changes)
    if isinstance(request, steering.Throttle):
        return iter([_throttles(workflow, request.limits, request.category_limits, user, now)]), 1
    if isinstance(request, steering.ActOnNodes):
        return _act(workflow, request, user, now)
    assert isinstance(request, steering.AddToGraph)
    return _add(workflow, request, user, now)


def find(workflow: Workflow, name: str) -> Node:
    if name not in workflow.by_name:
        raise RefusedError(f"workflow {workflow.number} has no node {name[:200]}")
    return workflow.by_name[name]


def _require_open(workflow: Workflow) -> None:
    if workflow.stopping or any(node.status != "waiting" for node in workflow.special_nodes("final")):
        raise RefusedError(f"workflow {workflow.number} is ending; once it has, its nodes can be rerun")


def _throttles(
    workflow: Workflow, limits: dict[str, int], category_limits: dict[str, int], user: str, now: float
) -> ev.Event:
    for name in limits.keys() - steering.THROTTLES:
        raise RefusedError(f"there is no throttle {name[:80]}; there are {', '.join(steering.THROTTLES)}")
    if not all(0 <= limit < 2**31 for limit in (*limits.values(), *category_limits.values())):
        raise RefusedError("a throttle must be from 0 to 2,147,483,647")
    if len(encode(category_limits)) > MAX_PART_BYTES:
        raise RefusedError("too many categories for one command")
    return ev.ThrottlesChanged(
        occurred_at=now, cluster=workflow.number, limits=limits, category_limits=category_limits, by=user
    )


def _act(workflow: Workflow, request: steering.ActOnNodes, user: str, now: float) -> Plan:
    named = [find(workflow, name) for name in dict.fromkeys(request.names)]
    if request.action == "rerun" or any(node.definition.kind != "final" for node in named):
        _require_open(workflow)
    if request.action == "rerun":
        numbers = {node.number for node in named}
        numbers |= workflow.graph.descendants(numbers)
        targets = [
            workflow.nodes[number] for number in sorted(numbers) if workflow.nodes[number].status != "waiting"
        ]
    else:
        settled = ("done", "failed") if request.action == "cancel" else ("done",)
        for node in (node for node in named if node.status in settled):
            raise RefusedError(f"node {node.name} is {node.status} already")
        targets = named
    reason = f"{_DONE[request.action]} (by user {user})"

    def events() -> Iterator[ev.Event]:
        at_once = [node for node in targets if request.action == "rerun" and node.status not in UNDER_WAY]
        one_by_one = [node for node in targets if request.action != "rerun" or node.status in UNDER_WAY]
        yield from nodes.all_of(ev.NodesReset, workflow, [node.number for node in at_once], now)
        for node in one_by_one:
            yield from nodes.interrupt(workflow, node, request.action, reason, now)
        yield from nodes.reassess(workflow, now)

    return events(), len(targets)


def _add(workflow: Workflow, request: steering.AddToGraph, user: str, now: float) -> Plan:
    _require_open(workflow)
    if request.first_node != len(workflow.nodes):
        raise RefusedError(f"nodes were added to workflow {workflow.number} meanwhile; try again")
    if len(encode([request.nodes, request.edges])) > MAX_PART_BYTES:
        raise RefusedError(f"one addition may have {MAX_PART_BYTES // 1024} KiB at most; split it")
    try:
        added = TypeAdapter(list[dag.Node]).validate_python(request.nodes)
    except ValidationError as error:
        raise RefusedError(f"bad node: {error.errors()[0]['msg']}") from None
    _check_graph(workflow, added, request.edges)
    strong, weak = by_strength(request.edges, request.weak)
    extension = partial(ev.GraphExtended, occurred_at=now, cluster=workflow.number, by=user)
    events: list[ev.Event] = [extension(first_node=request.first_node, nodes=added, edges=strong)]
    if weak:
        events.append(extension(first_node=request.first_node + len(added), nodes=[], edges=weak, weak=True))
    if request.category_limits:
        events.append(_throttles(workflow, {}, request.category_limits, user, now))
    return (event for step in (events, nodes.reassess(workflow, now)) for event in step), len(added)


def _check_graph(workflow: Workflow, added: list[dag.Node], edges: list[dag.Edge]) -> None:
    everything = [*(node.definition for node in workflow.nodes), *added]
    if len({node.name for node in everything}) < len(everything):
        raise RefusedError("a node's name is taken")
    if sum(node.kind == "final" for node in everything) > 1:
        raise RefusedError("the workflow has a FINAL node already")
    for parents, children in edges:
        for ends in (parents, children):
            if not ends or len(set(ends)) < len(ends) or min(ends) < 0 or max(ends) >= len(everything):
                raise RefusedError("an edge must name known nodes, each once")
        for node in (everything[number] for number in (*parents, *children)):
            if node.kind in ("final", "service"):
                raise RefusedError(
                    f"{node.name} is a {node.kind.upper()} node, which has no parents or children"
                )
        for child in (workflow.nodes[number] for number in children if number < len(workflow.nodes)):
            if child.status not in ("waiting", "ready", "futile"):
                raise RefusedError(
                    f"node {child.name} is {child.status} already, so it cannot wait for a new parent"
                )
    if cycle := find_cycle(len(everything), [*workflow.graph.edges, *edges]):
        raise RefusedError(
            "that would make a cycle: "
            + " -> ".join(everything[number].name for number in [*cycle, cycle[0]])
        )
