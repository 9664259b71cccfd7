"""The right time in each column of `runs`."""

import pytest

from roost.events import models as ev
from tests.projections.logs import SAVED, Log

COLUMNS = [
    "dispatch_s", "transfer_in_s", "restart_s", "goodput_s", "badput_s",
    "checkpoint_s", "transfer_out_s", "suspended_s", "at_risk_s",
]  # fmt: skip


def checkpoints_then_completes(log, run):
    # All its reports reach the log together, half a second of dispatch after the last was made.
    log.wait(38.5)
    run.start()
    run.checkpoint(13, 17)
    run.report(ev.RunRestarted, 18)
    run.report(ev.RunExited, 38, exit_code=0, outbox="box", packing_s=2)
    log.wait(5)
    run.close("completed")
    return {
        "dispatch_s": 0.5,
        "transfer_in_s": 1,
        "restart_s": 3,
        "goodput_s": 30,
        "checkpoint_s": 4,
        "transfer_out_s": 7,
    }


def is_first_heard_of_after_an_outage(log, run):
    # It was taken up after half a second, but the broker stored its first report a minute late.
    log.wait(60)
    run.report(ev.RunAccepted, 0)
    log.wait(0.5)
    run.report(ev.RunStaged, 1)
    run.report(ev.RunStarted, 3)
    run.report(ev.RunExited, 60, exit_code=0)
    run.close("completed")
    return {"dispatch_s": 0.5, "transfer_in_s": 1, "restart_s": 2, "goodput_s": 57}


def has_nothing_to_land(log, run):
    run.start().report(ev.RunExited, 10, exit_code=0, packing_s=0.25)
    log.wait(60)
    run.close("completed")
    return {"transfer_in_s": 1, "restart_s": 2, "goodput_s": 7, "transfer_out_s": 0.25}


def is_evicted_after_a_checkpoint(log, run):
    run.start().checkpoint(13, 14)
    run.report(ev.RunRestarted, 14)
    run.report(ev.RunEvicted, 20, reason="vacated")
    log.wait(9)
    run.close("evicted")
    return {
        "transfer_in_s": 1,
        "restart_s": 2,
        "goodput_s": 10,
        "checkpoint_s": 1,
        "badput_s": 6,
        "badput_cause": "evicted",
    }


def fails_its_last_checkpoint(log, run):
    run.start().checkpoint(4, 4)
    run.report(ev.RunRestarted, 4)
    run.report(ev.CheckpointBegun, 9)
    run.report(ev.CheckpointFailed, 11, reason="full")
    run.report(ev.RunEvicted, 11, reason="vacated")
    run.close("evicted")
    return {
        "transfer_in_s": 1,
        "restart_s": 2,
        "goodput_s": 1,
        "checkpoint_s": 2,
        "badput_s": 5,
        "badput_cause": "checkpoint failed",
    }


def makes_up_for_a_failed_checkpoint(log, run):
    run.start().report(ev.CheckpointBegun, 5)
    run.report(ev.CheckpointFailed, 5, reason="full")
    run.report(ev.RunRestarted, 5)
    run.checkpoint(8, 8)
    run.report(ev.RunRestarted, 8)
    run.report(ev.RunEvicted, 9, reason="held")
    run.close("held")
    return {"transfer_in_s": 1, "restart_s": 2, "goodput_s": 5, "badput_s": 1, "badput_cause": "held"}


def saves_a_checkpoint_that_is_never_accepted(log, run):
    run.start().report(ev.CheckpointBegun, 5)
    run.report(ev.CheckpointSaved, 6, checkpoint=SAVED)
    run.close("lost")
    return {"transfer_in_s": 1, "restart_s": 2, "checkpoint_s": 1, "badput_s": 2, "badput_cause": "lost"}


def marks_its_own_times(log, run):
    run.start().report(ev.RunMeasured, 5, usage=ev.Usage())
    run.report(ev.WorkBegun, 8)
    run.report(ev.CheckpointBegun, 18)
    run.checkpoint(20, 21)
    run.report(ev.RunRestarted, 22)
    run.report(ev.WorkBegun, 25)
    run.complete(30)
    return {"transfer_in_s": 1, "restart_s": 11, "goodput_s": 15, "checkpoint_s": 3}


def is_suspended(log, run):
    run.start().report(ev.RunSuspended, 5)
    run.report(ev.RunMeasured, 6, usage=ev.Usage())
    run.report(ev.RunContinued, 12)
    run.complete(15)
    return {"transfer_in_s": 1, "restart_s": 2, "goodput_s": 5, "suspended_s": 7}


def is_lost_and_reports_too_late(log, run):
    run.start().report(ev.RunMeasured, 10, usage=ev.Usage(user_cpu_s=6))
    log.wait(40)
    run.close("lost", usage=ev.Usage(user_cpu_s=6))
    run.report(ev.RunExited, 500, exit_code=0, usage=ev.Usage(user_cpu_s=400))
    return {
        "transfer_in_s": 1,
        "restart_s": 2,
        "badput_s": 47,
        "badput_cause": "lost",
        "user_cpu_s": 6,
        "exit_code": None,
    }


def is_declined(log, run):
    log.wait(2)
    run.report(ev.RunDeclined, 0, reason="full")
    log.wait(1)
    run.close("declined", started=False)
    return {"dispatch_s": 3, "started": False, "started_at": None}


def cannot_start(log, run):
    run.report(ev.RunAccepted, 0)
    run.report(ev.RunFailed, 2, reason="no such file", code=6)
    run.close("held", started=False)
    return {"transfer_in_s": 2, "started": False}


def has_clocks_that_run_backwards(log, run):
    log.wait(-100)
    run.start(staged_s=5, started_s=2).complete(9)
    log.wait(100)
    return {"transfer_in_s": 5, "goodput_s": 4}


# This one comes last, since a live run lasts until the log's last event.
def is_live(log, run):
    run.start().checkpoint(13, 14)
    run.report(ev.RunRestarted, 14)
    run.report(ev.RunMeasured, 20, usage=ev.Usage(peak_memory_kb=77))
    log.wait(4)
    log.join("m2")
    return {
        "transfer_in_s": 1,
        "restart_s": 2,
        "goodput_s": 10,
        "checkpoint_s": 1,
        "at_risk_s": 10,
        "phase": "work",
        "outcome": None,
        "peak_memory_kb": 77,
    }


STORIES = [
    checkpoints_then_completes,
    is_first_heard_of_after_an_outage,
    has_nothing_to_land,
    is_evicted_after_a_checkpoint,
    fails_its_last_checkpoint,
    makes_up_for_a_failed_checkpoint,
    saves_a_checkpoint_that_is_never_accepted,
    marks_its_own_times,
    is_suspended,
    is_lost_and_reports_too_late,
    is_declined,
    cannot_start,
    has_clocks_that_run_backwards,
    is_live,
]


@pytest.fixture(scope="module")
def told():
    log = Log()
    log.join()
    cluster = log.submit(len(STORIES))
    expected = [story(log, log.match(cluster, proc)) for proc, story in enumerate(STORIES)]
    return log.views(), expected


@pytest.mark.parametrize("story", STORIES)
def test_a_run_that(story, told):
    views, expected = told
    proc = STORIES.index(story)
    [run] = views.runs(f"1.{proc}")
    wanted = dict.fromkeys(COLUMNS, 0) | {"badput_cause": None} | expected[proc]
    assert {name: getattr(run, name) for name in wanted} == wanted
    assert run.wall_s == sum(wanted[name] for name in COLUMNS)


def test_goodput_sums_runs_and_names_the_causes_of_badput(told):
    views, expected = told
    [pool] = views.goodput()
    assert [getattr(pool, name) for name in COLUMNS] == [
        sum(run.get(name, 0) for run in expected) for name in COLUMNS
    ]
    assert list(pool.badput_by_cause.items()) == [
        ("lost", 49),
        ("evicted", 6),
        ("checkpoint failed", 5),
        ("held", 1),
    ]
    assert (pool.runs, pool.live_runs, pool.never_started) == (len(STORIES), 1, 2)
    assert [row.wall_s for row in views.goodput(by="job")] == [run.wall_s for run in views.runs()]
    assert [(row.machine, row.owner, row.wall_s) for row in views.goodput(by="machine")] == [
        ("m1", None, pool.wall_s)
    ]
    assert [(row.runs, row.wall_s) for row in views.goodput(machine="m2")] == [(0, 0)]


def test_phases_are_the_intervals_of_a_run(told):
    views, _ = told
    proc = STORIES.index(is_live)
    assert views.sql(
        f"SELECT counts_as, offset_s, duration_s FROM phases WHERE proc = {proc} ORDER BY number"
    ).rows == [
        ("dispatch", 0, 0),
        ("transfer_in", 0, 1),
        ("restart", 1, 2),
        ("goodput", 3, 10),
        ("checkpoint", 13, 1),
        ("restart", 14, 0),
        ("at_risk", 14, 10),
    ]
    totals = views.sql("SELECT sum(duration_s) FROM phases GROUP BY proc ORDER BY proc").rows
    assert totals == [(run.wall_s,) for run in views.runs()]
