"""Fair share, quotas, held room, reservations and preemption, step by step on the scheduler's core."""

from collections import Counter

import pytest

from roost import RefusedError
from roost.events import models as ev
from roost.protocol import commands, sharing
from roost.protocol.selection import JobRange, Selection
from roost.services.scheduler.queries import inspecting
from tests.scheduler.simulation import Simulation


def cpus_by_account(pool):
    return Counter(run.account for run in pool.core.pool.runs.values())


def turn_over(pool, rounds, seconds=10):
    """Let the oldest run end, again and again, and count who was running."""
    seen = Counter()
    for _ in range(rounds):
        pool.tick(seconds)
        pool.exit(pool.running()[0])
        seen += cpus_by_account(pool)
    return seen


def evictions(pool):
    return [f"{event.cluster}.{event.proc}" for event in pool.events(ev.EvictionAsked)]


def leave(pool, job):
    pool.report(pool.start(job), ev.RunEvicted, reason="asked")


@pytest.mark.parametrize("half_life", [60, 86400])
def test_factors_of_one_and_two_converge_to_two_to_one(half_life):
    pool = Simulation(machines=[("a", 12)], factors={"ben": 2}, half_life=half_life)
    pool.submit(5000, {}, user="ben")
    pool.submit(5000, {}, user="ada")
    turn_over(pool, 100)
    seen = turn_over(pool, 300)
    assert seen["ada"] / seen["ben"] == pytest.approx(2, rel=0.1)


def test_past_usage_counts_against_an_account_and_halves_in_a_half_life():
    pool = Simulation(machines=[("a", 12)], half_life=1000)
    first = pool.submit(12, {}, user="ada")
    pool.tick(1000)
    pool.command(commands.Act("remove", Selection.of(first), force=True))
    [account] = inspecting.accounts(pool.core.world, pool.now)
    assert (account.usage, account.cpu_hours) == (pytest.approx(6), pytest.approx(12_000 / 3600))
    assert inspecting.accounts(pool.core.world, pool.now + 1000)[0].usage == pytest.approx(3)
    pool.command(sharing.ActOnMachine("drain", "a"), "admin")
    pool.submit(20, {}, user="ada")
    pool.submit(20, {}, user="ben")
    pool.command(sharing.ActOnMachine("undrain", "a"), "admin")
    assert cpus_by_account(pool) == {"ben": 9, "ada": 3}


def test_quota_is_served_first_and_is_a_cap_unless_the_group_takes_surplus():
    pool = Simulation(machines=[], groups={"capped": {"quota": 2}, "eager": {"quota": 3, "surplus": True}})
    pool.submit(20, {"NiceUser": True})
    capped = pool.submit(9, {"AcctGroup": "capped"})
    pool.submit(5, {"AcctGroup": "eager"})
    pool.submit(2, {})
    pool.join("a", 12)
    assert cpus_by_account(pool) == {"capped.ada": 2, "eager.ada": 5, "ada": 2, "nice-user.ada": 3}
    pool.exit(next(job for job in pool.running() if job.startswith("1.")))
    assert "its group capped has 2 of its quota of 2" in pool.why(capped).machines["a"]


def test_licences_are_counted_over_the_pool_and_why_names_their_holders():
    pool = Simulation(concurrency_limits={"Solver": 3})
    cluster = pool.submit(4, {"ConcurrencyLimits": "solver:1.5, other"})
    assert pool.running() == [f"{cluster}.0", f"{cluster}.1"]
    why = pool.why(f"{cluster}.2")
    assert why.holders == [f"{cluster}.{proc} (ada) holds 1.5 of solver on a" for proc in (0, 1)]
    assert why.suggestion == "Raise the limit solver to 4.5, and it can start on b."
    pool.submit(1, {"ConcurrencyLimits": "solver:4"})
    assert "it needs 4 of the limit solver" in pool.warnings[0]


def test_why_tells_never_from_not_now_and_suggests_the_smallest_change():
    pool = Simulation(machines=[("a", 2), ("b", 3), ("c", 8)])
    pool.submit(1, {"RequestCpus": 6, "HostPorts": "8080"}, user="ben")
    waiting = pool.submit(1, {"RequestCpus": 3, "Requirements": {"expr": 'Machine != "b" && true'}})
    why = pool.why(waiting)
    steps = [(step.test, step.turned_away, step.left, step.verdict) for step in why.funnel]
    assert steps == [
        ("request_cpus", 1, 2, "can never fit"),
        ('Machine != "b"', 1, 1, "can never fit"),
        ("free cpus", 1, 0, "full now"),
    ]
    assert (why.can_run, why.holders, pool.warnings) == (True, ["1.0 (ben) holds 6 cpus on c"], [])
    assert why.suggestion == "Lower request_cpus to 2, and it can start on c."
    port = pool.why(pool.submit(1, {"HostPorts": "8080", "Requirements": {"expr": 'Machine == "c"'}}))
    assert port.machines["c"] == "port 8080 is in use by job 1.0 of ben"
    never = pool.why(pool.submit(1, {"RequestCpus": 9, "RequestGPUs": 1}))
    assert (never.can_run, never.suggestion) == (False, "Lower request_cpus to 8, and it fits on c.")
    assert pool.warnings[0].startswith("no machine in the pool can run 4.0: the job asks for 9 cpus")


@pytest.mark.parametrize(
    ("job", "reason", "fix"),
    [
        (
            {"Requirements": {"expr": "OpSysMajorVer == 9 || TARGET.HasStaging || MY.Big"}},
            "which is undefined: its OpSysMajorVer is 12, it has no HasStaging",
            "Drop the requirement OpSysMajorVer == 9 || TARGET.HasStaging || MY.Big",
        ),
        (
            {"Requirements": {"expr": "TARGET.HasContainer && TARGET.HasDockerURL"}},
            "the job needs a container runtime, and the machine has none that works",
            "Install a container runtime",
        ),
        (
            {"Requestcameras": 1, "Requirements": {"expr": "(TARGET.cameras >= Requestcameras)"}},
            "the machine has no resource called cameras",
            "Drop request_cameras",
        ),
        (
            {"RequestMemory": {"expr": "lots"}, "Requirements": {"expr": "TARGET.Memory >= RequestMemory"}},
            "request_memory is undefined, not a number",
            "Make request_memory a number",
        ),
        (
            {"Requirements": {"expr": "TARGET.GPUs >= RequestGPUs"}},
            "it has no GPUs",
            "Drop the requirement TARGET.GPUs >= RequestGPUs",
        ),
    ],
)
def test_why_speaks_of_what_the_user_wrote_and_of_what_the_machine_has(job, reason, fix):
    pool = Simulation(machines=[])
    pool.join("a", 1, OpSysMajorVer=12)
    why = pool.why(pool.submit(1, job))
    assert why.machines["a"].endswith(reason)
    assert why.suggestion == f"{fix}, and it fits on a."


def test_why_counts_one_thing_in_the_singular():
    pool = Simulation(machines=[("a", 2)])
    pool.submit(1, {})
    why = pool.why(pool.submit(1, {"RequestCpus": 2}))
    assert why.machines == {"a": "the job asks for 2 cpus and 1 is free"}
    assert why.holders == ["1.0 (ada) holds 1 cpu on a"]


def test_why_says_how_many_ranks_would_fit():
    pool = Simulation()
    why = pool.why(pool.submit(9, {"JobUniverse": 11}))
    assert why.machines == {"a": "it could hold 2 of the ranks", "b": "it could hold 3 of the ranks"}
    assert why.suggestion == "Lower machine_count to 5."
    assert pool.warnings[0].endswith("See `roost why 1.0`")


def test_start_policy_follows_live_attributes():
    pool = Simulation(machines=[])
    start = {"Requirements": {"expr": "KeyboardIdle > 900"}}
    pool.join("a", 1, {"KeyboardIdle": 5}, **start)
    cluster = pool.submit(1, {})
    assert (pool.running(), pool.why(cluster).can_run, pool.warnings) == ([], True, [])
    pool.join("a", 1, {"KeyboardIdle": 901}, **start)
    assert pool.running() == ["1.0"]


def test_room_is_held_for_a_large_job_and_short_jobs_backfill():
    pool = Simulation(machines=[("a", 4)], hold_room_after=30)
    pool.submit(4, {"AllowedJobDuration": 1000})
    large = pool.submit(1, {"RequestCpus": 4})
    small = pool.submit(100, {})
    pool.exit("1.0")
    assert f"{small}.0" in pool.running()
    pool.tick(31)
    pool.exit(f"{small}.0")
    assert pool.running() == ["1.1", "1.2", "1.3"]
    assert f"its room is held for job {large}.0" in pool.why(small).machines["a"]
    pool.submit(1, {"AllowedJobDuration": 2000})
    short = pool.submit(1, {"AllowedJobDuration": 100})
    assert pool.running() == ["1.1", "1.2", "1.3", f"{short}.0"]
    for job in pool.running():
        pool.exit(job)
    assert pool.running() == [f"{large}.0"]


def test_reservation_keeps_out_what_would_overlap_and_evicts_the_rest_at_its_start():
    pool = Simulation(machines=[("a", 4)])
    reserve = sharing.ReserveMachines(["a"], "ben", pool.now + 100, pool.now + 200)
    with pytest.raises(RefusedError, match="administrator"):
        pool.command(reserve)
    pool.command(reserve, "admin")
    with pytest.raises(RefusedError, match="reservation 1 has a at that time"):
        pool.command(reserve, "admin")
    overlapping, unbounded = pool.submit(1, {"AllowedJobDuration": 150}), pool.submit(1, {})
    assert pool.running() == [f"{unbounded}.0"] and "reserved for ben" in pool.why(overlapping).machines["a"]
    pool.tick(100)
    assert evictions(pool) == [f"{unbounded}.0"]
    leave(pool, f"{unbounded}.0")
    assert pool.running() == []
    own = pool.submit(1, {}, user="ben")
    pool.tick(100)
    assert pool.running() == [f"{own}.0", f"{overlapping}.0", f"{unbounded}.0"]


def test_victim_is_the_run_with_least_at_risk_and_its_room_goes_to_the_winner():
    pool = Simulation(machines=[("a", 3)], preempt=True, preempt_after=0)
    pool.submit(9, {})
    matches = [pool.start(job) for job in pool.running()]
    pool.tick(500)
    pool.report(matches[1], ev.CheckpointSaved, checkpoint=ev.Checkpoint())
    pool.tick(20)
    winner = pool.submit(1, {}, user="ben")
    [eviction] = pool.events(ev.EvictionAsked)
    assert (eviction.proc, eviction.checkpoint_first) == (1, True)
    assert "ada has more than its fair share" in eviction.reason and "20 cpu-seconds" in eviction.reason
    pool.tick()
    leave(pool, "1.1")
    assert pool.running() == ["1.0", "1.2", f"{winner}.0"] and len(evictions(pool)) == 1


def test_preemption_settles_at_fair_shares():
    pool = Simulation(machines=[("a", 4)], preempt=True, preempt_after=0)
    pool.submit(9, {})
    pool.submit(9, {}, user="ben")
    for _ in range(20):
        pool.tick()
        for run in [run for run in pool.core.pool.runs.values() if run.eviction]:
            leave(pool, run.id)
    assert (cpus_by_account(pool), len(evictions(pool))) == ({"ada": 2, "ben": 2}, 2)


def test_without_the_setting_only_nice_jobs_and_machine_rank_lead_to_preemption():
    pool = Simulation(machines=[])
    pool.join("a", 3, Rank={"expr": 'TARGET.Owner == "cy"'})
    pool.submit(2, {})
    nice = pool.submit(1, {"NiceUser": True})
    pool.submit(2, {}, user="ben")
    leave(pool, f"{nice}.0")
    pool.tick(9999)
    assert evictions(pool) == [f"{nice}.0"]
    pool.submit(1, {}, user="cy")
    assert "the machine ranks that job higher, 1 against 0" in pool.events(ev.EvictionAsked)[-1].reason


def test_short_urgent_job_suspends_a_run_which_goes_on_afterwards():
    pool = Simulation(machines=[("a", 4)])
    pool.submit(2, {"RequestCpus": 4})
    pool.start("1.0")
    urgent = pool.submit(1, {"Urgent": True, "AllowedJobDuration": 60})
    assert (pool.running(), pool.why("1.0").status, evictions(pool)) == (["1.0", "2.0"], "suspended", [])
    pool.submit(1, {})
    assert pool.command(commands.Act("continue", Selection.of("1.0")))["changed"] == 0
    pool.exit(f"{urgent}.0")
    assert (pool.running(), pool.why("1.0").status) == (["1.0"], "running")


def test_swap_gives_a_runs_room_to_the_job_named():
    pool = Simulation(machines=[("a", 1)])
    pool.submit(5, {})
    large = pool.submit(1, {"RequestCpus": 2})
    with pytest.raises(RefusedError, match="could not take its place on a: the job asks for 2 cpus"):
        pool.command(sharing.Swap(JobRange.parse("1.0"), JobRange.parse(str(large))))
    pool.command(sharing.Swap(JobRange.parse("1.0"), JobRange.parse("1.4")))
    leave(pool, "1.0")
    assert pool.running() == ["1.4"]


def test_memory_is_raised_up_to_its_cap_and_then_the_job_is_held():
    pool = Simulation(request_memory=100)
    more = {"expr": "RequestMemory < 400 ? RequestMemory * 2 : undefined"}
    pool.submit(1, {"DefaultRequests": "RequestMemory", "RetryRequestMemory": more})
    while pool.running():
        pool.report(pool.start("1.0"), ev.RunFailed, reason="too large", code=34, exceeded="memory")
    assert [match.memory_mb for match in pool.events(ev.JobMatched)] == [100, 200, 400]
    assert pool.why(1).reason == "It is held (code 34): too large"


def test_each_user_may_queue_only_so_many_jobs():
    pool = Simulation(max_jobs_per_user=10)
    pool.submit(8, {}, max_idle=1)
    pool.submit(10, {}, user="ben")
    with pytest.raises(RefusedError, match="ada would have more than 10 jobs"):
        pool.submit(3, {})
    pool.exit("1.0")
    assert pool.core.pool.clusters[pool.submit(3, {})].queued == 3


def test_absent_machine_keeps_its_runs_for_the_lease_unless_it_is_given_up():
    pool = Simulation()
    pool.submit(1, {})
    with pytest.raises(RefusedError, match="a is not absent"):
        pool.command(sharing.ActOnMachine("give up", "a"), "admin")
    pool.record(pool.core.tick(lambda machine: 50 if machine == "a" else 0, pool.now))
    assert [match.machine for match in pool.events(ev.JobMatched)] == ["a"]
    pool.command(sharing.ActOnMachine("give up", "a"), "admin")
    assert [match.machine for match in pool.events(ev.JobMatched)] == ["a", "b"]


def test_job_that_checkpointed_in_place_stays_where_its_files_are_seen():
    pool = Simulation(machines=[])
    pool.join("near", 1, FileSystemDomain="home")
    pool.join("far", 1, FileSystemDomain="far.alone")
    pool.submit(1, {"FileSystemDomain": "home"})
    pool.report(pool.start("1.0"), ev.CheckpointSaved, checkpoint=ev.Checkpoint())
    pool.command(sharing.ActOnMachine("drain", "near", evict=True), "admin")
    leave(pool, "1.0")
    assert pool.running() == [] and "does not see the submit folder" in pool.why(1).machines["far"]
