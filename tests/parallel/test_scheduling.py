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


def on(machine):
    return {"expr": f'TARGET.Machine == "{machine}"'}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Requirements": [on("b"), on("a"), on("a")]}, [("b", 1), ("a", 1), ("a", 1)]),
        ({"Requirements": [True, True, True, on("a"), on("a")]}, [("b", 1)] * 3 + [("a", 1)] * 2),
        ({"RequestCpus": [1, 1, 3]}, [("a", 1), ("a", 1), ("b", 3)]),
        ({"RequestCpus": [1, 2, 2]}, [("b", 1), ("a", 2), ("b", 2)]),
        ({"HostPorts": ["80", "80,81"]}, [("a", 1), ("b", 1)]),
    ],
)
def test_each_rank_goes_where_its_own_needs_are_met(pool, columns, expected):
    pool.submit(len(expected), PARALLEL, columns)
    assert [(match.machine, match.cpus) for match in matches(pool)] == expected
    assert matches(pool)[0].hosts == [machine for machine, _ in expected]
    assert not pool.warnings


def test_ranks_get_the_gpus_that_suit_each(pool):
    wanted = [{"expr": "Capability >= 7"}, {"expr": "Capability < 8"}]
    pool.submit(2, PARALLEL | {"RequestGPUs": 1}, {"RequireGPUs": wanted})
    assert [match.gpus for match in matches(pool)] == [["GPU-a0"], ["GPU-b0"]]


def test_unlike_ranks_wait_together_for_the_machine_that_one_needs(pool):
    pool.submit(1, {"Requirements": on("b")})
    pool.submit(2, PARALLEL, {"RequestCpus": [1, 3]})
    assert pool.running() == ["1.0"] and pool.why("2.0").can_run
    pool.exit("1.0")
    assert pool.running() == ["2.0", "2.1"]


def test_a_rank_that_fits_nowhere_is_named_and_can_be_edited(pool):
    pool.submit(2, PARALLEL, {"RequestCpus": [1, 9]})
    assert "9 cpus" in pool.warnings[0] and not pool.why("1.0").can_run
    pool.command(commands.Edit(Selection.of("1.1"), {"RequestCpus": 2}))
    assert [match.cpus for match in matches(pool)] == [1, 2]


def test_unlike_ranks_that_each_fit_but_not_together_take_nothing(pool):
    pool.submit(3, PARALLEL, {"RequestCpus": [3, 2, 1]})
    assert not pool.running() and "could never hold them all" in pool.why("1.0").reason
