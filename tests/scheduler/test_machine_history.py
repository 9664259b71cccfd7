"""What a job remembers of its machines, in the scheduler's core."""

from roost.events import models as ev
from tests.scheduler.simulation import Simulation


def test_a_declined_run_is_not_remembered():
    pool = Simulation()
    pool.submit(1, {"LastMatchListLength": 3})
    pool.report(pool.start("1.0"), ev.RunEvicted, reason="its owner is back")
    pool.report(pool.core.pool.runs[1, 0].match, ev.RunDeclined, reason="no room")
    first, _, third = (f"slot1_{each.slot}@{each.machine}" for each in pool.events(ev.JobMatched))
    remembered = [pool.core.pool.clusters[1].value(0, f"LastMatchName{place}") for place in range(3)]
    assert remembered == [third, first, {"expr": "undefined"}]


def test_a_job_that_remembers_nothing_costs_no_edit():
    pool = Simulation()
    pool.submit(2, {"Arguments": "$(plain)"})
    assert pool.events(ev.JobMatched) and not pool.events(ev.JobsEdited)


def test_no_part_of_an_environment_is_remembered():
    pool = Simulation()
    pool.submit(1, {"Environment": "TOKEN=$$(Token:secret) CPUS=$$(Cpus)"})
    [edit] = pool.events(ev.JobsEdited)
    assert edit.attributes == {"MATCH_Cpus": 1}
