"""Finding a cycle, in time that grows with the edges as they are written."""

from collections.abc import Iterator, Sequence

from roost.formats.dag.model import Edge


def find_cycle(node_count: int, edges: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[int] | None:
    """Nodes that are each a parent of the next, and the last of the first. None if there is no cycle."""
    # Each edge is a vertex of its own between its parents and children, so that it is never multiplied out.
    leaving: list[list[int]] = [[] for _ in range(node_count)]
    for vertex, (parents, _) in enumerate(edges, node_count):
        for parent in parents:
            leaving[parent].append(vertex)
    successors = [*leaving, *(children for _, children in edges)]
    is_seen = bytearray(len(successors))
    path: dict[int, Iterator[int]] = {}
    for start in range(node_count):
        if not is_seen[start]:
            is_seen[start] = True
            path[start] = iter(successors[start])
        while path:
            vertex, untried = path.popitem()
            for successor in untried:
                if successor in path:
                    walk = [*path, vertex]
                    return [one for one in walk[walk.index(successor) :] if one < node_count]
                if not is_seen[successor]:
                    is_seen[successor] = True
                    path[vertex] = untried
                    path[successor] = iter(successors[successor])
                    break
    return None


def by_strength(edges: Sequence[Edge], weak: Sequence[int]) -> tuple[list[Edge], list[Edge]]:
    """The strong edges, and the weak ones, whose indexes are given."""
    indexes = set(weak)
    return (
        [edge for index, edge in enumerate(edges) if index not in indexes],
        [edge for index, edge in enumerate(edges) if index in indexes],
    )
