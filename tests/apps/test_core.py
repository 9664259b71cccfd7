"""What the apps service and the scheduler decide together, with no broker."""

import contextlib
from collections import Counter

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.selection import Selection
from roost.services.scheduler.queries import waiting
from tests.apps.harness import ONE_EACH, Harness, is_new, running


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


def test_an_endpoint_is_withdrawn_before_its_instance_is_stopped():
    pool = running('[update]\nstop_delay = "5s"')
    pool.change("scale", instances=2)
    pool.wait(4)
    assert (len(pool.instances("stopping")), len(pool.running())) == (1, 3)
    pool.wait(1)
    assert (len(pool.instances()), len(pool.running())) == (2, 2)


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
