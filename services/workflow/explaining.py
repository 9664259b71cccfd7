"""Why a node, or a whole workflow, is where it is."""

from roost.protocol.steering import NodeExplanation
from roost.services.model.workflow import Node, Workflow
from roost.services.workflow import throttles

MAX_NAMED = 5


def explain_workflow(workflow: Workflow, now: float) -> NodeExplanation:
    if workflow.loaded is None:
        return NodeExplanation("loading", "Its DAG files are being read.")
    status = "stopping" if workflow.stopping else "paused" if workflow.paused else "running"
    status = "held" if workflow.held else status
    counts = ", ".join(f"{count} {name}" for name, count in workflow.counts().items())
    lines = [
        f"The workflow is {status}" + (f": {workflow.stopping.reason}." if workflow.stopping else "."),
        f"Nodes: {counts}.",
    ]
    active = [node for node in workflow.nodes if node.attempt][:MAX_NAMED]
    lines += [f"{node.name}: {explain(workflow, node, now).reason}" for node in active]
    return NodeExplanation(status, "\n".join(lines))


def explain(workflow: Workflow, node: Node, now: float) -> NodeExplanation:
    attempt = node.attempt
    queued = attempt.cluster if attempt and attempt.jobs and not attempt.jobs_are_over else None
    return NodeExplanation(node.status, _reason(workflow, node, now), queued)


def _reason(workflow: Workflow, node: Node, now: float) -> str:
    attempt = node.attempt
    if node.status in ("waiting", "futile"):
        return _what_it_waits_for(workflow, node)
    if attempt is None:
        state = "It failed" if node.status == "failed" else f"It is {node.status}"
        return state + (f": {node.reason}" if node.reason else ".")
    if attempt.interruption:
        return f"It is being stopped: {attempt.interruption.reason}"
    if node.number in workflow.deferred:
        left_s = workflow.deferred[node.number] - now
        return f"Its {node.status.upper()} script is deferred for {left_s:.0f} s more."
    if node.line:
        step = {"pre": "run its PRE script", "post": "run its POST script"}.get(node.line[0], "be submitted")
        return (
            f"It is ready to {step}, but {throttles.obstacle(workflow, node.line) or 'other nodes go first'}."
        )
    if node.status != "queued":
        return f"Its {node.status.upper()} script is running."
    if not attempt.jobs:
        return "Its submit file is being submitted."
    jobs = ", ".join(f"{count} {status}" for status, count in attempt.statuses.items() if count)
    return f"Its jobs are cluster {attempt.cluster}: {jobs}."


def _what_it_waits_for(workflow: Workflow, node: Node) -> str:
    if node.definition.kind == "final":
        return "It is the FINAL node, and runs when all others have ended."
    if workflow.stopping:
        return f"It will not run, since the workflow is stopping: {workflow.stopping.reason}"
    parents = [workflow.nodes[number] for number in workflow.graph.parents(node.number)]
    if node.status == "futile":
        while (
            cause := next((each for each in parents if each.status in ("failed", "futile")), None)
        ) and cause.status == "futile":
            parents = [workflow.nodes[number] for number in workflow.graph.parents(cause.number)]
        return "It cannot run, since an ancestor failed" + (
            f": {cause.name}: {cause.reason}" if cause else "."
        )
    unfinished = [f"{parent.name} ({parent.status})" for parent in parents if parent.status != "done"]
    if not unfinished:
        return "Its parents are done, but the workflow's manager job is held."
    more = f" and {len(unfinished) - MAX_NAMED} more" if len(unfinished) > MAX_NAMED else ""
    named = ", ".join(unfinished[:MAX_NAMED])
    return f"It waits for {len(unfinished)} of its {len(parents)} parent(s): {named}{more}."
