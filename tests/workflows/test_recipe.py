"""Each way to stop a bag of nodes at 75%, on a bag whose last quarter can never run."""

import json
from pathlib import Path

import pytest

from tests import percentage
from tests.pools import script


@pytest.fixture(autouse=True)
def bag(pool):
    percentage.generate(8)
    for path in Path().glob("*.dag"):
        stuck = "".join(f'VARS node{number} requirements="false"\n' for number in (6, 7))
        path.write_text(path.read_text() + stuck)


def ending(manager):
    return manager["ExitCode"], manager["DAG_NodesDone"], list(Path().glob("*.rescue*"))


def test_the_recipe_aborts_on_the_sixth_success(pool):
    assert ending(percentage.run(pool, "recipe.dag", "-maxpost 1")) == (0, 5, [])


def test_the_recipe_with_counts_from_script_macros(pool):
    script("count.sh", "(( 100 * ($2 + 1) >= 75 * $1 )) && exit 124; exit $3")
    path = Path("recipe.dag")
    path.write_text(path.read_text().replace("enough.py $JOBID", "count.sh $NODE_COUNT $DONE_COUNT"))
    assert ending(percentage.run(pool, "recipe.dag", "-maxpost 1")) == (0, 5, [])


def test_stop_at_needs_no_script(pool):
    assert ending(percentage.run(pool, "stop-at.dag")) == (0, 6, [])
    # The two nodes that were cut short did not fail.
    metrics = json.loads(Path("stop-at.dag.metrics").read_text())
    assert (metrics["jobs_succeeded"], metrics["jobs_failed"], metrics["total_jobs_run"]) == (6, 0, 6)
