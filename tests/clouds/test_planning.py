"""Which VMs are started, and when they retire."""

import math

import pytest

from roost import RefusedError
from roost.events import models as ev
from roost.events.models import apps
from roost.protocol import clouds, commands, sharing
from roost.protocol.selection import Selection
from roost.services.cloud.driver_results import Price
from tests.clouds.simulation import CloudPool

TYPES = {
    "small": {"cpus": 1, "price": 1.0},
    "large": {"cpus": 8, "memory": 8000, "price": 4.0},
    "gpu": {"cpus": 8, "memory": 8000, "gpus": 1, "price": 20.0},
}


def test_a_burst_gets_its_quota_and_then_nothing_is_left_or_polled():
    pool = CloudPool()
    pool.submit(20, {})
    assert pool.warnings == []
    pool.run(5)
    assert len(pool.running()) == 6
    while pool.running():
        pool.finish_jobs()
        pool.run()
    pool.run(18)
    assert len(pool.provider.live()) == 3
    pool.run(5)
    assert (pool.endings(), pool.provider.live(), pool.core.pool.machines) == (["retired"] * 3, [], {})
    calls = len(pool.provider.calls)
    pool.run(200)
    assert (len(pool.provider.calls), pool.cloud.due) == (calls, math.inf)


def test_booting_vms_and_free_machines_count_as_capacity():
    pool = CloudPool(machines=[("a", 2)], west={"max_vms": 50})
    pool.provider.boot_s = 60
    pool.submit(5, {})
    pool.run(10)
    pool.submit(1, {})
    pool.run(10)
    assert len(pool.vms()) == 2
    pool.submit(1, {})
    pool.restart_cloud()
    pool.run(62)
    assert (len(pool.requested()), len(pool.running())) == (3, 7)


@pytest.mark.parametrize(
    ("count", "job", "expected"),
    [
        (2, {}, ["small", "small"]),
        (9, {}, ["large", "small"]),
        (1, {"RequestMemory": 4000}, ["large"]),
        (2, {"RequestGPUs": 1}, ["gpu", "gpu"]),
        (2, {"HostPorts": "80"}, ["small", "small"]),
        (1, {"Requirements": {"expr": 'TARGET.CloudVmType == "gpu"'}}, ["gpu"]),
        (1, {"RequestCpus": 9}, []),
        (1, {"JobUniverse": 12}, []),
    ],
)
def test_the_type_is_the_cheapest_for_each_job_that_it_would_run(count, job, expected):
    pool = CloudPool(west={"types": TYPES})
    pool.submit(count, job)
    pool.run()
    assert [kind for _, kind in pool.requested()] == expected


def test_preference_comes_before_price_and_a_full_cloud_spills_over():
    one = {"max_vms": 1}
    pool = CloudPool(
        dear=one | {"price": 3}, cheap=one | {"price": 1}, own=one | {"price": 9, "priority": -1}
    )
    for expected in ("own", "cheap", "dear"):
        pool.submit(2, {})
        pool.run(5)
        assert pool.requested()[-1][0] == expected


def test_spot_prices_choose_the_cloud_and_a_high_one_is_waited_out():
    pool = CloudPool(
        spot={"spot": True, "price": 0.1, "max_price": 2, "max_vms": 9}, fixed={"price": 1, "max_vms": 1}
    )
    pool.provider.spot_prices = [Price("small", "a", 1, 0.1), Price("small", "a", 2, 3.0)]
    job = pool.submit(4, {})
    pool.run(10)
    assert pool.requested() == [("fixed", "small")]
    assert "the spot price, 3, is above 2" in pool.why(job).reason
    pool.provider.spot_prices = [Price("small", "a", 3, 0.5), Price("small", "b", 3, 0.25)]
    pool.run(300)
    assert [event.price for event in pool.events(ev.VmRequested)] == [1.0, 0.5]


def test_a_job_can_target_an_alias():
    pool = CloudPool(first={}, second={"aliases": ["green"], "priority": 1})
    pool.submit(1, {"Requirements": {"expr": 'stringListMember("green", TARGET.CloudNames)'}})
    pool.run(5)
    assert (pool.requested(), pool.running()) == ([("second", "small")], ["1.0"])


@pytest.mark.parametrize(
    ("quota", "vms"), [({"max_cpus": 5}, 2), ({"max_memory": 1999}, 1), ({"max_vms": 0}, 0)]
)
def test_quotas(quota, vms):
    pool = CloudPool(west=quota)
    job = pool.submit(20, {})
    pool.run(5)
    assert len(pool.vms()) == vms
    assert pool.why(job).can_run
    assert "Cloud west: it is at its quota of" in pool.why(job).reason


def test_jobs_that_more_machines_would_not_help_start_none():
    rules = {"concurrency_limits": {"solver": 2}, "groups": {"lab": {"quota": 2}}}
    pool = CloudPool(scheduler=rules, west={"max_vms": 50})
    limited = pool.submit(10, {"ConcurrencyLimits": "solver"})
    pool.submit(10, {"AcctGroup": "lab"})
    pool.submit(2, {"DeferralTime": pool.now + 60, "DeferralPrepTime": 0})
    pool.command(commands.Act("hold", Selection.of(pool.submit(10, {}))))
    pool.run(50)
    assert (len(pool.requested()), len(pool.running())) == (2, 4)
    assert "No VM is started while it needs 1 of the limit solver" in pool.why(limited).reason
    pool.run(20)
    assert (len(pool.requested()), len(pool.running())) == (3, 6)


def test_a_parallel_job_gets_all_its_vms_or_none_and_keeps_the_early_ones():
    pool = CloudPool(west={"idle_timeout": 1})
    too_wide = pool.submit(7, {"JobUniverse": 11})
    pool.run(5)
    assert pool.requested() == []
    assert "the quotas leave room for 6 ranks" in pool.why(too_wide).reason
    pool.submit(5, {"JobUniverse": 11})
    pool.run()
    pool.provider.live()[-1].created_at += 20
    pool.run(30)
    assert (len(pool.requested()), len(pool.running())) == (3, 5)


def test_kinds_of_job_take_turns_at_a_quota():
    pool = CloudPool(west={"types": TYPES, "max_vms": 2})
    pool.submit(100, {})
    pool.submit(1, {"RequestGPUs": 1})
    pool.run()
    assert [kind for _, kind in pool.requested()] == ["large", "gpu"]


def test_an_idle_vm_makes_way_for_a_type_that_is_needed():
    pool = CloudPool(west={"types": TYPES, "max_vms": 1, "idle_timeout": 9999})
    pool.submit(1, {})
    pool.run(5)
    pool.submit(1, {"RequestGPUs": 1})
    pool.run(5)
    pool.finish_jobs()
    pool.run(10)
    assert pool.running() == ["2.0"]


def test_a_type_that_turns_out_not_to_fit_is_not_started_again():
    pool = CloudPool()
    pool.provider.real_offer = lambda offer: offer.model_copy(update={"disk_kb": 10})
    job = pool.submit(1, {"RequestDisk": 11})
    pool.run(60)
    pool.restart_cloud()
    pool.run(60)
    assert pool.endings() == ["retired"]
    assert not pool.why(job).can_run
    assert "no type fits; on small, the job asks for 11 KB of disk" in pool.why(job).reason


def test_a_job_waits_for_boot_after():
    pool = CloudPool(west={"boot_after": 30})
    job = pool.submit(1, {})
    pool.run(20)
    assert "once the job has waited 10 s more" in pool.why(job).reason
    pool.run(11)
    assert pool.why(job).reason.startswith("It is waiting for a VM to boot.\nCloud west: VM west-1-")


def test_a_booting_vm_that_no_job_needs_any_more_is_destroyed():
    pool = CloudPool()
    pool.provider.boot_s = 90
    job = pool.submit(1, {})
    pool.run(5)
    pool.command(commands.Act("remove", Selection.of(job)))
    pool.run(25)
    assert (pool.endings(), pool.events(ev.CloudBackedOff)) == (["retired"], [])


def test_short_runs_and_a_restart_each_reset_the_idle_clock():
    pool = CloudPool()
    pool.submit(1, {})
    pool.run(5)
    for _ in range(3):
        pool.finish_jobs()
        pool.run(15)
        pool.submit(1, {})
    pool.finish_jobs()
    pool.now += 1000
    pool.restart_cloud()
    pool.run(15)
    assert (len(pool.requested()), pool.events(ev.VmRetiring)) == (1, [])


def test_a_lower_quota_retires_the_least_busy_and_lets_their_jobs_finish():
    pool = CloudPool()
    pool.submit(5, {})
    pool.run(5)
    *_, least_busy = pool.vms()
    assert pool.ask(clouds.SetQuota("west", 2), call_id="once") == [least_busy.id]
    assert pool.ask(clouds.SetQuota("west", 2), call_id="once") == [least_busy.id]
    pool.command(sharing.ActOnMachine("undrain", least_busy.id), "admin")
    pool.restart_cloud()
    pool.run(60)
    pool.submit(1, {})
    assert (len(pool.running()), pool.endings()) == (5, [])
    pool.exit("1.4")
    pool.run(5)
    assert (len(pool.vms()), pool.endings(), len(pool.events(ev.CloudQuotaSet))) == (2, ["retired"], 1)


def test_a_disabled_cloud_keeps_its_vms_starts_none_and_stays_so_after_a_change():
    pool = CloudPool()
    pool.submit(2, {})
    pool.run(5)
    pool.ask(clouds.EnableCloud("west", False, "too dear"))
    pool.tables["west"] = {"max_vms": 9}
    pool.restart_cloud()
    job = pool.submit(2, {})
    pool.run(30)
    assert len(pool.requested()) == len(pool.vms()) == 1
    assert "Cloud west: it is disabled: too dear (by user admin)." in pool.why(job).reason
    pool.ask(clouds.EnableCloud("west", True))
    pool.run(5)
    assert len(pool.running()) == 4


def test_kill_evicts_only_once_the_vm_is_gone_and_retire_can_evict():
    pool = CloudPool()
    pool.submit(4, {})
    pool.run(5)
    first, second = pool.vms()
    pool.ask(clouds.EndVms(first.id, "kill"))
    pool.ask(clouds.EndVms(second.id, "evict"))
    assert [event.proc for event in pool.events(ev.EvictionAsked)] == [2, 3]
    assert pool.events(ev.RunClosed) == []
    pool.run(3)
    assert [event.outcome for event in pool.events(ev.RunClosed)] == ["evicted"] * 2


@pytest.mark.parametrize(
    ("request_", "user", "message"),
    [
        (clouds.EndVms("west", "kill"), "ada", "only an administrator"),
        (clouds.SetQuota("west", 9), "ada", "only an administrator"),
        (clouds.EnableCloud("west", False), "ada", "only an administrator"),
        (clouds.EnableCloud("east", True), "admin", "there is no cloud east"),
        (clouds.EndVms("west-9", "retire"), "admin", "there is no live VM or cloud west-9"),
        (clouds.SetQuota("west", -1), "admin", "from 0 to 10,000"),
    ],
)
def test_a_faulty_command_changes_nothing(request_, user, message):
    pool = CloudPool()
    before = pool.cloud.events_applied
    with pytest.raises(RefusedError, match=message):
        pool.ask(request_, user)
    assert pool.cloud.events_applied == before


@pytest.mark.parametrize(
    ("max_per", "vms"), [({}, 2), ({"Machine": 1}, 4), ({"Cloud": 1}, 1), ({"Rack": 1}, 0)]
)
def test_an_apps_instances_get_only_the_vms_that_their_placement_can_use(max_per, vms):
    pool = CloudPool(west={"max_vms": 9})
    job = {"RoostApp": "web", "RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1}
    terms = {"app": "web", "version": 1, "owner": "ada", "submit_host": "host", "job": job, "health": None}
    placement = apps.Placement(max_per=max_per, spread=[])
    asked = [
        ev.InstanceAsked.model_construct(occurred_at=pool.now, instance=number, placement=placement, **terms)
        for number in range(1, 5)
    ]
    pool.commit(asked, "apps")
    pool.run(60)
    assert (len(pool.requested()), len(pool.vms())) == (vms, vms)


def test_unlike_ranks_each_get_a_vm_that_suits_them():
    pool = CloudPool(west={"types": TYPES, "max_vms": 9})
    pool.submit(2, {"JobUniverse": 11}, {"RequestGPUs": [0, 1], "RequestCpus": [1, 8]})
    pool.run(5)
    assert sorted(kind for _, kind in pool.requested()) == ["gpu", "small"]
    assert len(pool.running()) == 2
