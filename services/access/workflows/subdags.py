"""When a sub-DAG's rescue file speaks of results that its inputs have outdated."""

from roost.services.model.workflow import Node, Workflow


def must_start_afresh(workflow: Workflow, node: Node) -> bool:
    """Whether a parent has run since it last did, or is still to; or its whole workflow began afresh."""
    if node.definition.kind != "subdag" or node.definition.noop:
        return False
    assert workflow.loaded
    if not node.submitted_at and workflow.loaded.afresh and not node.definition.done:
        return True
    # Loading moves each node once, so one that began as done has that move's number.
    return any(
        parent.status != "done" or parent.done_at > max(node.submitted_at, parent.number + 1)
        for parent in map(workflow.nodes.__getitem__, workflow.graph.parents(node.number))
    )
