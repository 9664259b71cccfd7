"""Which nodes of one layer wait for which of another."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from roost.compat.dags.exceptions import IncompatibleGrouper, OneToOneEdgeNeedsSameNumberOfVars

_ALL = slice(None)


class Layer(Protocol):
    name: str

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class JoinNode:
    """A node that runs nothing. Between m parents and n children it saves all but m + n edges."""

    id: int


class JoinFactory:
    def __init__(self) -> None:
        self.joins: list[JoinNode] = []

    def get_join_node(self) -> JoinNode:
        self.joins.append(JoinNode(len(self.joins)))
        return self.joins[-1]


End = Iterable[int] | JoinNode
Link = tuple[End, End]


class BaseEdge(ABC):
    @abstractmethod
    def get_edges(self, parent: Layer, child: Layer, join_factory: JoinFactory) -> Iterable[Link]:
        """Pairs of parents and children, each by their indices in the layer, or a join node."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name} = {value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})" if settings else type(self).__name__


class ManyToMany(BaseEdge):
    """Each child waits for every parent."""

    def get_edges(self, parent: Layer, child: Layer, join_factory: JoinFactory) -> Iterator[Link]:
        return _all_to_all(range(len(parent)), range(len(child)), join_factory)


class OneToOne(BaseEdge):
    """Each child waits for the parent of the same index."""

    def get_edges(self, parent: Layer, child: Layer, join_factory: JoinFactory) -> Iterator[Link]:
        if len(parent) != len(child):
            raise OneToOneEdgeNeedsSameNumberOfVars(
                f"{parent.name} has {len(parent)} nodes, but {child.name} has {len(child)}"
            )
        return (((index,), (index,)) for index in range(len(parent)))


class Grouper(BaseEdge):
    """Both layers are cut into chunks, and each chunk of children waits for its chunk of parents."""

    def __init__(self, parent_chunk_size: int = 1, child_chunk_size: int = 1) -> None:
        self.parent_chunk_size = parent_chunk_size
        self.child_chunk_size = child_chunk_size

    def get_edges(self, parent: Layer, child: Layer, join_factory: JoinFactory) -> Iterator[Link]:
        above, below = _chunks(parent, self.parent_chunk_size), _chunks(child, self.child_chunk_size)
        if len(above) != len(below):
            raise IncompatibleGrouper(
                f"{parent.name} makes {len(above)} chunks, but {child.name} makes {len(below)}"
            )
        for parents, children in zip(above, below, strict=True):
            yield from _all_to_all(parents, children, join_factory)


class Slicer(BaseEdge):
    """As `OneToOne`, between a slice of each layer, for as long as both last."""

    def __init__(self, parent_slice: slice = _ALL, child_slice: slice = _ALL) -> None:
        self.parent_slice = parent_slice
        self.child_slice = child_slice

    def get_edges(self, parent: Layer, child: Layer, join_factory: JoinFactory) -> Iterator[Link]:
        pairs = zip(range(len(parent))[self.parent_slice], range(len(child))[self.child_slice], strict=False)
        return (((above,), (below,)) for above, below in pairs)


def _all_to_all(parents: Sequence[int], children: Sequence[int], join_factory: JoinFactory) -> Iterator[Link]:
    if 1 in (len(parents), len(children)) and parents and children:
        yield tuple(parents), tuple(children)
    else:
        join = join_factory.get_join_node()
        yield tuple(parents), join
        yield join, tuple(children)


def _chunks(layer: Layer, size: int) -> list[range]:
    if size < 1 or len(layer) % size:
        raise IncompatibleGrouper(f"the {len(layer)} nodes of {layer.name} do not make chunks of {size}")
    return [range(first, first + size) for first in range(0, len(layer), size)]
