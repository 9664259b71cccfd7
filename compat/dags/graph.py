"""`DAG`: the layers, the edges between them, and the settings of the whole."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from roost.compat.dags.exceptions import DuplicateNodeName, UnrecognizedWalkOrder
from roost.compat.dags.nodes import (
    BaseNode,
    Edges,
    FilePath,
    FinalNode,
    Neighbours,
    NodeLayer,
    Nodes,
    SubDAG,
    WalkOrder,
)

_Node = TypeVar("_Node", bound=BaseNode)


@dataclass
class DotConfig:
    path: FilePath
    update: bool = False
    overwrite: bool = True
    include_file: FilePath | None = None


@dataclass
class NodeStatusFile:
    path: FilePath
    update_time: int | None = None
    always_update: bool = False


class DAG:
    def __init__(
        self,
        dagman_config: Mapping[str, object] | None = None,
        dagman_job_attributes: Mapping[str, object] | None = None,
        max_jobs_by_category: Mapping[str, int] | None = None,
        dot_config: DotConfig | None = None,
        jobstate_log: FilePath | None = None,
        node_status_file: NodeStatusFile | None = None,
    ) -> None:
        # Other packages subclass this one, so it keeps to the private names that HTCondor's has.
        self._nodes: dict[str, BaseNode] = {}
        self._edges = Edges()
        self._final_node: FinalNode | None = None
        self.dagman_config = dict(dagman_config or {})
        self.dagman_job_attrs = dict(dagman_job_attributes or {})
        self.max_jobs_per_category = dict(max_jobs_by_category or {})
        self.dot_config = dot_config
        self.jobstate_log = jobstate_log
        self.node_status_file = node_status_file

    def layer(self, **kwargs: Any) -> NodeLayer:
        return _added(self, NodeLayer(self, **kwargs))

    def subdag(self, **kwargs: Any) -> SubDAG:
        return _added(self, SubDAG(self, **kwargs))

    def final(self, **kwargs: Any) -> FinalNode:
        """The node that runs last, whatever became of the others. It replaces an earlier one."""
        node = FinalNode(self, **kwargs)
        _require_free_name(self, node)
        self._final_node = node
        return node

    def __contains__(self, node: object) -> bool:
        return isinstance(node, BaseNode) and self._nodes.get(node.name) == node

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._nodes.values())

    @property
    def edges(self) -> Iterator[tuple[BaseNode, BaseNode]]:
        return ((parent, child) for parent in self.nodes for child in parent.children)

    @property
    def roots(self) -> Nodes:
        return self.select(lambda node: not node.parents)

    @property
    def leaves(self) -> Nodes:
        return self.select(lambda node: not node.children)

    @property
    def node_to_children(self) -> dict[BaseNode, Nodes]:
        return {node: node.children for node in self.nodes}

    @property
    def node_to_parents(self) -> dict[BaseNode, Nodes]:
        return {node: node.parents for node in self.nodes}

    def select(self, selector: Callable[[BaseNode], bool]) -> Nodes:
        return Nodes(filter(selector, self.nodes))

    def glob(self, pattern: str) -> Nodes:
        return self.select(lambda node: fnmatchcase(node.name, pattern))

    def walk(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return _walk(self.roots, self._edges.below, order)

    def walk_ancestors(self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return _walk(node.parents, self._edges.above, order)

    def walk_descendants(
        self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST
    ) -> Iterator[BaseNode]:
        return _walk(node.children, self._edges.below, order)

    def describe(self) -> str:
        """A table with a row for each layer and sub-DAG."""
        rows = [("Type", "Name", "# Nodes", "# Children", "Parents")]
        for node in self.walk(WalkOrder.BREADTH_FIRST):
            kind, size = ("Layer", str(len(node))) if isinstance(node, NodeLayer) else ("SubDAG", "")
            parents = ", ".join(f"{parent.name}[{edge}]" for parent, edge in self._edges.above[node].items())
            rows.append((kind, node.name, size, str(len(node.children)), parents))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _added(dag: DAG, node: _Node) -> _Node:
    _require_free_name(dag, node)
    dag._nodes[node.name] = node
    return node


def _require_free_name(dag: DAG, node: BaseNode) -> None:
    if node.name in dag._nodes or node == dag._final_node:
        raise DuplicateNodeName(f"the DAG already has a node named {node.name}")


def _walk(first: Iterable[BaseNode], neighbours: Neighbours, order: WalkOrder) -> Iterator[BaseNode]:
    if order not in list(WalkOrder):
        raise UnrecognizedWalkOrder(f"{order!r} is not a WalkOrder")
    pending, seen = deque(first), set()
    while pending:
        node = pending.pop() if order == WalkOrder.DEPTH_FIRST else pending.popleft()
        if node not in seen:
            seen.add(node)
            pending += neighbours[node]
            yield node
