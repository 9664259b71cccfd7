"""Early matches of short jobs, step by step on the scheduler's core."""

import pytest

from roost.events import models as ev
from roost.protocol import commands
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.protocol.selection import Selection
from roost.services.scheduler.runs import early_matching
from tests.scheduler.simulation import Simulation


@pytest.fixture
def pool():
    """One slot, whose job 1.8 has a line behind it."""
    pool = Simulation(machines=[("a", 1)], short_run=0.1)
    pool.submit(100, {})
    for proc in range(early_matching.SHORT_RUNS):
        assert pool.running() == [f"1.{proc}"]
        pool.exit(f"1.{proc}")
    return pool


def statuses(pool, jobs):
    return [job.status for job in pool.views().jobs(jobs)]


def test_early_match_holds_nothing_and_is_idle_until_the_run_ahead_is_closed(pool):
    assert pool.running() == [f"1.{proc}" for proc in range(8, 9 + early_matching.MAX_IN_LINE)]
    assert statuses(pool, "1.8-10") == ["running", "idle", "idle"]
    assert "in line for a slot" in pool.why("1.9").reason
    pool.exit("1.8")
    [machine] = pool.views().machines()
    assert (machine.live_runs, machine.free_cpus, pool.core.pool.machines["a"].free("cpus")) == (1, 0, 0)
    assert statuses(pool, "1.8-10") == ["completed", "running", "idle"]


@pytest.mark.parametrize(("user", "attributes"), [("ben", {}), ("ada", {"JobPrio": 5})])
def test_line_is_not_refilled_past_another_account_or_a_higher_priority(pool, user, attributes):
    newcomer = pool.submit(1, attributes, user=user)
    for job in pool.running():
        pool.now += 0.001
        pool.exit(job)
    assert pool.running()[0] == f"{newcomer}.0"


def exit_with_outputs(pool, job, disk_kb=1):
    pool.report(
        match := pool.start(job), ev.RunExited, exit_code=0, outbox="box", usage=ev.Usage(disk_kb=disk_kb)
    )
    return lambda: pool.report(match, ev.OutputsLanded, files=1, output_bytes=1)


@pytest.mark.parametrize(("disk_kb", "in_line"), [(1, early_matching.MAX_IN_LINE), (SMALL_SCRATCH_KB + 1, 0)])
def test_jobs_with_outputs_line_up_only_if_those_are_small(disk_kb, in_line):
    pool = Simulation(machines=[("a", 1)], short_run=0.1)
    pool.submit(100, {})
    for proc in range(early_matching.SHORT_RUNS):
        exit_with_outputs(pool, f"1.{proc}", disk_kb)()
    assert len(pool.running()) == 1 + in_line


@pytest.mark.parametrize(
    ("staged_s", "ended_s", "in_line"), [(0.12, 0.125, 3), (0, 0.125, 0), (0.5, 0.51, 0)]
)
def test_a_short_program_lines_up_although_its_inputs_are_slow_to_come(staged_s, ended_s, in_line):
    pool = Simulation(machines=[("a", 1)], short_run=0.1)
    pool.submit(100, {})
    for proc in range(early_matching.SHORT_RUNS):
        match = pool.core.pool.runs[1, proc].match
        for kind in (ev.RunAccepted, ev.RunStaged, ev.RunStarted):
            pool.report(match, kind, elapsed_s=staged_s)
        pool.report(match, ev.RunExited, exit_code=0, elapsed_s=ended_s)
    assert len(pool.running()) == 1 + in_line


def test_outputs_may_land_in_any_order_and_the_line_stays_full_meanwhile(pool):
    land_first, land_second = exit_with_outputs(pool, "1.8"), exit_with_outputs(pool, "1.9")
    land_second()
    assert statuses(pool, "1.8-10") == ["running", "completed", "idle"]
    assert len(pool.running()) == 1 + early_matching.MAX_IN_LINE
    land_first()
    assert statuses(pool, "1.8-10") == ["completed", "completed", "running"]
    assert pool.views().machines()[0].free_cpus == pool.core.pool.machines["a"].free("cpus") == 0


def test_declined_job_is_matched_again_in_its_turn_and_not_early(pool):
    for job in pool.running()[1:]:
        pool.report(pool.core.pool.runs[1, int(job[2:])].match, ev.RunDeclined, reason="slow")
    pool.exit("1.8")
    assert [(run.id, run.match.run, run.is_early) for run in pool.core.pool.runs.values()] == [
        ("1.9", 2, False)
    ]


def test_job_that_is_held_or_edited_in_line_is_taken_back(pool):
    pool.command(commands.Act("hold", Selection.of("1.9")))
    pool.command(commands.Edit(Selection.of("1.10"), {"Args": "other"}))
    assert [event.proc for event in pool.events(ev.EvictionAsked)] == [9, 10]
    pool.exit("1.8")
    assert statuses(pool, "1.9-10") == ["held", "idle"]


def test_policy_that_depends_on_time_is_enforced_in_line_too():
    pool = Simulation(machines=[("a", 1)], short_run=0.1)
    pool.submit(12, {"PeriodicRemove": {"expr": f"JobStatus == 1 && time() > {pool.now + 5}"}})
    for proc in range(early_matching.SHORT_RUNS):
        pool.exit(f"1.{proc}")
    pool.tick(1)
    assert pool.running() == ["1.8", "1.9", "1.10", "1.11"]
    pool.tick(5)
    assert statuses(pool, "1.8-11") == ["running", "removed", "removed", "removed"]


@pytest.mark.parametrize(("home_cluster", "in_line"), [(7, 3), (8, 0)])
def test_the_batches_of_a_flocked_cluster_share_a_line(home_cluster, in_line):
    pool = Simulation(machines=[("a", 1)], short_run=0.1)
    pool.submit(early_matching.SHORT_RUNS, {"FlockedJob": "7.0"})
    pool.submit(4, {"FlockedJob": f"{home_cluster}.8"})
    for proc in range(early_matching.SHORT_RUNS):
        pool.exit(f"1.{proc}")
    assert len(pool.running()) == 1 + in_line
