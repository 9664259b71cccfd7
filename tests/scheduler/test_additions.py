"""Jobs that are added to a cluster in the queue."""

import pytest

from roost.events.errors import RefusedError
from roost.protocol import commands
from tests.scheduler.simulation import Simulation

REQUESTS = {"RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}


def part(count=1, **shared):
    return commands.Describe(0, 0, count, REQUESTS | shared, {})


def test_added_jobs_wait_behind_the_clusters_limit_and_their_policy_is_heeded():
    pool = Simulation()
    cluster = pool.submit(2, {}, max_materialize=1)
    pool.command(commands.AddJobs(cluster, 2, [part(), part(PeriodicHold={"expr": "true"})]))
    for proc in range(3):
        assert pool.running() == [f"1.{proc}"]
        pool.tick()
        pool.exit(f"1.{proc}")
    pool.tick()
    assert pool.core.pool.clusters[cluster].facts(3).status == "held"


@pytest.mark.parametrize(
    ("first", "parts", "user", "message"),
    [
        (1, [part()], "ben", "belongs to ada"),
        (2, [part()], "ada", "has 1 jobs, not 2"),
        (1, [], "ada", "from 1 to"),
        (1, [part(), part(Owner="ben")], "ada", "kept by the pool"),
        (1, [part(), part(JobUniverse=11)], "ada", "a cluster of its own"),
        (1, [part(Note="x" * 300_000)] * 2, "ada", "400 KiB"),
    ],
    ids=range(6),
)
def test_a_refused_addition_changes_nothing(first, parts, user, message):
    pool = Simulation()
    cluster = pool.submit(1, {})
    with pytest.raises(RefusedError, match=message):
        pool.command(commands.AddJobs(cluster, first, parts), user)
    assert pool.core.pool.clusters[cluster].described == pool.core.pool.jobs_by_owner["ada"] == 1
