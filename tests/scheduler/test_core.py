"""The scheduler's core under seeded random commands and reports, with its invariants checked at each step."""

from collections import Counter

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.selection import Selection
from roost.services.scheduler.runs import early_matching
from tests.scheduler.simulation import SETTINGS, Simulation, snapshot


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_overcommitted_why_agrees_with_the_matcher_and_sql_agrees_with_the_scheduler(
    seed, monkeypatch
):
    monkeypatch.setattr(early_matching, "SHORT_RUNS", 1)
    simulation = Simulation(seed, **SETTINGS, short_run=seed % 2 * 1e6)
    for _ in range(400):
        simulation.step()
        simulation.check()
        if simulation.random.random() < 0.2:
            simulation.tick(0)
            simulation.check_why()
    completions = Counter((event.cluster, event.proc) for event in simulation.events(ev.JobCompleted))
    closings = Counter(event.run_id for event in simulation.events(ev.RunClosed))
    assert set(completions.values()) == set(closings.values()) == {1}
    expected = snapshot(simulation.core.pool)
    queue = simulation.views().queue()
    assert [(job.cluster, job.proc) for job in queue] == sorted(expected)
    for job in queue:
        facts = expected[job.cluster, job.proc]._asdict()
        del facts["details"]  # They are no column, and tests/lifecycle compares them.
        for name, value in facts.items():
            found = getattr(job, name)
            assert (found.timestamp() if hasattr(found, "timestamp") else found) == value, (job.id, name)


def test_jobs_start_by_priority_then_in_order_and_past_those_that_do_not_fit():
    simulation = Simulation()
    blocker = simulation.submit(5, {})
    columns = {"JobPrio": [0, 7, 9, 7], "RequestMemory": [1, 1, 5000, 1]}
    cluster = simulation.submit(4, {}, columns)
    simulation.command(commands.Act("remove", Selection.of(blocker), force=True))
    assert [match.proc for match in simulation.events(ev.JobMatched) if match.cluster == cluster] == [1, 3, 0]


def test_rank_chooses_among_the_machines_with_room():
    simulation = Simulation()
    simulation.submit(4, {"Rank": {"expr": 'Machine == "b"'}})
    assert [match.machine for match in simulation.events(ev.JobMatched)] == ["b", "b", "b", "a"]


def test_only_the_owner_or_an_administrator_changes_a_job():
    simulation = Simulation()
    hold = commands.Act("hold", Selection.of(simulation.submit(2, {})))
    assert simulation.command(hold, user="ben") == vars(commands.ActionResult(denied=2))
    assert simulation.command(hold, user="admin")["changed"] == 2
    cluster = simulation.command(commands.Reserve("host"))["cluster"]
    with pytest.raises(RefusedError, match="not a submission of yours"):
        simulation.command(commands.Describe(cluster, 0, 1, {}, {}), user="ben")


def test_long_columns_of_any_text_give_each_job_its_own_value():
    pool, texts = Simulation(machines=[]), [f"{'é😀' * (number % 3)}{number or ''}" for number in range(100)]
    mixed = [None, 7, *texts[2:]]
    cluster = pool.core.pool.clusters[pool.submit(100, {}, {"Args": texts, "Note": mixed})]
    assert [cluster.value(proc, "Args") for proc in range(100)] == texts
    assert [cluster.stored_ad(proc).get("Note") for proc in range(100)] == mixed
