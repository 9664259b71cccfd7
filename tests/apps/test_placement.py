"""Where an app's instances go, with no broker."""

from tests.apps.harness import ONE_EACH, RACKS, Harness, running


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
