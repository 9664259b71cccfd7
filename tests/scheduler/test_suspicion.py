"""Black holes and poison jobs, step by step on the scheduler's core."""

import random

import pytest

from roost.events import models as ev
from roost.protocol import commands, sharing
from roost.protocol.selection import Selection
from tests.scheduler.simulation import Simulation

THREE = [("bad", 1), ("b", 1), ("c", 1)]


def retries(count):
    return {"OnExitRemove": {"expr": f"NumJobCompletions > {count} || ExitCode =?= 0"}}


def drain_queue(pool, code_on):
    while pool.running():
        pool.now += 0.1
        run = next(iter(pool.core.pool.runs.values()))
        pool.exit(run.id, code_on(run))


def broken(run):
    return int(run.match.machine == "bad")


def scopes(pool):
    return [
        (event.machine, event.scope.owner, event.scope.cluster)
        for event in pool.events(ev.MachineQuarantined)
    ]


def test_black_hole_costs_no_job_its_success_and_is_let_back_by_a_probe():
    pool = Simulation(machines=THREE, probe_every=100)
    cluster = pool.submit(61, retries(1), {"RequestCpus": [1] * 59 + [2, 2]})
    drain_queue(pool, broken)
    assert [event.exit_code for event in pool.events(ev.JobCompleted)] == [0] * 59
    assert scopes(pool) == [("bad", "ada", cluster)] and len(pool.events(ev.RunDoubted)) < 8
    other = pool.submit(1, {})
    assert pool.core.pool.runs[other, 0].match.machine == "bad"
    pool.exit(f"{other}.0")
    pool.tick(100)
    pool.command(commands.Edit(Selection.of(f"{cluster}.59"), {"RequestCpus": 1}))
    assert pool.core.pool.runs[cluster, 59].match.machine == "bad"
    pool.exit(f"{cluster}.59")
    assert [event.reason for event in pool.events(ev.QuarantineLifted)] == ["a probe succeeded"]


@pytest.mark.parametrize(("users", "owner"), [(["ada"] * 3, "ada"), (["ada", "ben", "cy"], None)])
def test_scope_is_as_wide_as_the_evidence(users, owner):
    pool = Simulation(machines=THREE)
    for user in users:
        pool.submit(1, retries(1), user=user)
        drain_queue(pool, broken)
    assert scopes(pool) == [("bad", owner, None)]
    assert pool.core.pool.runs[pool.submit(1, {}), 0].match.machine == "b"


def test_bad_jobs_get_no_machine_quarantined_and_keep_their_own_exit_and_retries():
    pool = Simulation(machines=THREE, quarantine_after=1)
    pool.submit(20, {"OnExitRemove": {"expr": "NumJobCompletions > 1"}})
    drain_queue(pool, lambda run: 3)
    assert [event.exit_code for event in pool.events(ev.JobCompleted)] == [3] * 20
    assert (scopes(pool), len(pool.events(ev.JobMatched))) == ([], 40)
    assert [job.exits for job in pool.views().history()] == [2] * 20


def test_jobs_that_fail_only_their_first_time_get_no_machine_quarantined():
    pool = Simulation(machines=THREE)
    pool.submit(60, retries(1))
    drain_queue(pool, lambda run: int(run.match.run == 1))
    assert scopes(pool) == []


def test_job_that_starts_nowhere_is_held_with_the_evidence():
    pool = Simulation(machines=THREE)
    pool.submit(1, {})
    while pool.running():
        match = pool.core.pool.runs[1, 0].match
        pool.report(match, ev.RunFailed, reason=f"no luck at {match.machine}", code=6, subcode=2)
    ad = pool.core.pool.clusters[1].ad(0)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["NumberOfExceptions"]) == (6, 2, 3)
    assert ad["HoldReason"].startswith("The job failed on each of 3 machines: on bad: no luck at bad; on b:")
    pool.command(commands.Act("release", Selection.of(1)))
    assert pool.running() == ["1.0"]


def test_success_sooner_than_the_minimum_runtime_counts_against_the_machine():
    pool = Simulation(machines=THREE, quarantine_after=1)
    pool.submit(2, {"MinRuntime": 60}, {"RequestCpus": [1, 2]})
    pool.exit("1.0")
    pool.start("1.0")
    pool.tick(61)
    pool.exit("1.0")
    assert scopes(pool) == [("bad", "ada", 1)]


def test_administrator_overrules_either_way():
    pool = Simulation(machines=THREE, probe_every=1)
    pool.command(sharing.ActOnMachine("quarantine", "b", "its fan rattles"), "admin")
    pool.command(sharing.ActOnMachine("trust", "bad"), "admin")
    pool.tick(10)
    pool.submit(30, {})
    drain_queue(pool, broken)
    assert scopes(pool) == [("b", None, None)]
    assert {match.machine for match in pool.events(ev.JobMatched)} == {"bad", "c"}
    pool.command(sharing.ActOnMachine("lift", "b"), "admin")
    pool.submit(3, {})
    assert len(pool.running()) == 3


def test_retry_goes_to_another_machine():
    pool = Simulation(machines=THREE, quick_failure=0)
    pool.submit(1, {"OnExitRemove": {"expr": "ExitCode == 0"}})
    drain_queue(pool, broken)
    assert [match.machine for match in pool.events(ev.JobMatched)] == ["bad", "b"]


def test_job_goes_back_to_a_machine_that_failed_it_once_no_other_is_left():
    pool = Simulation(machines=[("bad", 3), ("b", 1)])
    pool.submit(4, retries(1))
    for job in pool.running()[:3]:
        pool.exit(job, 1)
    pool.tick()
    assert pool.running() == ["1.3"]
    pool.command(sharing.ActOnMachine("drain", "b"), "admin")
    pool.tick()
    assert pool.running() == ["1.3", "1.0", "1.1", "1.2"]


def test_success_of_an_earlier_run_lifts_its_clusters_quarantine():
    pool = Simulation(machines=[("bad", 2), ("b", 1)], quarantine_after=1)
    pool.submit(3, retries(1), {"RequestCpus": [1, 1, 9]})
    pool.exit("1.0", 1)
    pool.exit("1.0")
    assert scopes(pool) == [("bad", "ada", 1)] and not pool.events(ev.QuarantineLifted)
    pool.exit("1.1")
    assert len(pool.events(ev.QuarantineLifted)) == 1


@pytest.mark.parametrize("allowed", range(5))
@pytest.mark.parametrize("machines", [1, 2, 3])
def test_a_job_that_fails_everywhere_runs_as_often_as_it_allows(allowed, machines):
    pool = Simulation(machines=THREE[:machines])
    pool.submit(1, retries(allowed) if allowed else {})
    drain_queue(pool, lambda run: 1)
    [job] = pool.views().history()
    assert (job.runs, job.exits, job.exit_code) == (allowed + 1, allowed + 1, 1)


def test_a_black_hole_leaves_a_job_its_retry():
    pool = Simulation(machines=THREE[:2])
    pool.submit(1, retries(1))
    pool.exit("1.0", 7)
    pool.exit("1.0", 1)
    pool.exit("1.0", 0)
    assert [event.exit_code for event in pool.events(ev.ExitAccepted)] == [1, 0]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_black_hole_is_found_from_jobs_with_no_retries_and_they_are_listed(one_by_one):
    pool = Simulation(machines=THREE)
    for count in [1] * 40 if one_by_one else [40]:
        pool.submit(count, {})
    failed = []
    while on_bad := [run.id for run in pool.core.pool.machines["bad"].runs.values()]:
        pool.now += 0.1
        pool.exit(on_bad[0], 7)
        failed += on_bad
    waiting = "40" if one_by_one else "1"
    assert len(failed) == 3 and "held back" in pool.why(waiting).machines["bad"]
    for _ in range(3):
        pool.exit(pool.running()[0])
    [quarantined] = pool.events(ev.MachineQuarantined)
    assert (quarantined.machine, [f"{c}.{p}" for c, p in quarantined.jobs]) == ("bad", failed)
    assert f"quarantined: it failed {', '.join(failed)}," in pool.why(waiting).machines["bad"]
    drain_queue(pool, broken)
    assert sorted((job.runs, job.exit_code) for job in pool.views().history()) == [(1, 0)] * 37 + [(1, 7)] * 3


@pytest.mark.parametrize(
    "fails", [lambda proc: True, lambda proc: proc % 2, lambda proc: random.Random(proc).random() < 0.4]
)
def test_failures_that_machines_share_get_none_quarantined_or_held_back(fails):
    pool = Simulation(machines=THREE)
    pool.submit(300, {})
    drain_queue(pool, lambda run: int(fails(run.match.proc)))
    assert (scopes(pool), len(pool.events(ev.JobCompleted))) == ([], 300)


def test_a_quarantine_ends_when_the_failures_turn_out_to_be_shared():
    pool = Simulation(machines=THREE[:2])
    pool.submit(30, {})
    for machine, code in [("bad", 1)] * 3 + [("b", 0)] * 3 + [("b", 1)]:
        pool.now += 0.1
        [run] = pool.core.pool.machines[machine].runs.values()
        pool.exit(run.id, code)
    assert [event.reason for event in pool.events(ev.QuarantineLifted)] == [
        "such jobs fail on the other machines too"
    ]
    drain_queue(pool, lambda run: 1)
    assert (len(scopes(pool)), len(pool.events(ev.JobCompleted))) == (1, 30)
