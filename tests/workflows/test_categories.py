"""Which node is submitted next, in a workflow with many categories."""

import random

from roost.formats import dag
from roost.services.model.workflow import Workflow
from roost.services.workflow import advancing
from tests.counting import steps_of


def workflow_of(categories, chance):
    flow = Workflow(1, "ada", 0.0)
    flow.limits = {"max_jobs": 0, "max_idle": 0}
    flow.limit_categories(dict.fromkeys(filter(None, categories), 1))
    for number, category in enumerate(categories):
        flow.add_node(dag.Node(f"n{number}", "/", category=category, priority=chance.randrange(3)))
    return flow


def ready(flow, node):
    flow.move(node, "ready")
    flow.get_in_line(node, "submit")


def next_node(flow):
    line = advancing._next_line(flow)
    return line and flow.first_in(line)


def test_it_is_the_first_by_priority_whose_category_has_room():
    chance = random.Random(0)
    flow = workflow_of([chance.choice([None, *"abcde"]) for _ in range(30)], chance)
    for _ in range(3000):
        node, what = chance.choice(flow.nodes), chance.random()
        if what < 0.05:
            flow.limit_categories({chance.choice("abcde"): chance.randrange(3)})
        elif what < 0.5:
            ready(flow, node)
        elif what < 0.7:
            flow.move(node, "waiting")
        else:
            able = [each for each in flow.nodes if each.line and not flow.is_full(each.definition.category)]
            first = min(able, key=lambda each: (-each.definition.priority, each.number), default=None)
            assert next_node(flow) is first
            if first:
                flow.move(first, "queued")


def test_finding_it_costs_the_same_however_many_categories_are_full():
    def steps(count):
        flow = workflow_of([str(number // 2) for number in range(2 * count)], random.Random(0))
        for node in flow.nodes:
            ready(flow, node)
        while node := next_node(flow):
            flow.move(node, "queued")
        flow.move(flow.nodes[min(flow.under_way)], "done")
        return steps_of(lambda: flow.move(next_node(flow), "queued") or next_node(flow))

    assert steps(300) == steps(3)
