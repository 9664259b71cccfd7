"""What a decision costs must not grow with the jobs that wait. Work is counted, not timed."""

import pytest

from roost.events import models as ev
from roost.protocol import commands, sharing
from roost.protocol.orders import Heartbeat
from roost.protocol.selection import Selection
from roost.services.model.matching import matcher
from roost.services.scheduler.jobs import agenda
from roost.services.scheduler.queries import waiting
from tests.counting import steps_of
from tests.scheduler.simulation import Simulation

# Only the depth of a tree may grow between the two.
FEW, MANY = 50, 600
SMALL = {"RequestMemory": 10}


def own(count, first=0):
    """A number for each job, all different, and all rounded up to the same."""
    return [first + (number + 1) / count for number in range(count)]


def expressions(count, template):
    return [{"expr": template.format(number)} for number in range(count)]


def memory(pool, count):
    pool.submit(count, {}, {"RequestMemory": own(count, 500)})


def memory_that_no_machine_has(pool, count):
    pool.submit(count, {}, {"RequestMemory": own(count, 5000)})


def memory_disk_or_cpus(pool, count):
    kinds = [(500, 0, 0), (0, 500, 0), (0, 0, 3)]
    rows = [[least + part for least in kinds[number % 3]] for number, part in enumerate(own(count))]
    names = ("RequestMemory", "RequestDisk", "RequestCpus")
    pool.submit(count, {}, dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


def requirements_of_a_full_machine(pool, count):
    pool.join("full", 1)
    pool.submit(count, {}, {"Requirements": expressions(count, 'Machine == "full" && Nothing =!= {}')})
    pool.tick(2e6)


def clusters(pool, count):
    for request in own(count, 500):
        pool.submit(1, {"RequestMemory": request, "AllowedJobDuration": 1000})


def accounts(pool, count):
    for number in range(count):
        pool.submit(1, {"RequestMemory": 500}, user=f"user{number}")


def accounts_that_have_run(pool, count):
    for number in range(count):
        cluster = pool.submit(2, {"AcctGroup": "lab"}, {"RequestMemory": [1, 500]}, user=f"user{number}")
        pool.now += 1
        pool.exit(f"{cluster}.0")


def a_licence(pool, count):
    pool.submit(count, {"ConcurrencyLimits": "solver"}, {"RequestMemory": own(count)})


def their_own_times(pool, count):
    pool.submit(count, {}, {"DeferralTime": own(count, pool.now + 1e6)})


def a_reserved_machine(pool, count):
    pool.join("reserved", 4)
    pool.command(sharing.ReserveMachines(["reserved"], "ben", pool.now, pool.now + 1e4), "admin")
    pool.submit(count, {"Requirements": {"expr": 'Machine == "reserved"'}}, {"RequestMemory": own(count)})


def room_held_for_another(pool, count):
    pool.submit(1, {"RequestMemory": 700, "Requesttape": 0})
    pool.tick(2e6)
    pool.submit(count, {}, {"RequestMemory": own(count, 20)})
    assert pool.events(ev.RoomHeld)


def room_for_all_ranks(pool, count):
    for _ in range(count):
        pool.submit(4, {"JobUniverse": 11})


def their_own_periodic_remove(pool, count):
    policy = {"RequestMemory": 5000, "PeriodicRemove": {"expr": "time() - QDate > MaxWait"}}
    pool.submit(count, policy, {"MaxWait": own(count, 1e6)})


def their_own_periodic_release(pool, count):
    policy = {"RequestMemory": 5000, "PeriodicHold": {"expr": "NumHolds =?= undefined"}}
    pool.submit(count, policy, {"PeriodicRelease": expressions(count, "time() - QDate > 9999 + {}")})


def other_jobs(pool, count):
    for _ in range(count):
        cluster = pool.command(commands.Reserve("host", after=Selection.of(1).ranges))["cluster"]
        pool.command(commands.Describe(cluster, 0, 1, SMALL, {}))
        pool.command(commands.Submit(cluster, 1))


def settle(pool):
    pool.tick()
    while pool.core.is_cut_short:
        pool.record(pool.core.go_on(pool.now))


def beside(fill, count):
    """A machine with most of its memory and disk taken, and jobs that wait."""
    settings = {"concurrency_limits": {"solver": 1}, "groups": {"lab": {"quota": 4}}, "hold_room_after": 1e6}
    pool = Simulation(machines=[("a", 4)], **settings)
    blocker = {"RequestMemory": 600, "RequestDisk": 600, "ConcurrencyLimits": "solver"}
    pool.submit(1, blocker | {"AllowedJobDuration": 1e7})
    fill(pool, count)
    settle(pool)
    settle(pool)
    return pool


def run_small_jobs(pool):
    cluster = pool.submit(6, SMALL | {"AllowedJobDuration": 60})
    heartbeat = Heartbeat(machine="a", offer=pool.core.pool.machines["a"].offer, runs=[], live_attributes={})
    for proc in range(6):
        pool.exit(f"{cluster}.{proc}")
        assert not waiting.is_settled(pool.core.pool, commands.Wait(Selection(), 0.0))
        pool.tick()
        pool.core.heartbeat(heartbeat.model_copy(update={"live_attributes": {"LoadAvg": proc}}), pool.now)
    assert cluster not in pool.core.pool.clusters


@pytest.mark.parametrize(
    "fill",
    [
        memory,
        memory_that_no_machine_has,
        memory_disk_or_cpus,
        requirements_of_a_full_machine,
        clusters,
        accounts,
        accounts_that_have_run,
        a_licence,
        their_own_times,
        a_reserved_machine,
        room_held_for_another,
        room_for_all_ranks,
        their_own_periodic_remove,
        their_own_periodic_release,
        other_jobs,
    ],
)
def test_small_jobs_cost_the_same_beside_many_that_wait_for(fill):
    def steps(count):
        pool = beside(fill, count)
        run_small_jobs(pool)
        return steps_of(lambda: run_small_jobs(pool))

    few, many = steps(FEW), steps(MANY)
    assert many < 1.4 * few


@pytest.mark.parametrize("fill", [memory, accounts, a_licence])
def test_the_waiting_jobs_themselves_start_at_a_cost_that_does_not_grow(fill):
    def steps(count):
        pool = beside(fill, count)
        pool.exit("1.0")
        return steps_of(lambda: [pool.exit(pool.running()[0]) for _ in range(10)])

    few, many = steps(FEW), steps(MANY)
    assert many < 1.4 * few


@pytest.mark.parametrize("policy", ["time() - QDate > MaxWait", "random(1) > MaxWait"])
def test_a_time_limit_is_enforced_in_a_tick_that_looks_at_few_of_the_waiting_jobs(policy, monkeypatch):
    monkeypatch.setattr(agenda, "MAX_LOOKS_AT_ONCE", 20)

    def steps(count):
        pool = Simulation()
        pool.submit(1, {"AllowedExecuteDuration": 3})
        pool.start("1.0")
        waits = {"RequestMemory": 5000, "PeriodicRemove": {"expr": policy}}
        pool.submit(count, waits, {"MaxWait": own(count, 1e6)})
        taken = steps_of(lambda: [pool.tick(2), pool.tick(2)])
        assert "allowed execute duration" in pool.events(ev.JobsHeld)[0].reason
        return taken

    assert steps(MANY) < 1.3 * steps(FEW)


def test_many_jobs_that_differ_are_taken_in_a_few_at_a_time_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(matcher, "MAX_STEPS_PER_ROUND", 20)

    def longest_round(count):
        pool = beside(lambda *_: None, 0)
        columns = {"RequestMemory": [*own(count, 500), 1, 2], "JobPrio": [0] * (count + 1) + [1]}
        cluster, rounds = pool.submit(count + 2, {}, columns), []
        while pool.core.is_cut_short:
            assert pool.running() == ["1.0"] or pool.running()[1] == f"{cluster}.{count + 1}"
            rounds.append(steps_of(lambda: pool.record(pool.core.go_on(pool.now))))
        assert pool.running() == ["1.0", f"{cluster}.{count + 1}", f"{cluster}.{count}"]
        return max(rounds)

    assert longest_round(MANY) < 1.4 * longest_round(FEW)


def test_policies_that_fall_due_together_are_enforced_without_waiting_for_ticks(monkeypatch):
    monkeypatch.setattr(agenda, "MAX_LOOKS_AT_ONCE", 20)
    pool = Simulation()
    policy = {"RequestMemory": 5000, "PeriodicRemove": {"expr": "time() - QDate > MaxWait"}}
    cluster = pool.core.pool.clusters[pool.submit(200, policy, {"MaxWait": own(100, 9.5) + own(100, 99)})]
    settle(pool)
    pool.now += 6
    settle(pool)
    assert cluster.queued == 200
    pool.now += 1
    settle(pool)
    assert cluster.queued_ranges() == [(49, 199)]
    settle(pool)
    assert cluster.queued_ranges() == [(100, 199)]
