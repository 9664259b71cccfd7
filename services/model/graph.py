"""A workflow's edges, and which nodes they let go.

An edge joins many parents to many children and is never multiplied out: it counts its parents that are not
done, and a child counts its edges that are not met.
"""

from collections.abc import Callable, Iterable

from roost.formats.dag.model import Edge


class Graph:
    def __init__(self) -> None:
        self.edges: list[Edge] = []
        self._parents_left: list[int] = []
        self._leaving: list[list[int]] = []
        self._entering: list[list[int]] = []
        self._edges_unmet: list[int] = []

    def add_node(self) -> None:
        self._leaving.append([])
        self._entering.append([])
        self._edges_unmet.append(0)

    def add_edge(self, edge: Edge, is_done: Callable[[int], bool]) -> None:
        parents, children = edge
        number, left = len(self.edges), sum(not is_done(parent) for parent in parents)
        self.edges.append(edge)
        self._parents_left.append(left)
        for parent in parents:
            self._leaving[parent].append(number)
        for child in children:
            self._entering[child].append(number)
            self._edges_unmet[child] += left > 0

    def is_free(self, node: int) -> bool:
        return self._edges_unmet[node] == 0

    def mark(self, node: int, done: bool) -> list[int]:
        """Note that a node became done, or ceased to be. Returns the children whose edges it met or broke."""
        affected = []
        change = -1 if done else 1
        for number in self._leaving[node]:
            was_met = self._parents_left[number] == 0
            self._parents_left[number] += change
            if was_met or self._parents_left[number] == 0:
                for child in self.edges[number][1]:
                    self._edges_unmet[child] += change
                    affected.append(child)
        return affected

    def parents(self, node: int) -> list[int]:
        return list(
            dict.fromkeys(parent for number in self._entering[node] for parent in self.edges[number][0])
        )

    def descendants(self, nodes: Iterable[int], through: Callable[[int], bool] = lambda _: True) -> set[int]:
        """Those reached by way of nodes that `through` accepts."""
        found: set[int] = set()
        followed: set[int] = set()
        pending = list(nodes)
        while pending:
            for number in self._leaving[pending.pop()]:
                if number not in followed:
                    followed.add(number)
                    new = [child for child in self.edges[number][1] if child not in found and through(child)]
                    found.update(new)
                    pending += new
        return found
