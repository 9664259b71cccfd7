"""A workflow's edges, and which nodes they let go.

An edge joins many parents to many children and is never multiplied out: it counts its parents that are not
done, and a child counts its edges that are not met. A weak edge also takes a failed parent for done.
"""

from collections.abc import Callable, Iterable

from roost.formats.dag.model import Edge


class Graph:
    def __init__(self) -> None:
        self.edges: list[Edge] = []
        self._weak: set[int] = set()
        self._parents_left: list[int] = []
        self._leaving: list[list[int]] = []
        self._entering: list[list[int]] = []
        self._edges_unmet: list[int] = []

    def add_node(self) -> None:
        self._leaving.append([])
        self._entering.append([])
        self._edges_unmet.append(0)

    def add_edge(self, edge: Edge, is_weak: bool, status_of: Callable[[int], str]) -> None:
        (parents, children), number = edge, len(self.edges)
        if is_weak:
            self._weak.add(number)
        left = sum(not self._meets(number, status_of(parent)) for parent in parents)
        self.edges.append(edge)
        self._parents_left.append(left)
        for parent in parents:
            self._leaving[parent].append(number)
        for child in children:
            self._entering[child].append(number)
            self._edges_unmet[child] += left > 0

    def is_free(self, node: int) -> bool:
        return self._edges_unmet[node] == 0

    def mark(self, node: int, before: str, status: str) -> list[int]:
        """Note a node's new status. Returns the children whose edges it met or broke."""
        affected = []
        for number in self._leaving[node]:
            if not (change := self._meets(number, before) - self._meets(number, status)):
                continue
            was_met = self._parents_left[number] == 0
            self._parents_left[number] += change
            if was_met or self._parents_left[number] == 0:
                for child in self.edges[number][1]:
                    self._edges_unmet[child] += change
                    affected.append(child)
        return affected

    def _meets(self, edge: int, status: str) -> bool:
        return status == "done" or (status == "failed" and edge in self._weak)

    def has_only_weak_children(self, node: int) -> bool:
        return bool(self._leaving[node]) and self._weak.issuperset(self._leaving[node])

    def blocked_by(self, failed: Iterable[int], through: Callable[[int], bool]) -> set[int]:
        """As `descendants`. A weak edge helps only the children of a node that itself has run."""
        strong = {number for node in failed for number in self._leaving[node]} - self._weak
        children = set(filter(through, {child for number in strong for child in self.edges[number][1]}))
        return children | self.descendants(children, through)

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
