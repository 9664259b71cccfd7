"""`noop_job` and `retry_request_disk`, in the scheduler's core."""

from roost.events import models as ev
from roost.protocol import commands
from roost.protocol.selection import JobRange, Selection
from roost.services.scheduler.core import Core
from roost.services.scheduler.jobs.noops import MAX_AT_ONCE
from tests.scheduler.simulation import Simulation

NOOP = {"IsNoopJob": True}


def completions(pool):
    return [
        (event.cluster, event.proc, event.exit_code, event.exit_signal)
        for event in pool.events(ev.JobCompleted)
    ]


def test_it_needs_no_machine_and_its_code_wins_over_its_signal():
    pool = Simulation(machines=())
    pool.submit(3, NOOP, {"NoopJobExitCode": [None, 7, None], "NoopJobExitSignal": [None, 9, 9]})
    assert completions(pool) == [(1, 0, 0, None), (1, 1, 7, None), (1, 2, None, 9)]


def test_many_take_several_rounds_and_none_is_matched_even_after_a_restart():
    pool = Simulation()
    count = 5 * MAX_AT_ONCE
    pool.submit(count, {"IsNoopJob": {"expr": f"ProcId != {count - 1}"}})
    assert pool.core.is_cut_short and not pool.running()
    pool.core = Core(pool.core.state, 100, pool.settings)
    while pool.core.is_cut_short:
        pool.record(pool.core.go_on(pool.now))
    assert len(completions(pool)) == count - 1 and pool.running() == [f"1.{count - 1}"]


def test_withheld_jobs_complete_as_they_are_let_in():
    pool = Simulation()
    pool.submit(5, NOOP, max_materialize=1)
    assert len(completions(pool)) == 5 and not pool.events(ev.JobMatched)


def test_an_edit_switches_off_a_waiting_job_and_a_held_one_at_its_release():
    pool = Simulation(machines=(("a", 1),))
    pool.submit(3, {})
    pool.command(commands.Act("hold", Selection.of("1.2")))
    pool.command(commands.Edit(Selection.of(1), NOOP))
    assert completions(pool) == [(1, 1, 0, None)] and pool.running() == ["1.0"]
    pool.command(commands.Act("release", Selection.of("1.2")))
    assert completions(pool)[1:] == [(1, 2, 0, None)]


def test_it_still_waits_for_the_jobs_that_it_is_to_run_after():
    pool = Simulation()
    pool.submit(1, {})
    pool.command(commands.Reserve("host", (JobRange(1, 1),)))
    pool.command(commands.Describe(2, 0, 1, NOOP, {}))
    pool.command(commands.Submit(2, 1))
    assert not completions(pool)
    pool.exit("1.0")
    assert [job[0] for job in completions(pool)] == [1, 2] and len(pool.events(ev.JobMatched)) == 1


def test_a_job_that_was_killed_for_its_disk_runs_again_with_more_until_there_is_no_more():
    pool = Simulation()
    pool.submit(1, {"RetryRequestDisk": {"expr": "RequestDisk < 500 ? 500 : undefined"}})
    for _ in range(2):
        pool.report(pool.start("1.0"), ev.RunFailed, reason="full", code=34, subcode=104, exceeded="disk")
    assert [event.disk_kb for event in pool.events(ev.JobMatched)] == [1, 500]
    assert [event.subcode for event in pool.events(ev.JobsHeld)] == [104]
