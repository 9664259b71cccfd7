"""Laying out a workflow's graph, from left to right.

A small graph has a box for each node. A large one is folded until a person can read it: a wide layer gets a
box for each family of names in each splice, such as `fit_1` to `fit_900`, and a long graph a box for several
layers. Nodes in trouble are never folded in with the others.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from roost.protocol.rows import Edges, Node

MAX_COLUMNS = 40
MAX_ROWS = 12
MAX_FAMILIES = 16
MAX_TROUBLED_ALONE = 4
# The worst comes first.
TROUBLES = ("failed", "failing", "held")
# In pixels.
WIDTH, HEIGHT, ACROSS, DOWN, LANE, MARGIN = 164, 54, 48, 10, 10, 8
_SWEEPS = 4


@dataclass(eq=False)
class Box:
    """One node or several. With none, it is a lane that takes an edge past a column."""

    column: int
    nodes: list[Node] = field(default_factory=list)
    is_critical: bool = False
    statuses: Counter[str] = field(default_factory=Counter)
    y: float = 0

    @property
    def x(self) -> int:
        return MARGIN + self.column * (WIDTH + ACROSS)

    @property
    def splice(self) -> str:
        """The splices that its nodes are in, which their names begin with."""
        splices = {_splice(node) for node in self.nodes}
        return splices.pop() if len(splices) == 1 else f"{len(splices):,} splices"

    @property
    def label(self) -> str:
        first = self.nodes[0].name.rpartition("+")[2]
        if len(self.nodes) == 1:
            return first
        families = set(map(_family, self.nodes))
        return families.pop() if len(families) == 1 else f"{first}, …"

    @property
    def status(self) -> str:
        """That of its worst node, or of all its nodes."""
        troubles = [status for status in TROUBLES if self.statuses[status]]
        return troubles[0] if troubles else next(iter(self.statuses)) if len(self.statuses) == 1 else "mixed"


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    lines: dict[str, bool]
    """Each SVG path, and whether it is on the critical path."""
    width: float
    height: float


def draw(
    nodes: Sequence[Node], edges: Sequence[Edges], critical: Sequence[int], states: Sequence[str]
) -> Drawing:
    """`nodes` and their `states` are in order of number. `critical` has the critical path's numbers."""
    boxes = _fold(nodes, _layers(nodes, edges), set(critical), states)
    box_of = {node.number: box for box in boxes for node in box.nodes}
    pairs = {
        (tail, head): False
        for each in edges
        for heads in [dict.fromkeys(box_of[child] for child in each.children)]
        for tail in dict.fromkeys(box_of[parent] for parent in each.parents)
        for head in heads
    }
    pairs |= {(box_of[tail], box_of[head]): True for tail, head in pairwise(critical)}
    lanes: dict[tuple[Box, int], Box] = {}
    hops: dict[tuple[Box, Box], bool] = defaultdict(bool)
    for (tail, head), is_critical in pairs.items():
        if tail.column < head.column:
            passed = [lanes.setdefault((tail, n), Box(n)) for n in range(tail.column + 1, head.column)]
            for hop in pairwise([tail, *passed, head]):
                hops[hop] |= is_critical
    height = _place([*boxes, *lanes.values()], list(hops))
    lines = {_line(*hop): hops[hop] for hop in sorted(hops, key=hops.__getitem__)}
    return Drawing(boxes, lines, max((box.x for box in boxes), default=0) + WIDTH + MARGIN, height)


def _layers(nodes: Sequence[Node], edges: Sequence[Edges]) -> list[int]:
    """For each node, the length of the longest chain of its ancestors. Edges are never multiplied out."""
    layers, open_sets = [0] * len(nodes), [0] * len(nodes)
    open_parents = [len(each.parents) for each in edges]
    sets_of = defaultdict(list)
    for index, each in enumerate(edges):
        for parent in each.parents:
            sets_of[parent].append(index)
        for child in each.children:
            open_sets[child] += 1
    placed = [number for number, count in enumerate(open_sets) if not count]
    for number in placed:
        for index in sets_of.get(number, ()):
            open_parents[index] -= 1
            if not open_parents[index]:
                layer = 1 + max(layers[parent] for parent in edges[index].parents)
                for child in edges[index].children:
                    layers[child] = max(layers[child], layer)
                    open_sets[child] -= 1
                    if not open_sets[child]:
                        placed.append(child)
    after_all = 1 + max(layers, default=0)
    return [after_all if node.kind == "final" else layers[node.number] for node in nodes]


def _fold(nodes: Sequence[Node], layers: list[int], critical: set[int], states: Sequence[str]) -> list[Box]:
    layers_each = max(layers, default=0) // MAX_COLUMNS + 1
    columns = defaultdict(list)
    for node in nodes:
        columns[layers[node.number] // layers_each].append(node)
    boxes = []
    for column, members in sorted(columns.items()):
        troubled = [node for node in members if states[node.number] in TROUBLES]
        rest = [node for node in members if states[node.number] not in TROUBLES]
        groups = [[node] for node in troubled] if len(troubled) <= MAX_TROUBLED_ALONE else _by_name(troubled)
        if layers_each > 1:
            groups.append(rest)
        elif len(members) <= MAX_ROWS:
            groups = [[node] for node in members]
        else:
            groups += [[node] for node in rest if node.number in critical]
            groups += _by_name([node for node in rest if node.number not in critical])
        for group in filter(None, groups):
            is_critical = any(node.number in critical for node in group)
            boxes.append(Box(column, group, is_critical, Counter(states[node.number] for node in group)))
    return boxes


def _by_name(nodes: list[Node]) -> list[list[Node]]:
    """The finest grouping that gives few enough boxes."""
    keys: list[Callable[[Node], object]] = [lambda node: (_splice(node), _family(node)), _family, _splice]
    for key in keys:
        groups = defaultdict(list)
        for node in nodes:
            groups[key(node)].append(node)
        if len(groups) <= MAX_FAMILIES:
            return list(groups.values())
    return [nodes]


def _splice(node: Node) -> str:
    return node.name.rpartition("+")[0]


def _family(node: Node) -> str:
    return re.sub("[0-9]+", "*", node.name.rpartition("+")[2])


def _place(boxes: list[Box], hops: list[tuple[Box, Box]]) -> float:
    """Sets each box's middle near those of its neighbours, so that few lines cross. Returns the height."""
    columns, tails, heads = defaultdict(list), defaultdict(list), defaultdict(list)
    for box in boxes:
        columns[box.column].append(box)
    for tail, head in hops:
        tails[head].append(tail)
        heads[tail].append(head)
    for sweep in range(2 * _SWEEPS + 1):
        neighbours = heads if sweep % 2 else tails
        for _, column in sorted(columns.items(), reverse=bool(sweep % 2)):
            wanted = {box: fmean(other.y for other in neighbours[box] or [box]) for box in column}
            column.sort(key=wanted.__getitem__)
            top = -sum(map(_room, column)) / 2
            for box in column:
                box.y, top = top + _room(box) / 2, top + _room(box)
    height = max((sum(map(_room, column)) for column in columns.values()), default=0) + MARGIN
    for box in boxes:
        box.y += height / 2
    return height


def _room(box: Box) -> int:
    return HEIGHT + DOWN if box.nodes else LANE


def _line(tail: Box, head: Box) -> str:
    begin, middle = tail.x + WIDTH, head.x - ACROSS / 2
    curve = f"M{begin} {tail.y:g}C{middle:g} {tail.y:g} {middle:g} {head.y:g} {head.x} {head.y:g}"
    return curve if head.nodes else f"{curve}h{WIDTH}"
