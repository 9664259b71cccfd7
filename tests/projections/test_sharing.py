"""What the views make of the events of sharing and protecting a pool."""

from roost.events import models as ev
from tests.projections.logs import Log


def one_run(jobs=1):
    log = Log()
    log.join()
    log.submit(jobs)
    return log, log.match()


def test_killing_leftovers_and_clearing_a_rank_change_no_phase():
    phases = []
    for has_more in (False, True):
        log, run = one_run()
        run.start()
        if has_more:
            run.decide(ev.RunCleared)
            run.report(ev.LeftoversKilled, 12, count=2, commands=["sleep"])
        run.complete(10)
        views = log.views()
        phases.append(views.sql("SELECT phase, counts_as, duration_s FROM phases ORDER BY number").rows)
    assert phases[0] == phases[1]
    assert [(run.goodput_s, run.leftovers_killed) for run in views.runs()] == [(7, 2)]


def test_a_doubted_runs_work_is_lost_to_the_doubt():
    log, run = one_run()
    run.start().report(ev.RunExited, 4, exit_code=7)
    run.decide(ev.RunDoubted, machine="m1", reason="it exited at once")
    run.close("retried")
    views = log.views()
    [row], [job] = views.runs(), views.jobs()
    assert (row.doubt, row.badput_cause, row.badput_s, row.exit_code) == (
        "it exited at once",
        "doubted",
        1,
        7,
    )
    assert (job.exit_code, job.exits, job.account) == (None, 0, "ann")


def test_a_rank_keeps_its_own_exit_and_its_job_gets_that_of_the_whole():
    log, run = one_run()
    run.start().report(ev.RunExited, 5, exit_signal=15)
    run.decide(ev.ExitAccepted, exit_code=0)
    run.close("completed")
    log.add(ev.JobCompleted, **run.job, stays=False, exit_code=0)
    views = log.views()
    assert [(row.exit_code, row.exit_signal) for row in views.runs() + views.jobs()] == [
        (None, 15),
        (0, None),
    ]


def test_lent_cpus_are_held_once_and_only_while_the_lender_lives():
    log, lender = one_run(2)
    share = {"machine": "m1", "slot": 2, "cpus": 8, "memory_mb": 1, "disk_kb": 1}
    lent = log.add(ev.JobMatched, cluster=1, proc=1, run=1, **share, borrowed_cpus=2, lenders=[(1, 0)])
    lender.close("removed")
    views = log.views()
    assert [(each.live_runs, each.free_cpus) for each in views.machines(at=lent) + views.machines()] == [
        (2, 0),
        (1, 0),
    ]


def test_drains_and_quarantines_outlast_absence_and_are_lifted_by_scope():
    log, said = Log(), {"machine": "m1", "reason": "why", "by": "root"}
    log.join()
    log.add(ev.MachineDrained, **said)
    for scope in ev.Scope(), ev.Scope(owner="ann", cluster=3):
        log.add(ev.MachineQuarantined, scope=scope, **said)
    log.add(ev.MachineAbsent, machine="m1", reason="silent")
    back = log.join()
    log.add(ev.QuarantineLifted, scope=ev.Scope(), **said)
    log.add(ev.MachineUndrained, machine="m1", by="root")
    views = log.views()
    [then], [now] = views.machines(at=back), views.machines()
    assert (then.present, then.drain_reason, len(then.quarantines)) == (True, "why", 2)
    assert (now.present, now.absent_reason, now.drain_reason, now.cpus) == (True, None, None, 8)
    assert now.quarantines == [{"owner": "ann", "cluster": 3, "reason": "why"}]
    assert len(list(views.events(machine="m1"))) == 8
