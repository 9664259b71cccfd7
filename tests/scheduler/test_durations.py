"""A run's time comes from one clock, and ends when the run was last heard of."""

import pytest

from roost.events import models as ev
from roost.services.model.world import State
from roost.services.runtime.clock import Clock
from roost.services.scheduler.core import ClockStep
from tests.scheduler.simulation import Simulation, snapshot

ONE = [("a", 1)]
NIGHT_S = 36_000


def charged(pool):
    """By SQL's runs, by the job's ad in SQL, and by fair share."""
    views = pool.views()
    return views.runs(1)[0].wall_s, views.jobs(1)[0].run_time_s, pool.core.state.accounts.ledgers["ada"].cpu_s


def measured_after(pool, seconds, job):
    pool.submit(1, job)
    match = pool.start("1.0")
    pool.tick(seconds)
    pool.report(match, ev.RunMeasured, usage=ev.Usage())
    return match


@pytest.mark.parametrize(
    ("kind", "fields", "lasted_s"),
    [
        (ev.RunLost, {"reason": "the machine restarted", "elapsed_s": 70.0}, 70),
        (ev.RunLost, {"reason": "the worker has no record of the run", "elapsed_s": 0.0}, 60),
        (ev.RunExited, {"exit_code": 0, "elapsed_s": 70.0}, 70),
    ],
)
def test_the_pools_downtime_is_no_part_of_a_run_and_holds_no_job(kind, fields, lasted_s):
    pool = Simulation(machines=ONE)
    match = measured_after(pool, 60, {"AllowedJobDuration": 100})
    pool.now += NIGHT_S
    pool.restart(is_heard=False)
    pool.tick()
    pool.report(match, kind, **fields)
    assert charged(pool) == (lasted_s,) * 3 and not pool.events(ev.JobsHeld)
    assert pool.core.state.accounts.ledgers["ada"].usage < 70 / 86400


def test_a_run_on_a_silent_machine_ends_at_its_last_heartbeat():
    pool = Simulation(machines=ONE)
    measured_after(pool, 60, {})
    pool.tick(20)
    pool.join("a", 1)
    for silence_s in (10, 1000):
        pool.now += silence_s
        pool.record(pool.core.tick(lambda machine, silence_s=silence_s: silence_s, pool.now))
        pool.restart()
    assert charged(pool) == (80,) * 3
    assert pool.core.pool.clusters[1].ad(0)["RemoteWallClockTime"] == 80


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_a_step_of_the_clock_holds_no_job_and_charges_nobody_live_or_replayed(step_s):
    pool = Simulation(machines=ONE)
    match = measured_after(pool, 60, {"AllowedExecuteDuration": 100})
    pool.now += step_s
    pool.record(pool.core.handle(ClockStep(step_s), pool.now))
    pool.tick(39)
    assert not pool.events(ev.JobsHeld)
    pool.tick(2)
    assert pool.events(ev.JobsHeld)
    pool.report(match, ev.RunEvicted, reason="asked", elapsed_s=101.0)
    assert charged(pool) == (101,) * 3
    replayed, log_time = State(), 0
    for _, at, events in pool.log:
        log_time = max(log_time, at)
        for event in events:
            replayed.apply(event, log_time)
    assert replayed.accounts.ledgers == pool.core.state.accounts.ledgers
    assert snapshot(replayed.pool) == snapshot(pool.core.pool)


def test_the_clock_follows_the_broker_and_tells_its_steps_from_delays():
    clock = Clock(wall=9000, monotonic=0)
    clock.sending(0)
    assert (clock.read(500, True, 0), clock.now(10)) == (0, 510)
    clock.sending(10)
    assert (clock.read(511, False, 70), clock.read(540, True, 70), clock.now(70)) == (0, 0, 570)
    assert (clock.read(4180, False, 80), clock.now(80)) == (3600, 4180)
    clock.sending(90)
    assert (clock.read(590, True, 90), clock.now(90)) == (-3600, 590)
    assert [clock.wall_has_stepped(wall, 100) for wall in (9100, 100, 100)] == [False, True, False]
