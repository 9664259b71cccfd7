"""What a decision costs must not grow with the machines that are full. Work is counted, not timed."""

from collections import Counter

import pytest

from roost.events import models as ev
from roost.protocol import commands, sharing
from roost.protocol.orders import Heartbeat
from roost.protocol.selection import Selection
from roost.services.model.matching import admission, fit, matcher
from roost.services.scheduler.machines import contact
from roost.services.scheduler.machines.heartbeats import TAKEN_AT_ONCE, Heartbeats
from roost.services.scheduler.queries import waiting
from roost.services.scheduler.runs import preemption
from tests.scheduler.simulation import Simulation

MACHINES = 50


@pytest.fixture
def work(monkeypatch):
    """How often each costly step has been taken."""
    counts = Counter()

    def count(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: counts.update([name]) or real(*given))

    for module, name in ((fit, "judge"), (admission, "policy_obstacle"), (preemption, "_plan")):
        count(module, name)
    return counts


def large_pool(**settings):
    return Simulation(machines=[(f"m{number}", 2) for number in range(MACHINES)], **settings)


def beat(pool, name, **fields):
    heartbeat = Heartbeat(machine=name, offer=pool.core.pool.machines[name].offer, runs=[], **fields)
    pool.record(decision := pool.core.heartbeat(heartbeat, pool.now))
    return decision.effects[0][1]


def test_one_job_is_judged_against_one_machine_of_an_idle_pool(work):
    pool = large_pool()
    pool.submit(1, {})
    assert pool.running() == ["1.0"]
    assert work["judge"] == 1


@pytest.mark.parametrize("memory_mb", [1, 600], ids=["no cpu is free", "no memory is free"])
def test_a_full_pool_looks_only_at_the_machine_on_which_a_run_ended(work, memory_mb):
    pool = large_pool()
    pool.submit(4 * MACHINES, {"RequestMemory": memory_mb})
    pool.submit(1000, {"Requirements": {"expr": "TARGET.Nothing =?= true"}})
    running = len(pool.running())
    work.clear()
    beat(pool, "m7", live_attributes={"LoadAvg": 1.0})
    pool.tick()
    assert not work
    pool.exit("1.20")
    assert len(pool.running()) == running
    assert work == {"policy_obstacle": 1}


def test_a_machine_that_joins_or_changes_is_the_only_one_judged(work):
    pool = large_pool()
    pool.submit(5, {"Requirements": {"expr": "TARGET.LoadAvg < 1"}})
    work.clear()
    pool.join("late", 2)
    beat(pool, "m3", live_attributes={"LoadAvg": 0.5})
    assert {run.match.machine for run in pool.core.pool.runs.values()} == {"m3"}
    assert work["judge"] == 2


def test_a_rank_follows_the_live_values():
    pool = large_pool()
    pool.command(sharing.ReserveMachines([*pool.core.pool.machines], "ben", pool.now, pool.now + 5), "admin")
    beat(pool, "m3", live_attributes={"Speed": 9})
    beat(pool, "m8", live_attributes={"Speed": 5})
    pool.submit(3, {"Rank": {"expr": "TARGET.Speed"}})
    beat(pool, "m3", live_attributes={"Speed": 1})
    pool.tick(10)
    assert [match.machine for match in pool.events(ev.JobMatched)] == ["m8", "m8", "m3"]


def test_a_job_that_waits_for_a_licence_tries_no_machine(work):
    pool = large_pool(concurrency_limits={"solver": 1})
    pool.submit(2, {"ConcurrencyLimits": "solver"})
    work.clear()
    pool.tick()
    assert pool.running() == ["1.0"] and not work


def test_room_that_is_held_is_not_judged_anew_in_each_round(work):
    pool = large_pool(hold_room_after=0)
    pool.submit(2 * MACHINES, {})
    pool.submit(1, {"RequestCpus": 2})
    pool.submit(10, {})
    pool.exit("1.0")
    assert len(pool.events(ev.RoomHeld)) == 1
    work.clear()
    pool.tick()
    assert work["judge"] == 0
    pool.exit("1.1")
    assert "2.0" in pool.running()


def test_a_machine_is_used_once_it_has_answered_a_new_scheduler():
    pool = large_pool()
    for machine in pool.core.pool.machines.values():
        machine.is_heard = False
    pool.submit(3, {})
    beat(pool, "m9")
    assert [match.machine for match in pool.events(ev.JobMatched)] == ["m9", "m9"]


def test_a_long_round_is_cut_short_and_preempts_nothing_meanwhile(monkeypatch):
    monkeypatch.setattr(matcher, "MAX_STARTS_PER_ROUND", 30)
    pool = large_pool()
    pool.submit(2, {})
    pool.submit(50, {"Urgent": True})
    beat(pool, "m0")
    assert len(pool.running()) == 32 and pool.core.matcher.is_cut_short
    pool.record(pool.core.go_on(pool.now))
    assert len(pool.running()) == 52 and not pool.core.matcher.is_cut_short
    assert not pool.events(ev.EvictionAsked)


def test_a_large_pool_asks_for_fewer_heartbeats_and_waits_longer_for_them(monkeypatch):
    monkeypatch.setattr(contact, "HEARTBEATS_PER_S", 5)
    pool = large_pool()
    pool.tick()
    assert beat(pool, "m0").every_s == 10
    beat(pool, "m0", every_s=10.0)

    def absent_after(silence_s):
        pool.record(pool.core.tick(lambda name: silence_s if name in ("m0", "m1") else 0, pool.now))
        return [event.machine for event in pool.events(ev.MachineAbsent)]

    assert absent_after(39) == []
    monkeypatch.setattr(contact, "HEARTBEATS_PER_S", 500)
    assert absent_after(39) == ["m1"], "m0 has not heard of the quicker pace"
    assert absent_after(41) == ["m1", "m0"]


async def test_only_the_latest_heartbeat_of_a_machine_waits_but_its_stop_is_not_missed():
    heartbeats, offer = Heartbeats(), ev.Offer(cpus=1, memory_mb=1, disk_kb=1, attributes={})
    names = ["a", "b", "a", "a", "a", *map(str, range(TAKEN_AT_ONCE))]
    for at, name in enumerate(names):
        heartbeats.add(Heartbeat(machine=name, offer=offer, runs=[], sent_at=float(at), stopping=at == 3))
    first, rest = await heartbeats.take(), await heartbeats.take()
    assert [each.sent_at for each in first + rest] == [1, *range(3, len(names))]
    assert len(first) == TAKEN_AT_ONCE


def test_a_wait_in_a_busy_pool_lasts_until_the_held_run_is_closed():
    pool = large_pool()
    pool.submit(20, {})
    pool.submit(1, {})
    match, wait = pool.start("2.0"), commands.Wait(Selection.of(2), 0.0)
    pool.command(commands.Act("hold", wait.selection))
    assert not waiting.is_settled(pool.core.pool, wait)
    pool.report(match, ev.RunEvicted, reason="asked")
    assert waiting.is_settled(pool.core.pool, wait)
