"""`Workflows.apply`: the one place where an event changes the state of live workflows.

Only the workflow service's own events move a node. Those of access and the scheduler leave news on the node's
attempt, and only for the step or cluster that the attempt is waiting on, so a late one changes nothing.
"""

from roost.events import models as ev
from roost.events.facts import how_it_ended
from roost.events.lifecycle import JOB
from roost.formats import holds
from roost.protocol.selection import from_ranges
from roost.protocol.steering import THROTTLES
from roost.services.model.workflow import REMOVED, Attempt, Node, Workflow

# Editing one of these on the manager job changes the throttle, as it does with DAGMan.
THROTTLE_ATTRIBUTES = {
    "DAGMan_MaxJobs": "max_jobs",
    "DAGMan_MaxIdle": "max_idle",
    "DAGMan_MaxPreScripts": "max_pre",
    "DAGMan_MaxPostScripts": "max_post",
    "DAGMan_MaxHoldScripts": "max_hold",
}


class Workflows:
    wants = ev.kinds(
        *JOB.moves,
        *(ev.ClusterReserved, ev.JobsDescribed, ev.SubmissionAbandoned, ev.JobsEdited, ev.JobsLeftQueue),
        *(ev.RunClosed, ev.WorkflowEvent, ev.FromAccess, ev.Revoked, ev.Readmitted),
    )

    def __init__(self) -> None:
        self.live: dict[int, Workflow] = {}
        self._node_clusters: dict[int, tuple[Workflow, Node, Attempt]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.live or self._node_clusters)

    def apply(self, event: ev.Event, at: float) -> list[Workflow]:
        """Returns the workflows that the event concerns. A sub-DAG's manager job belongs to two."""
        if (self.is_empty and not isinstance(event, ev.ManagerStarted)) or type(event) not in self.wants:
            return []
        if isinstance(event, ev.Revoked | ev.Readmitted) and event.kind == "user":
            for each in self.live.values():
                if each.owner == event.name:
                    each.is_revoked = isinstance(event, ev.Revoked)
        if not isinstance(event, ev.ClusterEvent):
            return []
        concerned = []
        if isinstance(event, ev.ManagerStarted) and not event.resumed and event.cluster not in self.live:
            self.live[event.cluster] = Workflow(event.cluster, event.owner, at)
        elif isinstance(event, ev.ClusterReserved) and event.for_node:
            self._link(event.cluster, event.for_node)
        if link := self._node_clusters.get(event.cluster):
            workflow, node, attempt = link
            _note_job_event(workflow, node, attempt, event)
            if attempt.jobs_are_over or (isinstance(event, ev.SubmissionAbandoned) and not attempt.jobs):
                del self._node_clusters[event.cluster]
            concerned.append(workflow)
        if own := self.live.get(event.cluster):
            _apply_to_workflow(own, event)
            if isinstance(event, ev.WorkflowFilesWritten):
                del self.live[event.cluster]
            concerned.append(own)
        return concerned

    def _link(self, cluster: int, step: ev.NodeStep) -> None:
        workflow = self.live.get(step.workflow)
        if workflow and step.step in workflow.submissions:
            node = workflow.nodes[step.node]
            assert node.attempt
            node.attempt.cluster, node.attempt.described = cluster, 0
            self._node_clusters[cluster] = workflow, node, node.attempt


def _apply_to_workflow(workflow: Workflow, event: ev.ClusterEvent) -> None:
    match event:
        case ev.NodeEvent():
            _apply_to_node(workflow, workflow.nodes[event.node], event)
            is_verdict = isinstance(event, ev.NodeSucceeded | ev.NodeFailed | ev.NodeRetried)
            if workflow.halted_at and is_verdict and workflow.is_at_rest:
                # The workflow is about to end for it, so the file is looked for once more.
                workflow.halted_at = None
        case ev.NodesEvent():
            for number in from_ranges(event.nodes):
                _apply_to_node(workflow, workflow.nodes[number], event)
        case ev.ScriptEnded() | ev.SubmissionFailed():
            _note_result(workflow, event)
        case ev.StepWithheld():
            _note_result(workflow, event)
            workflow.halted_at = workflow.halted_at or event.step
        case ev.HaltLifted():
            workflow.halted_at = None
        case ev.WorkflowCounted():
            workflow.counted = event.attributes
        case ev.WorkflowLoading():
            workflow.clear_graph()
        case ev.GraphExtended():
            for definition in event.nodes:
                workflow.add_node(definition)
            for edge in event.edges:
                workflow.graph.add_edge(edge, bool(event.weak), lambda number: workflow.nodes[number].status)
        case ev.WorkflowLoaded():
            workflow.loaded = event
            workflow.limits = {name: getattr(event.settings, name) for name in THROTTLES}
            workflow.category_limits = dict(event.category_limits)
        case ev.WorkflowRefused():
            workflow.refusal = event.reason
        case ev.WorkflowWarned():
            workflow.warnings.append(event.warning)
        case ev.SavePointWritten():
            workflow.save_points.pop(event.node, None)
        case ev.WorkflowPaused() | ev.WorkflowResumed():
            workflow.paused = isinstance(event, ev.WorkflowPaused)
        case ev.ThrottlesChanged():
            workflow.limits |= event.limits
            workflow.limit_categories(event.category_limits)
            workflow.edited_limits = {}
        case ev.WorkflowStopping():
            workflow.stopping = event
        case ev.WorkflowEnded():
            workflow.ended = event
        case ev.JobsHeld() | ev.ManagerStarted():
            workflow.held = isinstance(event, ev.JobsHeld)
        case ev.JobsRemoved():
            workflow.removal, workflow.held = event.reason, False
        case ev.JobsEdited():
            edited = {name.lower(): value for name, value in event.attributes.items()}
            for attribute, name in THROTTLE_ATTRIBUTES.items():
                if isinstance(value := edited.get(attribute.lower()), int) and value >= 0:
                    workflow.edited_limits[name] = int(value)


def _apply_to_node(workflow: Workflow, node: Node, event: ev.NodeEvent | ev.NodesEvent) -> None:
    attempt = node.attempt or Attempt()
    match event:
        case ev.NodesReadied():
            _begin_attempt(workflow, node, "")
            if node.definition.save_point_file:
                workflow.save_points[node.number] = workflow.moves
        case ev.NodeRetried():
            node.retries_used += 1
            _begin_attempt(workflow, node, event.reason)
        case ev.NodesBlocked():
            workflow.move(node, "futile")
        case ev.NodesReset():
            node.retries_used = 0
            workflow.move(node, "waiting")
        case ev.ScriptAsked():
            workflow.steps, workflow.scripts[event.step] = event.step, event
            if event.script == "hold":
                attempt.holds_unhandled -= 1
            else:
                workflow.move(node, event.script)
                attempt.step, attempt.result = event.step, None
        case ev.ScriptDeferred():
            attempt.step = attempt.result = None
            workflow.deferred[node.number] = event.until
        case ev.NodePrepared():
            attempt.prepared, attempt.step, attempt.result = True, None, None
            workflow.move(node, "ready")
            workflow.get_in_line(node, "noop" if node.definition.noop else "submit")
        case ev.NodePutBack():
            attempt.step = attempt.result = None
            line = "pre" if node.status == "pre" else "submit"
            workflow.move(node, "ready")
            workflow.get_in_line(node, line)
        case ev.SubmissionAsked():
            workflow.steps, workflow.submissions[event.step] = event.step, event
            workflow.move(node, "queued")
            attempt.step = event.step
        case ev.RemovalAsked():
            attempt.removal_asked = True
        case ev.NodeJobsEnded():
            attempt.returned, attempt.step, attempt.result = event.returned, None, None
            workflow.move(node, "post")
            workflow.get_in_line(node, "post")
        case ev.NodeInterrupted():
            attempt.interruption, node.line = event, None
            workflow.deferred.pop(node.number, None)
            workflow.with_news.add(node.number)
        case ev.NodeSucceeded():
            workflow.move(node, "done", event.reason or "")
        case ev.NodeFailed():
            workflow.move(node, "failed", event.reason)
        case ev.NodeStopped():
            workflow.move(node, "stopped", event.reason)


def _begin_attempt(workflow: Workflow, node: Node, reason: str) -> None:
    workflow.move(node, "ready", reason)
    node.attempt = Attempt()
    workflow.get_in_line(node, "pre" if node.definition.pre else "noop" if node.definition.noop else "submit")


def _note_result(workflow: Workflow, result: ev.ScriptEnded | ev.SubmissionFailed | ev.StepWithheld) -> None:
    asked = workflow.scripts.pop(result.step, None) or workflow.submissions.pop(result.step, None)
    node = workflow.nodes[result.node]
    if asked and node.attempt and node.attempt.step == result.step:
        node.attempt.result = result
        if isinstance(result, ev.ScriptEnded) and node.status == "pre":
            node.attempt.pre_returned = result.returned
    workflow.with_news.add(node.number)


def _note_job_event(workflow: Workflow, node: Node, attempt: Attempt, event: ev.ClusterEvent) -> None:
    workflow.with_news.add(node.number)
    match event:
        case ev.JobsDescribed():
            attempt.described += event.count
        case ev.SubmissionAbandoned():
            attempt.described = len(attempt.jobs)
        case ev.JobsSubmitted():
            count = sum(last - first + 1 for first, last in event.procs)
            attempt.jobs += [JOB.first] * count
            for counter in (attempt.statuses, workflow.job_statuses):
                counter[JOB.first] += count
            workflow.submissions.pop(attempt.step or 0, None)
            node.submitted_at = workflow.moves
        case ev.JobMatched():
            attempt.live_runs += 1
        case ev.ManagerStarted():
            # A sub-DAG that is removed has its own jobs to stop, and a rescue file to write for a retry.
            attempt.live_runs = 1
        case ev.RunClosed() | ev.WorkflowFilesWritten():
            attempt.live_runs -= 1
        case ev.JobsHeld() if event.code != holds.SUBMITTED_ON_HOLD:
            attempt.holds += sum(last - first + 1 for first, last in event.procs)
            attempt.holds_unhandled += bool(node.definition.hold) and not workflow.is_revoked
        case ev.JobCompleted():
            code = attempt.exit_codes[event.proc] = event.exit_code or -(event.exit_signal or 0)
            attempt.failed_jobs += code != 0
            _note_failure(attempt, code, f"job {event.cluster}.{event.proc} {how_it_ended(code)}")
        case ev.JobsRemoved() if cut_short := [
            proc for proc in from_ranges(event.procs) if attempt.jobs[proc] != "completed"
        ]:
            attempt.failed_jobs += len(cut_short)
            _note_failure(attempt, REMOVED, f"job {event.cluster}.{cut_short[0]} was removed: {event.reason}")
    if isinstance(event, ev.JobsEvent | ev.JobEvent) and (move := JOB.move(event)) and move.sources:
        for proc in from_ranges(event.procs) if isinstance(event, ev.JobsEvent) else [event.proc]:
            before, attempt.jobs[proc] = attempt.jobs[proc], JOB.after(attempt.jobs[proc], event)
            for counter in (attempt.statuses, workflow.job_statuses):
                counter[before] -= 1
                counter[move.target] += 1


def _note_failure(attempt: Attempt, returned: int, failure: str) -> None:
    if returned and not attempt.returned:
        attempt.returned, attempt.failure = returned, failure
