"""Turning events into the lines of a `JOBSTATE_LOG`. They are written as user log records are, each once."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from roost.events import models as ev
from roost.events.lifecycle import UNFINISHED
from roost.formats import holds
from roost.protocol.selection import from_ranges
from roost.services.access.user_logs.records import Record, ends_with_no_eviction
from roost.services.model.cluster import Cluster
from roost.services.model.pool import Pool
from roost.services.model.workflow import PRE_FAILED, Node, Workflow
from roost.services.model.workflows import Workflows

# What happened, and to which job or with which exit code.
Step = tuple[str, object]

_NO_JOB = "-"
_OF_JOBS: dict[type[ev.Event], str] = {
    ev.JobsSubmitted: "SUBMIT",
    ev.RunStarted: "EXECUTE",
    ev.ManagerStarted: "EXECUTE",
    ev.RunSuspended: "JOB_SUSPENDED",
    ev.RunContinued: "JOB_UNSUSPENDED",
    ev.RunClosed: "JOB_EVICTED",
    ev.JobsHeld: "JOB_HELD",
    ev.JobsReleased: "JOB_RELEASED",
    ev.JobsRemoved: "JOB_ABORTED",
    ev.JobCompleted: "JOB_TERMINATED",
}


@dataclass
class _Log:
    path: str
    mode: int
    last_try: int
    # The number of each node's present try. They count over all nodes, and over all runs of the DAG.
    tries: dict[int, int] = field(default_factory=dict)


class JobStates:
    def __init__(self, pool: Pool, workflows: Workflows) -> None:
        self._pool, self._workflows = pool, workflows
        self._logs: dict[int, _Log] = {}

    def before(self, event: ev.Event, position: int, at: float) -> list[Record]:
        """Call it before the event is applied."""
        if isinstance(event, ev.WorkflowLoaded) and (wanted := event.job_state_log):
            manager = self._pool.clusters.get(event.cluster)
            umask = manager.value(0, "JobUmask") if manager else None
            mode = 0o666 & ~(umask if isinstance(umask, int) else 0o022)
            self._logs[event.cluster] = _Log(wanted.path, mode, wanted.last_try)
        if not self._logs or not isinstance(event, ev.ClusterEvent):
            return []
        cluster = self._pool.clusters.get(event.cluster)
        step = cluster.for_node if cluster and type(event) in _OF_JOBS else None
        number = step.workflow if step else event.cluster
        if (log := self._logs.get(number)) is None or (workflow := self._workflows.live.get(number)) is None:
            return []
        if cluster and step:
            lines = _lines(log, workflow.nodes[step.node], self._of_jobs(cluster, event))
        else:
            lines = self._of_workflow(log, workflow, event)
        return [
            Record(position, int(at), log.path, log.mode, f"{int(at)} {line}\n", workflow.owner, number)
            for line in lines
        ]

    def _of_workflow(self, log: _Log, workflow: Workflow, event: ev.ClusterEvent) -> list[str]:
        match event:
            case ev.WorkflowLoaded():
                return [f"INTERNAL *** DAGMAN_STARTED {workflow.number}.0 ***"]
            case ev.WorkflowEnded():
                del self._logs[workflow.number]
                return [f"INTERNAL *** DAGMAN_FINISHED {event.exit_code} ***"]
            case ev.NodesReset():
                for number in from_ranges(event.nodes):
                    log.tries.pop(number, None)
            case ev.NodeEvent() | ev.ScriptEnded() | ev.SubmissionFailed():
                lines = _lines(log, node := workflow.nodes[event.node], _of_node(workflow, node, event))
                if isinstance(event, ev.NodeSucceeded | ev.NodeFailed | ev.NodeRetried):
                    log.tries.pop(node.number, None)
                return lines
        return []

    def _of_jobs(self, cluster: Cluster, event: ev.ClusterEvent) -> Iterator[Step]:
        procs = list(from_ranges(event.procs)) if isinstance(event, ev.JobsEvent) else []
        match event:
            case ev.JobsHeld(code=holds.SUBMITTED_ON_HOLD):
                procs = []
            case ev.JobsRemoved():
                procs = [proc for proc in procs if cluster.facts(proc).status in UNFINISHED]
            case ev.RunClosed() if (run := self._pool.live_run(event)) and ends_with_no_eviction(run):
                procs = []
            case ev.RunClosed():
                procs = [event.proc] if event.started and event.outcome != "completed" else []
            case ev.RunEvent():
                procs = [event.proc] if self._pool.live_run(event) else []
            case ev.JobEvent():
                procs = [event.proc]
        return ((_OF_JOBS[type(event)], f"{cluster.number}.{proc}") for proc in procs)


def _of_node(workflow: Workflow, node: Node, event: ev.ClusterEvent) -> Iterator[Step]:
    has_jobs = bool(node.attempt and node.attempt.jobs)
    job = f"{node.attempt.cluster}.0" if node.attempt and has_jobs else _NO_JOB
    match event:
        case ev.ScriptAsked(script="pre" | "post"):
            yield f"{event.script.upper()}_SCRIPT_STARTED", job
        case ev.ScriptEnded() if (asked := workflow.scripts.get(event.step)) and asked.script != "hold":
            if asked.script == "post":
                yield "POST_SCRIPT_TERMINATED", job
            yield f"{asked.script.upper()}_SCRIPT_{'FAILURE' if event.returned else 'SUCCESS'}", job
        case ev.SubmissionFailed():
            yield "SUBMIT_FAILURE", _NO_JOB
        case ev.NodeSucceeded(reason=None) if node.status in ("ready", "queued"):
            yield "JOB_SUCCESS", 0
        case ev.NodeJobsEnded() | ev.NodeFailed() | ev.NodeRetried() if event.returned != PRE_FAILED:
            if (has_jobs and node.status == "queued") or not event.returned:
                yield "JOB_FAILURE" if event.returned else "JOB_SUCCESS", event.returned


def _lines(log: _Log, node: Node, steps: Iterator[Step]) -> list[str]:
    lines = []
    for what, subject in steps:
        if node.number not in log.tries:
            log.tries[node.number] = log.last_try = log.last_try + 1
        lines.append(f"{node.name} {what} {subject} {node.definition.job_tag} - {log.tries[node.number]}")
    return lines
