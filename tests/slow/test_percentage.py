"""examples/percentage at its full size."""

import pytest

from tests import percentage

PATIENCE_S = 900


@pytest.mark.timeout(PATIENCE_S + 60)
def test_the_recipe_stops_a_bag_of_1000_nodes(pool):
    percentage.generate(1000)
    manager = percentage.run(pool, "recipe.dag", patience_s=PATIENCE_S)
    # The one failure is the node whose script exited 124, so every other script found its job in the history.
    assert (manager["ExitCode"], manager["DAG_NodesFailed"]) == (0, 1)
    assert 749 <= manager["DAG_NodesDone"] < 749 + 2 * manager["DAGMan_MaxPostScripts"]


def test_stop_at_stops_a_bag_of_1000_nodes(pool):
    percentage.generate(1000)
    manager = percentage.run(pool, "stop-at.dag")
    assert (manager["ExitCode"], manager["DAG_NodesFailed"]) == (0, 0)
    assert 750 <= manager["DAG_NodesDone"] < 1000
