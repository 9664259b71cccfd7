"""What the apps service and the scheduler decide together, with no broker."""

import contextlib
from collections import Counter

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.selection import Selection
from roost.services.scheduler.queries import waiting
from tests.apps.harness import Harness

ONE_EACH = "[placement]\none_per_host = true\n"
RACKS = [("a", 4, {"Rack": 1}), ("b", 4, {"Rack": 1}), ("c", 4, {"Rack": 2}), ("d", 4, {})]


def running(more="", machines=(("a", 4), ("b", 4), ("c", 4)), **options):
    pool = Harness(machines)
    pool.apply(more, **options)
    pool.run(7)
    pool.watch()
    return pool


def is_new(instance):
    return instance.version > 1


def test_instances_are_jobs_of_the_owner_spread_over_the_machines():
    pool = running('ports = { http = "any", admin = 81 }')
    assert pool.machines() == ["a", "b", "c"]
    assert {run.owner for run in pool.core.pool.runs.values()} == {"ada"}
    assert [each.recorded.ports for each in pool.instances()] == [{"admin": 81, "http": 9000}] * 3
    assert pool.app.done == [1]


def test_a_healthy_app_needs_no_timer():
    assert running().apps.due == float("inf")


def test_applying_the_same_again_changes_nothing():
    pool = running()
    assert pool.apply() == {"name": "web", "version": 1, "instances": 3, "changed": False}
    assert pool.apply(instances=None)["instances"] == 3
    assert pool.app.last_instance == 3


def test_a_repeated_command_is_done_once():
    pool = running()
    first = pool.change("restart", call="same")
    pool.crash_apps()
    assert pool.change("restart", call="same") == first
    assert list(pool.app.versions) == [1, 2]


@pytest.mark.parametrize("action", ["scale", "restart", "roll back", "delete"])
def test_only_the_owner_or_an_administrator_changes_an_app(action):
    pool = running()
    with pytest.raises(RefusedError, match="belongs to ada"):
        pool.change(action, user="ben", instances=1)
    with pytest.raises(RefusedError, match="belongs to ada"):
        pool.apply(user="ben")
    pool.apply(command="other", user="admin")
    assert {run.owner for run in pool.core.pool.runs.values()} == {"ada"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda spec: spec["job"].update(Owner="root"), "Owner is kept by the pool"),
        (lambda spec: spec["job"].update(roostapp="x"), "roostapp is kept by the pool"),
        (lambda spec: spec["job"].update(Big="x" * 40_000), "32 KiB"),
        (lambda spec: spec["health"].update(path="/a b"), "health.path"),
        (lambda spec: spec.pop("update"), "update"),
    ],
)
def test_a_faulty_request_changes_nothing(change, said):
    pool = running()
    spec, before = pool.app.spec.model_dump(), pool.apps.events_applied
    change(spec)
    for name in ("web", "new"):
        with pytest.raises(RefusedError, match=said):
            pool.change("apply", name=name, instances=9, spec=spec)
    assert pool.apps.events_applied == before


def test_one_per_host_leaves_the_rest_waiting_and_says_who_is_there():
    pool = running(ONE_EACH, instances=4)
    [left] = pool.instances("waiting")
    why = pool.why(left.job.cluster)
    assert why.machines["a"] == "web may have 1 per host, and it has web:1 (job 1.0)"
    assert [(step.test, step.turned_away) for step in why.funnel] == [("one_per_host", 3)]
    pool.join("d", 1)
    pool.run(2)
    assert pool.machines() == ["a", "b", "c", "d"]


def test_an_instance_that_cannot_be_placed_does_not_hold_up_another_app():
    pool = running(ONE_EACH, instances=4)
    pool.apply(ONE_EACH, name="other")
    assert len(pool.running()) == 6


def test_at_most_so_many_per_attribute_value():
    pool = running("[placement]\nmax_per = { Rack = 2 }", RACKS, instances=5)
    assert pool.machines() == ["a", "b", "c", "c"]
    why = pool.why(pool.instances("waiting")[0].job.cluster).machines
    assert why["b"] == "web may have 2 per Rack, and its Rack, 1, has web:1 (job 1.0), web:2 (job 2.0)"
    assert why["d"] == "it has no Rack, by which web is placed"


def test_spreading_goes_by_each_attribute_in_turn():
    pool = running('[placement]\nspread = ["Rack", "Machine"]', RACKS[:3], instances=4)
    assert pool.machines() == ["a", "b", "c", "c"]
    assert running("[placement]\nspread = []", instances=4).machines() == ["a"] * 4


def test_a_waiting_instance_is_told_who_has_its_port():
    pool = Harness([("a", 2)])
    pool.submit(1, {"HostPorts": "80"}, user="ben")
    pool.apply("ports = { http = 80 }", instances=1)
    why = pool.why(2)
    assert why.machines == {"a": "port 80 is in use by job 1.0 of ben"}
    assert why.holders == ["1.0 (ben) holds port 80 on a"]


def test_scaling_down_takes_the_waiting_then_the_crowded_then_the_youngest():
    pool = running(machines=[("a", 3), ("b", 1)], instances=5)
    pool.change("scale", instances=2)
    pool.wait(2)
    assert [(each.number, each.job.machine) for each in pool.instances()] == [(1, "a"), (2, "b")]


def test_an_endpoint_is_withdrawn_before_its_instance_is_stopped():
    pool = running('[update]\nstop_delay = "5s"')
    pool.change("scale", instances=2)
    pool.wait(4)
    assert (len(pool.instances("stopping")), len(pool.running())) == (1, 3)
    pool.wait(1)
    assert (len(pool.instances()), len(pool.running())) == (2, 2)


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


def test_an_instance_goes_before_its_owners_waiting_jobs():
    pool = running(machines=[("a", 2)], instances=2)
    pool.submit(5, {})
    pool.apply(command="better", instances=2)
    pool.run(20)
    assert (pool.versions(), len(pool.instances("healthy"))) == ([2, 2], 2)


def test_a_large_app_is_started_in_waves():
    pool = running(machines=[("a", 60), ("b", 60)], instances=120)
    assert Counter(pool.machines()) == {"a": 60, "b": 60}
    assert max(sum(isinstance(each, ev.InstanceAsked) for each in events) for *_, events in pool.log) == 50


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


def test_with_room_to_spare_an_update_never_has_fewer_than_are_wanted():
    pool = running()
    pool.apply(command="better")
    pool.run(30)
    assert (pool.versions(), pool.machines()) == ([2, 2, 2], ["a", "b", "c"])
    assert (pool.fewest_healthy, pool.most_running) == (3, 4)


@pytest.mark.parametrize("more", [ONE_EACH, "ports = { http = 80 }", "cpus = 4", "[update]\nmax_extra = 0"])
def test_with_no_room_to_spare_an_update_goes_down_to_the_minimum(more):
    pool = running(more)
    pool.apply(more, command="better")
    pool.run(30)
    assert (pool.versions(), pool.app.done) == ([2, 2, 2], [1, 2])
    assert (pool.fewest_healthy, pool.most_running) == (2, 3)


def test_an_update_that_the_minimum_blocks_says_so():
    more = f'{ONE_EACH}[update]\nmin_healthy = "100%"'
    pool = running(more)
    pool.apply(more, command="better")
    pool.wait(601)
    [stalled] = pool.events(ev.AppUpdateStalled)
    assert "update.min_healthy lets no more old ones go" in stalled.reason
    assert (pool.versions(), pool.fewest_healthy) == ([1, 1, 1], 3)


def test_no_room_is_made_for_a_version_that_fits_nowhere():
    pool = running()
    pool.apply("cpus = 99")
    pool.run(20)
    assert pool.fewest_healthy == 3


@pytest.mark.parametrize("more", ["", ONE_EACH])
def test_an_update_stops_on_a_version_that_never_turns_healthy(more):
    pool = running(more)
    pool.apply(more, command="broken")
    pool.run(60, is_new)
    [stalled] = pool.events(ev.AppUpdateStalled)
    assert stalled.reason == "version 2 failed 3 time(s) in a row. The last time, it exited with code 3"
    tries = [each.occurred_at for each in pool.events(ev.InstanceAsked) if each.version == 2]
    assert max(tries) <= stalled.occurred_at < pool.now - 50
    assert (pool.versions(), pool.machines(), pool.fewest_healthy) == (
        [1] * 3,
        ["a", "b", "c"],
        2 if more else 3,
    )
    last = pool.app.last_instance
    assert pool.change("roll back")["version"] == 1
    assert (pool.app.is_stalled, pool.app.is_updating, pool.app.last_instance) == (False, False, last)


def test_a_version_that_is_healthy_only_for_a_moment_replaces_nothing():
    pool = running()
    pool.apply(command="brittle")
    for _ in range(20):
        pool.run(2)
        for instance in filter(is_new, pool.instances("healthy")):
            pool.crash(instance)
    assert pool.app.is_stalled
    assert [each.number for each in pool.instances()] == [1, 2, 3]


def test_applying_a_stalled_version_again_tries_it_again():
    pool = running()
    pool.apply(command="needs a database")
    pool.run(20, is_new)
    assert pool.apply(command="needs a database")["changed"]
    pool.run(30)
    assert pool.versions() == [2, 2, 2]


def test_rolling_back_half_way_keeps_the_old_instances_that_are_left():
    pool = running()
    with pytest.raises(RefusedError, match="no earlier version"):
        pool.change("roll back")
    pool.apply(command="better")
    pool.run(7)
    pool.change("roll back")
    pool.run(20)
    assert (pool.versions(), pool.fewest_healthy) == ([1, 1, 1], 3)
    assert sum(each.number <= 3 for each in pool.instances()) == 2
    with pytest.raises(RefusedError, match="no version 7"):
        pool.change("roll back", version=7)


def test_a_drained_machine_is_left_once_the_replacement_is_healthy():
    pool = running()
    pool.drain("a")
    pool.run(10)
    assert ("a" in pool.machines(), len(pool.instances()), pool.fewest_healthy) == (False, 3, 3)


def test_draining_stops_at_the_minimum():
    pool = running(ONE_EACH)
    for machine in "abc":
        pool.drain(machine)
    pool.run(20)
    assert pool.fewest_healthy == 2
    for machine in "abc":
        pool.drain(machine, "undrain")
    pool.run(10)
    assert (pool.machines(), len(pool.instances())) == (["a", "b", "c"], 3)


def test_a_removed_instance_is_replaced_at_once_and_a_held_one_keeps_its_place():
    pool = running()
    removed, held, _ = pool.instances()
    pool.act("remove", removed)
    pool.act("hold", held)
    assert (removed.state, [each.state for each in pool.instances()]) == (
        "stopped",
        ["held", "healthy", "starting"],
    )
    pool.act("release", held)
    pool.run(1)
    assert (len(pool.instances("healthy")), pool.events(ev.InstanceFailed)) == (3, [])


def test_instances_are_waited_for_only_by_name():
    pool = running()
    assert waiting.progress(pool.core.pool, commands.Wait(Selection.of(None, "ada"), 0)).settled
    assert not waiting.progress(pool.core.pool, commands.Wait(Selection.of(1), 0)).settled


def test_deleting_frees_the_name_even_with_a_worker_away():
    pool = running()
    pool.silent.add("c")
    pool.wait(1)
    pool.change("delete")
    pool.wait(1)
    assert (pool.apps.state.apps, pool.apps.state.by_cluster) == ({}, {})
    assert pool.apply(user="ben")["version"] == 1
    assert [(each.app, each.instance) for each in pool.views().instances()] == [
        ("web", 1),
        ("web", 2),
        ("web", 3),
    ]


@pytest.mark.parametrize("kept", range(1, 9))
def test_a_scheduler_that_dies_part_way_through_queueing_loses_and_doubles_nothing(kept):
    pool = Harness()
    pool.settle = lambda: None
    pool.apply()
    del pool.settle
    pool.scheduler_turn()
    del pool.log[-1][2][kept:]
    pool.crash_scheduler()
    pool.run(2)
    assert len(pool.instances("healthy")) == len(pool.events(ev.JobsSubmitted)) == 3


def test_the_views_show_any_moment_and_count_healthy_time_as_goodput():
    pool = running('ports = { http = "any" }')
    before = sum(len(events) for _, _, events in pool.log)
    pool.apply('ports = { http = "any" }', command="broken")
    pool.run(20, is_new)
    pool.change("scale", instances=2)
    pool.wait(5)
    views = pool.views()
    [now], [then] = views.apps(), views.apps(at=before)
    assert (then.status, then.version, then.healthy, then.failures) == ("healthy", 1, 3, 0)
    assert (now.status, now.version, now.fallback, now.healthy, now.up_to_date) == ("stalled", 2, 1, 2, 0)
    assert (now.failures, now.last_failure, now.command) == (3, "it exited with code 3", "broken")
    assert [each.address for each in views.endpoints("web", at=before)] == ["a:9000", "b:9000", "c:9000"]
    assert [(each.outcome, each.is_wanted) for each in views.app_versions()] == [
        ("done", False),
        ("stalled", True),
    ]
    states = Counter(each.state for each in views.instances(with_ended=True))
    assert states == {"healthy": 2, "stopped": 1, "failed": 3}
    assert [(run.goodput_s, run.badput_s, run.at_risk_s) for run in views.runs("1-3")] == [(32, 0, 0)] * 3
    with pytest.raises(RefusedError, match="there is no app wbe"):
        views.endpoints("wbe")


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_each_instance_has_one_job_and_the_app_ends_as_it_should_be(seed):
    pool = Harness(seed=seed)
    pick = pool.random.choice
    more = pick(["", ONE_EACH, "[update]\nmax_extra = 0\nmin_healthy = 1"])
    pool.apply(more)
    # From here the two take turns at random, so each often decides from old news.
    pool.settle = lambda: None

    def report():
        runs = [run for run in pool.core.pool.runs.values() if run.match.machine not in pool.silent]
        for run in runs and [pick(runs)]:
            if run.eviction:
                pool.report(run.match, ev.RunEvicted, reason="asked")
            elif pool.random.random() < 0.2:
                pool.exit(run.id, 1)
            else:
                pool.report(pool.start(run.id), ev.RunHealthy, host="h")

    def steer():
        action = pick(["hold", "release", "release", "remove", "vacate"])
        pool.command(commands.Act(action, Selection.of(pick([1, *pool.core.pool.clusters]))))

    def lose_a_commit():
        """It decides, and dies with none or only part of that stored."""
        length = len(pool.log)
        pool.apps_turn()
        for _, _, events in pool.log[length:]:
            del events[pool.random.randrange(len(events)) :]
        pool.crash_apps()

    steps = {
        pool.apps_turn: 10,
        pool.scheduler_turn: 10,
        report: 14,
        steer: 1,
        lose_a_commit: 3,
        pool.crash_scheduler: 0.3,
        (lambda: pool.tick(pick([1, 5]))): 5,
        (lambda: pool.silent.add(pick("abc"))): 0.3,
        (lambda: pool.join(pick("abc"), 4)): 1,
        (lambda: pool.drain(pick("abc"), pick(["drain", "undrain", "undrain"]))): 1,
        (lambda: pool.change("scale", instances=pick([0, 2, 3]))): 0.5,
        (lambda: pool.change(pick(["restart", "roll back"]))): 0.5,
    }
    for step in pool.random.choices(list(steps), steps.values(), k=250):
        with contextlib.suppress(RefusedError):
            step()
    del pool.settle
    for machine in "abc":
        pool.join(machine, 4)
        with contextlib.suppress(RefusedError):
            pool.drain(machine, "undrain")
    pool.command(commands.Act("release", Selection.of(None)))
    version = pool.apply(more, command="last")["version"]
    pool.run(40)
    assert pool.versions() == [version] * 3
    assert sorted(each.job.cluster for each in pool.instances("healthy")) == sorted(pool.core.pool.clusters)
    asked = [each.instance for each in pool.events(ev.InstanceAsked)]
    assert [each.for_app.instance for each in pool.events(ev.ClusterReserved)] == asked == sorted(set(asked))
    assert len(pool.events(ev.InstanceFailed)) == len(
        {each.instance for each in pool.events(ev.InstanceFailed)}
    )
