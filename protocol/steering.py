"""What clients ask of the workflow service. A workflow is named by its manager job's cluster."""

from typing import Any, Literal

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.calls import Request

NodeAction = Literal["cancel", "skip", "rerun"]

THROTTLES = ("max_jobs", "max_idle", "max_pre", "max_post", "max_hold")
# On a manager job, this names a JSON file that holds a `Rerun` and stands in for the DAG files.
RERUN_ATTRIBUTE = "WorkflowRerunFile"


@dataclass(frozen=True)
class Steered:
    changed: int
    """How many nodes it changed or added; for a command on the whole workflow, 1 if it changed anything."""


@dataclass(frozen=True)
class Pause(Request):
    """Start no more nodes, or go on again. The answer is `Steered`."""

    subject = "roost.workflow.pause"
    workflow: int
    paused: bool


@dataclass(frozen=True)
class ActOnNodes(Request):
    """Fail nodes, call them done, or run them again with their descendants. The answer is `Steered`."""

    subject = "roost.workflow.nodes"
    workflow: int
    action: NodeAction
    names: list[str]


@dataclass(frozen=True)
class AddToGraph(Request):
    """Add nodes, numbered from `first_node`, and edges. The answer is `Steered`."""

    subject = "roost.workflow.add"
    workflow: int
    first_node: int
    nodes: list[dict[str, Any]]
    edges: list[tuple[list[int], list[int]]]
    category_limits: dict[str, int] = field(default_factory=dict)
    weak: list[int] = field(default_factory=list)
    """The indexes of the edges that are weak."""


@dataclass(frozen=True)
class Throttle(Request):
    """Set some of `THROTTLES`, and limits of categories. The answer is `Steered`."""

    subject = "roost.workflow.throttle"
    workflow: int
    limits: dict[str, int]
    category_limits: dict[str, int]


@dataclass(frozen=True)
class WhyNode(Request):
    """Explain a node, or the workflow. The answer is `NodeExplanation`, or null if it is not live."""

    subject = "roost.workflow.why"
    workflow: int
    name: str | None


@dataclass(frozen=True)
class NodeExplanation:
    status: str
    reason: str
    job_cluster: int | None = None
    """The node's queued jobs, of which the scheduler can say more."""


@dataclass(frozen=True)
class Rerun:
    """The graph of an ended workflow, for a new one to go on from."""

    loaded: dict[str, Any]
    """Its `workflow_loaded` event, with `continues` and `failed` set."""
    nodes: list[dict[str, Any]]
    """As in `graph_extended`, with `done` set on those that need not run."""
    edges: list[tuple[list[int], list[int]]]
    weak: list[int] = field(default_factory=list)
    """The indexes of the edges that are weak."""
