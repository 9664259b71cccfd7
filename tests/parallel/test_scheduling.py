"""How the scheduler's core starts and ends a parallel job, step by step. The machines have 2 and 3 cpus."""

import pytest

from roost.events import models as ev
from roost.protocol import commands
from roost.protocol.selection import Selection
from tests.scheduler.simulation import Simulation, snapshot

PARALLEL = {"JobUniverse": 11}


@pytest.fixture
def pool():
    return Simulation()


def statuses(pool):
    return [job.status for job in snapshot(pool.core.pool).values()]


def matches(pool):
    return [run.match for run in pool.core.pool.runs.values()]


def start_ranks(pool, count, **attributes):
    cluster = pool.submit(count, PARALLEL | attributes)
    return [pool.start(f"{cluster}.{rank}") for rank in range(count)]


def obey_evictions(pool):
    for run in [run for run in pool.core.pool.runs.values() if run.eviction and not run.final_report]:
        pool.report(run.match, ev.RunEvicted, reason="asked")


def act(pool, action, jobs):
    pool.command(commands.Act(action, Selection.of(jobs)))


def completions(pool):
    return sorted((event.proc, event.exit_code) for event in pool.events(ev.JobCompleted))


def test_no_rank_starts_until_all_fit(pool):
    pool.submit(2, {})
    pool.submit(4, PARALLEL)
    assert pool.running() == ["1.0", "1.1"]
    pool.exit("1.0")
    ranks = matches(pool)[1:]
    assert [match.proc for match in ranks] == [0, 1, 2, 3]
    assert all(match.hosts == [each.machine for each in ranks] for match in ranks)


def test_a_job_larger_than_the_pool_takes_nothing_and_blocks_nobody(pool):
    pool.submit(6, PARALLEL)
    pool.tick(10_000)
    pool.submit(1, {})
    assert pool.running() == ["2.0"]


def test_small_jobs_do_not_starve_it():
    pool = Simulation(hold_room_after=10)
    pool.submit(5, {})
    pool.submit(5, PARALLEL)
    pool.submit(100, {})
    for _ in range(12):
        if "2.0" not in pool.running():
            pool.tick(20)
            pool.exit(pool.running()[0])
    assert pool.running() == [f"2.{rank}" for rank in range(5)]


def test_ranks_that_need_one_port_go_to_different_machines(pool):
    pool.submit(2, PARALLEL | {"HostPorts": "80"})
    assert sorted(match.machine for match in matches(pool)) == ["a", "b"]


def test_ranks_are_cleared_only_when_all_are_staged(pool):
    pool.submit(3, PARALLEL)
    for match in matches(pool):
        assert not pool.events(ev.RunCleared)
        pool.report(match, ev.RunAccepted)
        pool.report(match, ev.RunStaged)
    assert [event.proc for event in pool.events(ev.RunCleared)] == [0, 1, 2]


def test_rank_zero_ends_the_job(pool):
    start_ranks(pool, 3)
    pool.exit("1.2")
    assert not pool.events(ev.EvictionAsked) and not completions(pool)
    pool.exit("1.0")
    assert [(event.proc, event.cause) for event in pool.events(ev.EvictionAsked)] == [(1, "finished")]
    obey_evictions(pool)
    assert completions(pool) == [(0, 0), (1, 0), (2, 0)]


def test_a_failing_rank_ends_the_job_with_its_code(pool):
    start_ranks(pool, 3)
    pool.exit("1.1", 9)
    obey_evictions(pool)
    assert completions(pool) == [(0, 9), (1, 9), (2, 9)]


@pytest.mark.parametrize("code", [0, 9])
def test_a_job_can_wait_for_all_its_ranks(pool, code):
    start_ranks(pool, 3, ParallelShutdownPolicy="WAIT_FOR_ALL")
    pool.exit("1.0")
    pool.exit("1.1", code)
    assert not pool.events(ev.EvictionAsked) and not completions(pool)
    pool.exit("1.2")
    assert completions(pool) == [(0, code), (1, code), (2, code)]


@pytest.mark.parametrize("ending", [ev.RunEvicted, ev.RunLost])
def test_all_run_again_when_one_is_lost_even_those_that_had_exited(pool, ending):
    ranks = start_ranks(pool, 3)
    pool.exit("1.2")
    pool.report(ranks[1], ending, reason="gone")
    assert pool.running() == ["1.0"]
    pool.restart()
    obey_evictions(pool)
    assert [(match.proc, match.run) for match in matches(pool)] == [(0, 2), (1, 2), (2, 2)]
    assert not completions(pool)


def test_a_held_rank_keeps_the_rest_waiting(pool):
    start_ranks(pool, 3)
    act(pool, "hold", "1.1")
    obey_evictions(pool)
    assert (statuses(pool), pool.running()) == (["idle", "held", "idle"], [])
    act(pool, "release", "1.1")
    assert pool.running() == ["1.0", "1.1", "1.2"]


def test_removing_one_rank_removes_all(pool):
    start_ranks(pool, 3)
    act(pool, "remove", "1.1")
    obey_evictions(pool)
    assert (statuses(pool), pool.running()) == ([], [])


def test_a_retry_is_of_all_ranks(pool):
    start_ranks(pool, 2, OnExitRemove={"expr": "ExitCode == 0"})
    pool.exit("1.1", 1)
    obey_evictions(pool)
    assert [(match.proc, match.run) for match in matches(pool)] == [(0, 2), (1, 2)]


@pytest.mark.parametrize("stays", [False, True])
def test_a_rank_never_runs_again_without_those_that_completed(pool, stays):
    start_ranks(pool, 2, OnExitHold={"expr": "ProcId == 1"}, LeaveJobInQueue=stays)
    pool.exit("1.0")
    obey_evictions(pool)
    assert statuses(pool)[-1] == "held"
    act(pool, "release", "1.1")
    assert pool.running() == [] and "idle" not in statuses(pool)


def test_more_memory_for_one_rank_is_more_for_all(pool):
    ranks = start_ranks(pool, 2, RetryRequestMemory=300)
    pool.report(ranks[1], ev.RunFailed, reason="too large", code=34, exceeded="memory")
    obey_evictions(pool)
    assert [(match.run, match.memory_mb) for match in matches(pool)] == [(2, 300), (2, 300)]


def test_why_says_that_the_ranks_do_not_all_fit(pool):
    pool.submit(6, PARALLEL)
    for job in ("1.0", "1.5"):
        assert "6 ranks" in str(pool.why(job))
