"""What becomes of instances that fail or are lost, with no broker."""

from roost.events import models as ev
from tests.apps.harness import RACKS, Harness, running


def test_back_off_grows_to_its_limit_and_ends_with_a_healthy_spell():
    pool = Harness()
    pool.apply('[restart]\nmax_delay = "10s"\nreset_after = "30s"', instances=1)
    pool.run(30, lambda _: True)
    pool.run(45)
    pool.crash(pool.instances()[0])
    pool.settle()
    delays = [each.retry_at - each.occurred_at for each in pool.events(ev.InstanceFailed)]
    assert delays == [1, 2, 4, 8, 10, 1]
    pairs = zip(pool.events(ev.InstanceFailed), pool.events(ev.InstanceAsked)[1:], strict=False)
    assert all(asked.occurred_at == failed.retry_at for failed, asked in pairs)


def test_a_first_version_that_stalls_is_still_tried():
    pool = Harness()
    pool.apply(instances=1)
    pool.run(8, lambda _: True)
    assert pool.app.is_stalled
    pool.run(15)
    assert (pool.app.is_stalled, pool.app.done) == (False, [1])


def test_one_instance_backing_off_does_not_delay_the_replacement_of_a_lost_one():
    pool = running('[restart]\ndelay = "5m"')
    pool.crash(pool.instances()[0])
    pool.silent.add("b")
    pool.run(2)
    assert len(pool.instances("healthy")) == 2


def test_an_instance_that_its_worker_gives_up_is_stopped_and_replaced():
    pool = running()
    first = pool.instances()[0]
    pool.report(first.job.match, ev.RunUnhealthy, reason="status 500")
    pool.wait(30)
    assert first.state == "unhealthy"
    pool.report(first.job.match, ev.RunUnhealthy, reason="three times", given_up=True)
    pool.run(3)
    assert (first.state, first.recorded.reason) == ("failed", "three times")
    assert len(pool.running()) == len(pool.instances("healthy")) == 3


def test_a_job_that_cannot_start_is_a_failure_and_is_not_left_held():
    pool = Harness([("a", 1)])
    pool.apply(instances=1)
    pool.report(pool.instances()[0].job.match, ev.RunFailed, reason="no such file", code=6)
    pool.settle()
    assert [each.reason for each in pool.events(ev.InstanceFailed)] == ["no such file"]
    assert not pool.core.pool.clusters


def test_a_job_that_the_scheduler_refuses_is_a_failure():
    pool = Harness()
    pool.settings = pool.settings.model_copy(update={"max_jobs_per_user": 2})
    pool.crash_scheduler()
    pool.apply()
    [failed] = pool.events(ev.InstanceFailed)
    assert "max_jobs_per_user" in failed.reason


def test_the_silence_of_a_lost_instance_is_not_goodput():
    pool = running(instances=1)
    pool.report(pool.instances()[0].job.match, ev.RunMeasured, usage=ev.Usage())
    pool.now += 200
    pool.record(pool.core.tick(lambda machine: 200, pool.now))
    [run] = pool.views().runs(1)
    assert (run.outcome, run.goodput_s, run.badput_s) == ("lost", 7, 0)


def test_a_lost_instance_is_replaced_long_before_its_lease_ends():
    pool = running("[placement]\nmax_per = { Rack = 1 }", RACKS[:3], instances=2)
    lost = pool.instances()[0]
    pool.silent.add("a")
    pool.run(2)
    assert (lost.state, pool.machines()) == ("lost", ["b", "c"])
    pool.join("a", 4, Rack=1)
    pool.settle()
    assert len(pool.running()) == 2


def test_a_lost_instance_that_could_not_be_replaced_carries_on_when_its_worker_is_back():
    pool = running(machines=[("a", 1)], instances=1)
    pool.silent.add("a")
    pool.wait(1)
    assert [each.state for each in pool.instances()] == ["unreachable", "waiting"]
    pool.join("a", 1)
    pool.settle()
    assert [(each.number, each.state) for each in pool.instances()] == [(1, "healthy")]


def test_lost_after_keeps_an_unreachable_instance_its_place():
    pool = running('[restart]\nlost_after = "30s"', instances=1)
    pool.silent.add("a")
    pool.run(30)
    assert [each.state for each in pool.instances()] == ["unreachable"]
    pool.run(2)
    assert pool.machines() == ["b"]


def test_an_app_can_be_kept_from_ever_running_twice():
    more = 'restart.lost_after = "1h"\nupdate = { max_extra = 0, min_healthy = 0, timeout = "2h" }'
    pool = running(more, instances=1)
    # The order to stop never reaches it.
    pool.silent.add("a")
    pool.apply(more, command="better", instances=1)
    pool.run(60)
    assert pool.running() == ["1.0"]
    pool.record(pool.core.tick(lambda machine: 200 if machine == "a" else 0, pool.now))
    pool.run(2)
    assert (pool.versions(), pool.machines()) == ([2], ["b"])
