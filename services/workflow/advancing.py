"""Taking a workflow as far as it can go now. It follows from state alone, so a restart only carries on."""

from collections.abc import Iterator
from typing import Literal

from roost.events import models as ev
from roost.events.lifecycle import ACTIVE
from roost.protocol.selection import from_ranges
from roost.services.model.workflow import REMOVED, UNDER_WAY, Line, Workflow
from roost.services.model.workflows import THROTTLE_ATTRIBUTES
from roost.services.workflow import nodes, throttles

MAX_FAILURES_NAMED = 3


def advance(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    if workflow.ended:
        return
    if workflow.refusal:
        yield ev.WorkflowEnded(
            occurred_at=now, cluster=workflow.number, outcome="failed", exit_code=1, reason=workflow.refusal
        )
    if workflow.loaded is None:
        return
    if not workflow.counted:
        for number in from_ranges(workflow.loaded.failed):
            reason = f"it failed in workflow {workflow.loaded.continues}"
            yield from nodes.fail(workflow, workflow.nodes[number], REMOVED, reason, now)
    if workflow.edited_limits:
        limits = dict(workflow.edited_limits)
        yield ev.ThrottlesChanged(
            occurred_at=now, cluster=workflow.number, limits=limits, category_limits={}, by=workflow.owner
        )
    if workflow.removal and not (workflow.stopping and workflow.stopping.cause == "removed"):
        yield from nodes.stop(workflow, "removed", 1, workflow.removal, now)
    moves = -1
    while moves != workflow.moves and not workflow.held and not workflow.ended:
        moves = workflow.moves
        yield from _take_news(workflow, now)
        yield from _check_goal(workflow, now)
        yield from _ready_freed_nodes(workflow, now)
        yield from _start_nodes(workflow, now)
        if moves == workflow.moves:
            yield from _wind_up(workflow, now)
    yield from _count(workflow, now)


def _take_news(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    throttled = set()
    while workflow.with_news:
        node = workflow.nodes[workflow.with_news.pop()]
        while node.attempt and node.attempt.holds_unhandled > 0:
            if throttles.scripts_obstacle(workflow, "hold"):
                throttled.add(node.number)
                break
            yield nodes.ask_script(workflow, node, "hold", now)
        yield from nodes.take_news(workflow, node, now)
    workflow.with_news |= throttled


def _check_goal(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    assert workflow.loaded
    goal, statuses = workflow.loaded.goal, workflow.statuses
    if goal is None or workflow.stopping:
        return
    possible = statuses.total() - statuses["failed"] - statuses["futile"]
    if statuses["done"] >= goal:
        reason = f"{statuses['done']} of {statuses.total()} nodes succeeded, and the goal was {goal}"
        yield from nodes.stop(workflow, "goal reached", 0, reason, now)
    elif possible < goal:
        reason = f"at most {possible} of {statuses.total()} nodes can still succeed, and the goal is {goal}"
        yield from nodes.stop(workflow, "goal out of reach", 1, reason, now)


def _ready_freed_nodes(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    freed, workflow.freed = [workflow.nodes[number] for number in workflow.freed], set()
    if not workflow.stopping:
        waiting = (node for node in freed if node.status == "waiting" and node.definition.kind != "final")
        free = [node.number for node in waiting if workflow.graph.is_free(node.number)]
        yield from nodes.all_of(ev.NodesReadied, workflow, free, now)


def _start_nodes(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    for number in [number for number, until in workflow.deferred.items() if until <= now]:
        del workflow.deferred[number]
        workflow.get_in_line(workflow.nodes[number], workflow.nodes[number].status)
    while line := _next_line(workflow):
        node = workflow.first_in(line)
        assert node
        if line[0] == "noop":
            yield from nodes.after_jobs(workflow, node, 0, "", now)
        elif line[0] in ("pre", "post"):
            yield nodes.ask_script(workflow, node, "pre" if line[0] == "pre" else "post", now)
        else:
            yield ev.SubmissionAsked(**nodes.about(workflow, node, now), step=workflow.steps + 1)


def _next_line(workflow: Workflow) -> Line | None:
    """The line whose first node goes next: a service's, or else that of the highest priority."""
    firsts = {line: node for line in workflow.first_lines() if (node := workflow.first_in(line))}
    turns = {
        line: (node.is_ordinary, -node.definition.priority, node.number) for line, node in firsts.items()
    }
    return next(
        (line for line in sorted(turns, key=turns.__getitem__) if not throttles.obstacle(workflow, line)),
        None,
    )


def _wind_up(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    if workflow.is_halted and workflow.is_at_rest:
        yield from nodes.stop(workflow, "halted", 1, "its halt file exists, and no node is under way", now)
        return
    if any(workflow.statuses[status] for status in ("ready", *UNDER_WAY)):
        return
    final = next(iter(workflow.special_nodes("final")), None)
    if final and final.status == "waiting" and not workflow.is_revoked:
        yield from nodes.all_of(ev.NodesReadied, workflow, [final.number], now)
    if final and final.status in ("ready", *UNDER_WAY):
        return
    for service in workflow.special_nodes("service"):
        if service.attempt and not service.attempt.interruption:
            yield from nodes.interrupt(workflow, service, "stop", "its workflow has ended", now)
    yield from _take_news(workflow, now)
    if not workflow.under_way and not workflow.scripts:
        yield _ending(workflow, now)


def _ending(workflow: Workflow, now: float) -> ev.WorkflowEnded:
    stopping, counts = workflow.stopping, workflow.counts()
    if stopping:
        exit_code, reason = stopping.exit_code, stopping.reason
    elif counts["failed"]:
        failed = [
            node for node in workflow.nodes if node.status == "failed" and node.definition.kind != "service"
        ]
        named = "; ".join(f"{node.name}: {node.reason[:300]}" for node in failed[:MAX_FAILURES_NAMED])
        exit_code, reason = 1, f"{len(failed)} of {counts.total()} nodes failed ({named})"
    else:
        exit_code, reason = 0, f"all {counts.total()} nodes are done"
    removed = stopping is not None and stopping.cause == "removed"
    for final in workflow.special_nodes("final"):
        if not removed and (final.status == "done") != (exit_code == 0):
            exit_code = int(final.status != "done")
            reason += f", but its FINAL node {'failed' if exit_code else 'succeeded'}"
    outcome: Literal["removed", "succeeded", "aborted", "failed"] = "failed" if exit_code else "succeeded"
    if removed or (exit_code and stopping and stopping.cause == "aborted"):
        outcome = "removed" if removed else "aborted"
    return ev.WorkflowEnded(
        occurred_at=now, cluster=workflow.number, outcome=outcome, exit_code=exit_code, reason=reason
    )


def _count(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    counts, jobs = workflow.counts(), workflow.job_statuses
    # DAGMan calls a node queued only once its jobs are.
    submitting = sum(
        workflow.nodes[asked.node].definition.kind != "service" for asked in workflow.submissions.values()
    )
    attributes = {
        "DAG_Status": workflow.dag_status,
        "DAG_InRecovery": 0,
        "DAG_NodesTotal": counts.total(),
        "DAG_NodesDone": counts["done"],
        "DAG_NodesPrerun": counts["pre"],
        "DAG_NodesQueued": counts["queued"] - submitting,
        "DAG_NodesPostrun": counts["post"],
        "DAG_NodesHoldrun": sum(asked.script == "hold" for asked in workflow.scripts.values()),
        "DAG_NodesReady": counts["ready"] + submitting,
        "DAG_NodesUnready": counts["waiting"] + counts["stopped"],
        "DAG_NodesFailed": counts["failed"],
        "DAG_NodesFutile": counts["futile"],
        "DAG_JobsSubmitted": jobs.total(),
        "DAG_JobsIdle": jobs["idle"],
        "DAG_JobsHeld": jobs["held"],
        "DAG_JobsRunning": sum(jobs[status] for status in ACTIVE),
        "DAG_JobsCompleted": jobs["completed"],
        **{attribute: workflow.limits[name] for attribute, name in THROTTLE_ATTRIBUTES.items()},
    }
    if not attributes.items() <= workflow.counted.items():
        attributes["DAG_AdUpdateTime"] = int(now)
        yield ev.WorkflowCounted(occurred_at=now, cluster=workflow.number, attributes=attributes)
