"""The layout of workflows, small and large."""

import random
from dataclasses import fields
from itertools import combinations

import pytest

from roost.protocol.rows import Edges, Node
from roost.web import graph

BLANK = dict.fromkeys(field.name for field in fields(Node))


def nodes(names, final=None):
    return [
        Node(
            **BLANK
            | {"number": n, "name": name, "status": "done", "kind": "final" if name == final else "job"}
        )
        for n, name in enumerate(names)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_every_edge_points_right_and_no_boxes_overlap(seed):
    chance = random.Random(seed)
    order = chance.sample(range(30), 30)
    pairs = [pair for pair in combinations(order, 2) if chance.random() < 0.12]
    drawing = graph.draw(nodes(map(str, range(30))), [Edges([a], [b]) for a, b in pairs], [])
    box_of = {node.number: box for box in drawing.boxes for node in box.nodes}
    assert len(box_of) == 30 and all(box_of[a].x < box_of[b].x for a, b in pairs)
    assert all(a.x != b.x or abs(a.y - b.y) > graph.HEIGHT for a, b in combinations(drawing.boxes, 2))
    assert all(graph.HEIGHT / 2 <= box.y <= drawing.height - graph.HEIGHT / 2 for box in drawing.boxes)


def test_wide_layers_fold_by_name_and_leave_the_critical_path_in_sight():
    names = [
        *(f"sim_{n}" for n in range(5000)),
        *(f"{kind}{n}" for kind in ("fit", "plot") for n in range(2500)),
    ]
    edges = [Edges(list(range(5000)), list(range(5000, 10_000)))]
    drawing = graph.draw(nodes([*names, "end"], final="end"), edges, [7, 5003])
    assert [(box.column, box.label, len(box.nodes), box.is_critical) for box in drawing.boxes] == [
        (0, "sim_7", 1, True),
        (0, "sim_*", 4999, False),
        (1, "fit3", 1, True),
        (1, "fit*", 2499, False),
        (1, "plot*", 2500, False),
        (2, "end", 1, False),
    ]
    assert sorted(drawing.lines.values()) == [False] * 5 + [True]


def test_a_long_chain_folds_into_few_columns():
    chain = range(20_000)
    drawing = graph.draw(nodes(f"step{n}" for n in chain), [Edges([n - 1], [n]) for n in chain[1:]], chain)
    assert len(drawing.boxes) == graph.MAX_COLUMNS and sum(len(box.nodes) for box in drawing.boxes) == 20_000
    assert list(drawing.lines.values()) == [True] * (graph.MAX_COLUMNS - 1)


def test_a_graph_that_is_not_loaded_yet_is_empty():
    assert graph.draw([], [], []).boxes == []
