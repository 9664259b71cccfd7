"""Layers, sub-DAGs and the final node, and sets of them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import total_ordering
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

from roost.compat.bindings.submit import Submit
from roost.compat.dags.edges import BaseEdge, ManyToMany
from roost.compat.dags.exceptions import DAGsException

FilePath = str | os.PathLike[str]
Flags = bool | Mapping[int, bool]


class WalkOrder(StrEnum):
    DEPTH_FIRST = "DEPTH"
    BREADTH_FIRST = "BREADTH"


class Script:
    """With `retry`, it runs again `retry_delay` seconds after each exit with `retry_status`."""

    def __init__(
        self,
        executable: FilePath,
        arguments: Iterable[object] | None = None,
        retry: bool = False,
        retry_status: int = 1,
        retry_delay: int = 0,
    ) -> None:
        self.executable = executable
        self.arguments = [str(argument) for argument in arguments or ()]
        self.retry = retry
        self.retry_status = retry_status
        self.retry_delay = retry_delay


@dataclass
class DAGAbortCondition:
    node_exit_value: int
    dag_return_value: int | None = None


@total_ordering
class BaseNode:
    """What layers and sub-DAGs share. `noop` and `done` hold for all of a layer, or by index."""

    def __init__(
        self,
        dag: "Graph",
        *,
        name: str,
        dir: FilePath | None = None,
        noop: Flags = False,
        done: Flags = False,
        retries: int | None = None,
        retry_unless_exit: int | None = None,
        pre: Script | None = None,
        post: Script | None = None,
        pre_skip_exit_code: int | None = None,
        priority: int = 0,
        category: str | None = None,
        abort: DAGAbortCondition | None = None,
    ) -> None:
        self._dag = dag
        self.name = name
        self.dir = None if dir is None else Path(dir)
        self.noop: Flags = noop if isinstance(noop, Mapping) else dict.fromkeys(range(len(self)), noop)
        self.done: Flags = done if isinstance(done, Mapping) else dict.fromkeys(range(len(self)), done)
        self.retries = retries
        self.retry_unless_exit = retry_unless_exit
        self.pre = pre
        self.post = post
        self.pre_skip_exit_code = pre_skip_exit_code
        self.priority = priority
        self.category = category
        self.abort = abort

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator["BaseNode"]:
        """A node can stand wherever several can."""
        yield self

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name = {self.name})"

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseNode) and other._dag is self._dag and other.name == self.name

    def __lt__(self, other: "BaseNode") -> bool:
        return self.name < other.name

    def child_layer(self, edge: BaseEdge | None = None, **kwargs: Any) -> "NodeLayer":
        return self._dag.layer(**kwargs).add_parents(self, edge=edge)

    def parent_layer(self, edge: BaseEdge | None = None, **kwargs: Any) -> "NodeLayer":
        return self._dag.layer(**kwargs).add_children(self, edge=edge)

    def child_subdag(self, edge: BaseEdge | None = None, **kwargs: Any) -> "SubDAG":
        return self._dag.subdag(**kwargs).add_parents(self, edge=edge)

    def parent_subdag(self, edge: BaseEdge | None = None, **kwargs: Any) -> "SubDAG":
        return self._dag.subdag(**kwargs).add_children(self, edge=edge)

    def add_children(self, *nodes: Iterable[Any], edge: BaseEdge | None = None) -> Self:
        for child in _flattened(nodes):
            self._dag._edges.add(self, child, edge)
        return self

    def add_parents(self, *nodes: Iterable[Any], edge: BaseEdge | None = None) -> Self:
        for parent in _flattened(nodes):
            self._dag._edges.add(parent, self, edge)
        return self

    def remove_children(self, *nodes: Iterable[Any]) -> Self:
        for child in _flattened(nodes):
            self._dag._edges.remove(self, child)
        return self

    def remove_parents(self, *nodes: Iterable[Any]) -> Self:
        for parent in _flattened(nodes):
            self._dag._edges.remove(parent, self)
        return self

    @property
    def children(self) -> "Nodes":
        return Nodes(self._dag._edges.below[self])

    @property
    def parents(self) -> "Nodes":
        return Nodes(self._dag._edges.above[self])

    def walk_ancestors(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator["BaseNode"]:
        return self._dag.walk_ancestors(self, order)

    def walk_descendants(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator["BaseNode"]:
        return self._dag.walk_descendants(self, order)


class NodeLayer(BaseNode):
    """A node for each mapping in `vars`. They share a description, or the path of a submit file."""

    def __init__(
        self,
        dag: "Graph",
        *,
        submit_description: Submit | Path | None = None,
        vars: Iterable[Mapping[str, object]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.submit_description = Submit() if submit_description is None else submit_description
        self.vars = [{}] if vars is None else list(vars)
        super().__init__(dag, **kwargs)

    def __len__(self) -> int:
        return len(self.vars)


class SubDAG(BaseNode):
    def __init__(self, dag: "Graph", *, dag_file: FilePath, **kwargs: Any) -> None:
        self.dag_file = dag_file
        super().__init__(dag, **kwargs)


class FinalNode(BaseNode):
    def __init__(self, dag: "Graph", submit_description: Submit | Path | None = None, **kwargs: Any) -> None:
        self.submit_description = submit_description
        super().__init__(dag, **kwargs)


class Nodes:
    """Several nodes, with the methods of one. Here HTCondor calls the edge `type`."""

    def __init__(self, *nodes: Iterable[Any]) -> None:
        self._nodes = dict.fromkeys(_flattened(nodes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nodes) and self._nodes == other._nodes

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[BaseNode]:
        return iter(self._nodes)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def __repr__(self) -> str:
        return f"Nodes({', '.join(map(repr, sorted(self)))})"

    @property
    def _dag(self) -> "Graph":
        if not self._nodes:
            raise ValueError("no node is selected, so there is nothing to attach to")
        return next(iter(self))._dag

    def child_layer(self, type: BaseEdge | None = None, **kwargs: Any) -> NodeLayer:
        return self._dag.layer(**kwargs).add_parents(self, edge=type)

    def parent_layer(self, type: BaseEdge | None = None, **kwargs: Any) -> NodeLayer:
        return self._dag.layer(**kwargs).add_children(self, edge=type)

    def child_subdag(self, type: BaseEdge | None = None, **kwargs: Any) -> SubDAG:
        return self._dag.subdag(**kwargs).add_parents(self, edge=type)

    def parent_subdag(self, type: BaseEdge | None = None, **kwargs: Any) -> SubDAG:
        return self._dag.subdag(**kwargs).add_children(self, edge=type)

    def add_children(self, *nodes: Iterable[Any], type: BaseEdge | None = None) -> Self:
        for child in _flattened(nodes):
            child.add_parents(self, edge=type)
        return self

    def add_parents(self, *nodes: Iterable[Any], type: BaseEdge | None = None) -> Self:
        for parent in _flattened(nodes):
            parent.add_children(self, edge=type)
        return self

    def remove_children(self, *nodes: Iterable[Any]) -> Self:
        for child in _flattened(nodes):
            child.remove_parents(self)
        return self

    def remove_parents(self, *nodes: Iterable[Any]) -> Self:
        for parent in _flattened(nodes):
            parent.remove_children(self)
        return self

    def walk_ancestors(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return chain.from_iterable(node.walk_ancestors(order) for node in self)

    def walk_descendants(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return chain.from_iterable(node.walk_descendants(order) for node in self)


Neighbours = dict[BaseNode, dict[BaseNode, BaseEdge]]


class Edges:
    def __init__(self) -> None:
        self.below: Neighbours = defaultdict(dict)
        self.above: Neighbours = defaultdict(dict)

    def add(self, parent: BaseNode, child: BaseNode, edge: BaseEdge | None) -> None:
        for node in (parent, child):
            if isinstance(node, FinalNode):
                raise DAGsException(f"the final node {node.name} can have no parents and no children")
        if parent._dag is not child._dag:
            raise DAGsException(f"{parent.name} and {child.name} are in different DAGs")
        self.below[parent][child] = self.above[child][parent] = ManyToMany() if edge is None else edge

    def remove(self, parent: BaseNode, child: BaseNode) -> None:
        self.below[parent].pop(child, None)
        self.above[child].pop(parent, None)


class Graph(Protocol):
    """What nodes need of their `DAG`."""

    _edges: Edges

    def layer(self, **kwargs: Any) -> NodeLayer: ...
    def subdag(self, **kwargs: Any) -> SubDAG: ...
    def walk_ancestors(self, node: BaseNode, order: WalkOrder) -> Iterator[BaseNode]: ...
    def walk_descendants(self, node: BaseNode, order: WalkOrder) -> Iterator[BaseNode]: ...


def _flattened(nodes: Iterable[Any]) -> Iterator[BaseNode]:
    for each in nodes:
        if isinstance(each, BaseNode):
            yield each
        elif isinstance(each, str):
            raise TypeError(f"expected a node, not the string {each!r}")
        else:
            yield from _flattened(each)
