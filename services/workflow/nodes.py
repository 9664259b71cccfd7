"""One node's way through its PRE script, its jobs and its POST script to a verdict, by DAGMan's rules."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypedDict

from roost.events import models as ev
from roost.events.facts import how_it_ended
from roost.formats.dag import model as dag
from roost.formats.dag.scripts import script_argv
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.selection import merge_ranges
from roost.services.model.workflow import (
    NOT_SUBMITTED,
    PRE_FAILED,
    REMOVED,
    UNDER_WAY,
    Attempt,
    Node,
    Workflow,
)

MAX_RANGES_PER_EVENT = 20_000

Then = Literal["cancel", "skip", "rerun", "stop"]


class _About(TypedDict):
    occurred_at: float
    cluster: int
    node: int
    name: str


def about(workflow: Workflow, node: Node, now: float) -> _About:
    return {"occurred_at": now, "cluster": workflow.number, "node": node.number, "name": node.name}


def all_of(
    kind: type[ev.NodesEvent], workflow: Workflow, nodes: Iterable[int], now: float
) -> Iterator[ev.Event]:
    ranges = merge_ranges((number, number) for number in nodes)
    for start in range(0, len(ranges), MAX_RANGES_PER_EVENT):
        yield kind(
            occurred_at=now, cluster=workflow.number, nodes=ranges[start : start + MAX_RANGES_PER_EVENT]
        )  # type: ignore[call-arg]


def ask_script(workflow: Workflow, node: Node, kind: ev.ScriptKind, now: float) -> ev.Event:
    argv = script_argv(getattr(node.definition, kind), workflow.facts(node))
    return ev.ScriptAsked(**about(workflow, node, now), step=workflow.steps + 1, script=kind, argv=argv)


def take_news(workflow: Workflow, node: Node, now: float) -> Iterator[ev.Event]:
    attempt = node.attempt
    if attempt is None:
        return
    has_jobs = bool(attempt.jobs) and not attempt.jobs_are_over
    if has_jobs and attempt.cluster and not attempt.removal_asked and (why := _why_remove(workflow, node)):
        yield ev.RemovalAsked(**about(workflow, node, now), job_cluster=attempt.cluster, reason=_cut(why))
    if has_jobs or attempt.step in workflow.scripts or attempt.step in workflow.submissions:
        return
    if attempt.interruption:
        yield from _conclude(workflow, node, attempt.interruption.then, attempt.interruption.reason, now)
    elif isinstance(attempt.result, ev.ScriptEnded):
        yield from _after_script(workflow, node, attempt, attempt.result, now)
    elif isinstance(attempt.result, ev.SubmissionFailed):
        yield from after_jobs(workflow, node, NOT_SUBMITTED, attempt.result.reason, now)
    elif isinstance(attempt.result, ev.StepWithheld):
        yield ev.NodePutBack(**about(workflow, node, now))
    elif node.status == "queued":
        # Jobs that were removed for the node's sake may have been withheld, and so never counted.
        has_failed = attempt.removal_asked or workflow.has_too_many_failures(node)
        yield from after_jobs(workflow, node, attempt.returned if has_failed else 0, attempt.failure, now)


def _why_remove(workflow: Workflow, node: Node) -> str | None:
    assert workflow.loaded and node.attempt
    attempt, settings, own = node.attempt, workflow.loaded.settings, node.definition.fails_fast
    if attempt.interruption:
        return attempt.interruption.reason
    if workflow.has_too_many_failures(node) and (settings.fails_fast if own is None else own):
        return f"its node failed: {attempt.failure}"
    if 0 < settings.max_job_holds <= attempt.holds:
        return f"its node's jobs were held {attempt.holds} time(s), the limit that DAGMAN_MAX_JOB_HOLDS sets"
    return None


def after_jobs(workflow: Workflow, node: Node, returned: int, failure: str, now: float) -> Iterator[ev.Event]:
    if node.definition.post:
        yield ev.NodeJobsEnded(**about(workflow, node, now), returned=returned)
    else:
        yield from _judge(workflow, node, returned, failure, now)


def interrupt(workflow: Workflow, node: Node, then: Then, reason: str, now: float) -> Iterator[ev.Event]:
    """Bring a node to an end that is not its own, once whatever it has running has been stopped."""
    if node.status in UNDER_WAY:
        yield ev.NodeInterrupted(**about(workflow, node, now), then=then, reason=_cut(reason))
    else:
        yield from _conclude(workflow, node, then, reason, now)


def stop(
    workflow: Workflow, cause: ev.StopCause, exit_code: int, reason: str, now: float
) -> Iterator[ev.Event]:
    yield ev.WorkflowStopping(
        occurred_at=now, cluster=workflow.number, cause=cause, exit_code=exit_code, reason=reason
    )
    # A FINAL node may need the services, which then stop when it has ended.
    keeps_services = bool(workflow.special_nodes("final")) and not workflow.is_revoked
    for node in map(workflow.nodes.__getitem__, sorted(workflow.under_way)):
        if not (keeps_services and node.definition.kind == "service"):
            yield from interrupt(workflow, node, "stop", f"its workflow is stopping: {reason}", now)
    yield from all_of(
        ev.NodesReset, workflow, [node.number for node in workflow.nodes if node.status == "ready"], now
    )


def fail(workflow: Workflow, node: Node, returned: int, reason: str, now: float) -> Iterator[ev.Event]:
    yield ev.NodeFailed(**about(workflow, node, now), returned=returned, reason=_cut(reason))
    below = workflow.graph.blocked_by(
        [node.number], lambda number: workflow.nodes[number].status == "waiting"
    )
    yield from all_of(ev.NodesBlocked, workflow, below, now)


def reassess(workflow: Workflow, now: float) -> Iterator[ev.Event]:
    """After steering, which can undo a failure or a success: put right which nodes are futile or ready."""
    nodes = workflow.nodes
    failed = [node.number for node in nodes if node.status == "failed"]
    blocked = workflow.graph.blocked_by(
        failed, lambda number: nodes[number].status in ("waiting", "ready", "futile")
    )
    hopeful = [node.number for node in nodes if node.status == "futile" and node.number not in blocked]
    unready = [
        node.number for node in nodes if node.status == "ready" and not workflow.graph.is_free(node.number)
    ]
    yield from all_of(ev.NodesReset, workflow, hopeful + unready, now)
    yield from all_of(
        ev.NodesBlocked, workflow, [number for number in blocked if nodes[number].status != "futile"], now
    )


def _conclude(workflow: Workflow, node: Node, then: Then, reason: str, now: float) -> Iterator[ev.Event]:
    match then:
        case "cancel":
            yield from fail(workflow, node, REMOVED, reason, now)
        case "skip":
            yield ev.NodeSucceeded(**about(workflow, node, now), reason=reason)
        case "stop":
            yield ev.NodeStopped(**about(workflow, node, now), reason=_cut(reason))
        case "rerun":
            yield from all_of(ev.NodesReset, workflow, [node.number], now)
            yield from reassess(workflow, now)


def _after_script(
    workflow: Workflow, node: Node, attempt: Attempt, result: ev.ScriptEnded, now: float
) -> Iterator[ev.Event]:
    definition, returned = node.definition, result.returned
    script: dag.Script = getattr(definition, node.status)
    how = how_it_ended(returned)
    failure = f"its {node.status.upper()} script {how}" + (f": {result.message}" if result.message else "")
    assert workflow.loaded
    if returned == script.defer_status:
        yield ev.ScriptDeferred(**about(workflow, node, now), until=now + script.defer_seconds)
    elif node.status == "post":
        after = f", after {attempt.failure}" if attempt.failure else ""
        yield from _judge(workflow, node, returned, failure + after, now)
    elif returned == definition.pre_skip:
        yield ev.NodeSucceeded(**about(workflow, node, now), reason="skipped by its PRE script")
    elif returned == definition.abort_on:
        yield from _judge(workflow, node, returned, failure, now)
    elif returned == 0:
        yield ev.NodePrepared(**about(workflow, node, now))
    elif workflow.loaded.settings.always_run_post and definition.post:
        yield ev.NodeJobsEnded(**about(workflow, node, now), returned=PRE_FAILED)
    else:
        yield from _judge(workflow, node, returned, failure, now)


def _judge(workflow: Workflow, node: Node, returned: int, failure: str, now: float) -> Iterator[ev.Event]:
    definition = node.definition
    aborts = returned == definition.abort_on and not workflow.stopping
    if returned == 0:
        yield ev.NodeSucceeded(**about(workflow, node, now))
    elif node.retries_used < definition.retries and returned != definition.unless_exit and not aborts:
        yield ev.NodeRetried(**about(workflow, node, now), returned=returned, reason=_cut(failure))
    else:
        yield from fail(workflow, node, returned, failure, now)
    if aborts:
        exit_code = definition.abort_return if definition.abort_return is not None else returned
        reason = f"node {node.name} ended with its ABORT-DAG-ON value, {returned}"
        yield from stop(workflow, "aborted", exit_code if 0 <= exit_code < 256 else 1, reason, now)


def _cut(reason: str) -> str:
    return reason[:MAX_REASON_CHARS]
