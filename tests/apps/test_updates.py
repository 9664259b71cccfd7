"""Updates, rollbacks and drains of an app, with no broker."""

import pytest

from roost.events import models as ev
from roost.events.errors import RefusedError
from tests.apps.harness import ONE_EACH, is_new, running


def test_with_room_to_spare_an_update_never_has_fewer_than_are_wanted():
    pool = running()
    pool.apply(command="better")
    pool.run(30)
    assert (pool.versions(), pool.machines()) == ([2, 2, 2], ["a", "b", "c"])
    assert (pool.fewest_healthy, pool.most_running) == (3, 4)


def test_a_machine_that_a_new_scheduler_has_yet_to_hear_is_not_taken_for_full():
    pool = running()
    pool.crash_scheduler()
    for machine in pool.core.pool.machines.values():
        machine.is_heard = False
    pool.apply(command="better")
    pool.join("a", 4)
    pool.join("b", 4)
    # The third never answers, and is waited for only until it is absent.
    assert pool.fewest_healthy == len(pool.running()) == 3
    pool.silent.add("c")
    pool.run(30)
    assert [each.version for each in pool.instances("healthy")] == [2, 2, 2]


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
