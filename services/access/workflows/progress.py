"""A loaded workflow at one moment, from which a deputy writes the files that tell of its progress."""

from roost.formats.dag import NodeProgress, NodeStatus
from roost.services.access.workflows.manager import Manager
from roost.services.model.workflow import Node, Workflow

_STATUSES = {
    "waiting": NodeStatus.NOT_READY,
    "stopped": NodeStatus.ERROR,
    "ready": NodeStatus.READY,
    "pre": NodeStatus.PRERUN,
    "queued": NodeStatus.SUBMITTED,
    "post": NodeStatus.POSTRUN,
    "done": NodeStatus.DONE,
    "failed": NodeStatus.ERROR,
    "futile": NodeStatus.FUTILE,
}


class Progress:
    def __init__(self, workflow: Workflow, manager: Manager, now: float, moves: int | None) -> None:
        """With `moves`, only the nodes that were done by then count as done."""
        assert workflow.loaded
        self.manager, self.now, self.loaded, self.ended = manager, now, workflow.loaded, workflow.ended
        self.number, self.started_at = workflow.number, workflow.started_at
        self.held, self.dag_status = workflow.held, workflow.dag_status
        self.nodes = [node.definition for node in workflow.nodes]
        self.edges = list(workflow.graph.edges)
        self.node_states = [
            _progress(workflow, node) if moves is None or node.done_at <= moves else NodeProgress()
            for node in workflow.nodes
        ]


def _progress(workflow: Workflow, node: Node) -> NodeProgress:
    attempt = node.attempt
    if node.status == "failed":
        is_weak = workflow.graph.has_only_weak_children(node.number)
        return NodeProgress(NodeStatus.ERROR, node.reason, node.retries_used, has_only_weak_children=is_weak)
    if attempt is None or node.status != "queued":
        return NodeProgress(
            _STATUSES[node.status], node.reason, node.retries_used, cut_short=node.status == "stopped"
        )
    jobs = attempt.statuses
    queued = jobs["idle"] + jobs["running"] + jobs["held"]
    status = NodeStatus.SUBMITTED if attempt.jobs else NodeStatus.READY
    return NodeProgress(status, "", node.retries_used, queued, jobs["idle"], jobs["held"])
