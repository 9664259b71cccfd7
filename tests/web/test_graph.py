"""The layout of workflows, small and large."""

import random
from dataclasses import fields
from itertools import combinations

import pytest

from roost.protocol.rows import Edges, Node
from roost.web import graph

BLANK = dict.fromkeys(field.name for field in fields(Node))


def draw(nodes, edges, critical, failed=()):
    return graph.draw(
        nodes, edges, critical, ["failed" if n in failed else "done" for n in range(len(nodes))]
    )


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
    drawing = draw(nodes(map(str, range(30))), [Edges([a], [b]) for a, b in pairs], [])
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
    drawing = draw(nodes([*names, "end"], final="end"), edges, [7, 5003])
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
    drawing = draw(nodes(f"step{n}" for n in chain), [Edges([n - 1], [n]) for n in chain[1:]], chain)
    assert len(drawing.boxes) == graph.MAX_COLUMNS and sum(len(box.nodes) for box in drawing.boxes) == 20_000
    assert list(drawing.lines.values()) == [True] * (graph.MAX_COLUMNS - 1)


def test_a_graph_that_is_not_loaded_yet_is_empty():
    assert draw([], [], []).boxes == []


@pytest.mark.parametrize("failed", [{777}, set(range(100, 900, 7))])
@pytest.mark.parametrize("is_chain", [False, True])
def test_no_box_hides_a_failed_node(failed, is_chain):
    edges = [Edges([n - 1], [n]) for n in range(1, 1000)] if is_chain else []
    boxes = draw(nodes(f"step{n}" for n in range(1000)), edges, [], failed).boxes
    assert {node.number for box in boxes if box.status == "failed" for node in box.nodes} == failed


@pytest.mark.parametrize(
    ("splices", "expected"),
    [
        (2, [("s0", "fit*"), ("s0", "plot*"), ("s1", "fit*"), ("s1", "plot*")]),
        (50, [("50 splices", "fit*"), ("50 splices", "plot*")]),
    ],
)
def test_splices_are_kept_apart_while_they_are_few_and_stages_always(splices, expected):
    names = [f"s{s}+{stage}{n}" for s in range(splices) for stage in ("fit", "plot") for n in range(9)]
    assert [(box.splice, box.label) for box in draw(nodes(names), [], []).boxes] == expected
