"""Crashes, lost answers, lists that lag and VMs that fail: nothing is leaked, doubled or lost."""

from collections import Counter

import pytest

from roost.events import models as ev
from roost.protocol import clouds, sharing
from roost.services.cloud.driver_results import CloudError
from roost.services.cloud.provisioner import Create, Destroy, Look
from tests.clouds.simulation import SETTLE_S, CloudPool, Crash

DOUBT, THROTTLED = CloudError("doubt", "no answer"), CloudError("throttled", "slow down")


def pauses(pool):
    return [(e.vm_type, e.image, round(e.until - e.occurred_at)) for e in pool.events(ev.CloudBackedOff)]


@pytest.mark.parametrize("repeats_safely", [True, False])
@pytest.mark.parametrize("lag_s", [0, SETTLE_S - 1])
@pytest.mark.parametrize("fault", [Crash(), [Crash()], DOUBT, [DOUBT], THROTTLED], ids=repr)
def test_one_job_gets_one_vm_whatever_becomes_of_the_request(fault, lag_s, repeats_safely):
    pool = CloudPool(repeats_safely=repeats_safely)
    pool.provider.lag_s, pool.provider.faults[Create] = lag_s, [fault]
    pool.submit(1, {})
    pool.run(80)
    [instance] = pool.provider.instances.values()
    assert [(vm.id, vm.provider_id) for vm in pool.vms()] == [(instance.vm, instance.id)]
    assert pool.running() == ["1.0"]


def test_a_vm_that_shows_up_after_it_was_given_up_is_destroyed_as_a_stray():
    pool = CloudPool(repeats_safely=False, west={"back_off": 999})
    pool.provider.lag_s, pool.provider.faults[Create] = 2 * SETTLE_S, [[DOUBT]]
    pool.submit(1, {})
    pool.run(3 * SETTLE_S)
    assert [event.provider_id for event in pool.events(ev.StrayDestroyed)] == ["i-0"]
    assert (pool.provider.live(), pool.running(), pool.core.pool.machines) == ([], [], {})


def test_vms_that_the_log_lost_or_has_once_are_strays():
    pool = CloudPool()
    pool.submit(1, {})
    pool.run(5)
    [vm] = pool.vms()
    strays = [pool.provider.add(name).id for name in (vm.id, "west-7-abcd")]
    pool.run(10)
    assert [event.provider_id for event in pool.events(ev.StrayDestroyed)] == strays
    assert [each.id for each in pool.provider.live()] == [vm.provider_id]


def test_a_vm_killed_before_the_provider_lists_it_is_still_destroyed():
    pool = CloudPool()
    pool.provider.lag_s = SETTLE_S - 1
    pool.submit(1, {})
    pool.run()
    pool.ask(clouds.EnableCloud("west", False))
    pool.ask(clouds.EndVms("west", "kill"))
    pool.run(SETTLE_S - 5)
    assert pool.endings() == []
    pool.run(30)
    assert (pool.endings(), pool.provider.live()) == (["killed"], [])


def test_a_working_vm_that_drops_out_of_the_list_is_left_alone():
    pool = CloudPool()
    pool.submit(1, {})
    pool.run(5)
    pool.provider.lag_s = 9999
    pool.run(200)
    assert (pool.events(ev.VmDestroying), pool.running()) == ([], ["1.0"])


def test_throttling_is_waited_out_with_longer_pauses_and_no_back_off():
    pool = CloudPool()
    pool.provider.faults[Create] = [THROTTLED] * 4
    pool.submit(1, {})
    pool.run(14)
    assert sum(isinstance(call, Create) for call in pool.provider.calls) == 4
    pool.run(6)
    assert (len(pool.requested()), pauses(pool), pool.running()) == (1, [], ["1.0"])


def test_a_providers_quota_error_backs_the_type_off_and_the_next_best_is_used():
    pool = CloudPool(west={"types": {"cheap": {"price": 1}, "dear": {"price": 2}}})
    pool.provider.faults[Create] = [CloudError("type", "VcpuLimitExceeded")]
    pool.submit(4, {})
    pool.run(5)
    assert [kind for _, kind in pool.requested()] == ["cheap", "dear", "dear"]
    assert (pool.endings(), pauses(pool)) == (["refused"], [("cheap", None, 60)])


@pytest.mark.parametrize(
    ("trouble", "cause", "image"),
    [({"boot_s": 9999}, "never_booted", None), ({"joins": False}, "never_joined", "ami-1")],
)
def test_a_vm_that_never_comes_is_destroyed_and_the_back_off_doubles_until_one_does(trouble, cause, image):
    pool = CloudPool()
    vars(pool.provider).update(trouble)
    job = pool.submit(4, {})
    pool.run(280)
    # An image that has failed is tried on one VM.
    assert (pool.endings(), pool.provider.live()) == ([cause] * (3 if image else 4), [])
    assert pauses(pool) == [(None, image, 60), (None, image, 120)]
    assert pool.why(job).reason.startswith("It is waiting for a cloud's back-off to end.")
    vars(pool.provider).update(boot_s=3, joins=True)
    pool.run(120)
    assert (len(pool.running()), pool.cloud.fleet.clouds["west"].failures) == (4, {})


@pytest.mark.parametrize(
    ("is_reclaimed", "cause", "outcome"), [(True, "reclaimed", "evicted"), (False, "lost", "lost")]
)
def test_the_jobs_of_a_vm_that_ends_run_again_without_waiting_for_their_lease(is_reclaimed, cause, outcome):
    pool = CloudPool(west={"back_off": 5})
    pool.submit(1, {})
    pool.run(5)
    [vm] = pool.vms()
    pool.command(sharing.ReserveMachines([vm.id], "ada", pool.now, pool.now + 999), "admin")
    vars(pool.instance_of(vm.id)).update(state="gone", is_reclaimed=is_reclaimed)
    pool.run(20)
    assert (pool.endings(), [event.outcome for event in pool.events(ev.RunClosed)]) == ([cause], [outcome])
    assert pool.running() == ["1.0"]
    assert vm.id not in pool.core.pool.machines


def test_a_cloud_that_cannot_be_reached_is_passed_over_and_an_idle_pool_stops_asking():
    pool = CloudPool(down={}, other={"priority": 1})
    pool.provider.faults[Look] = [DOUBT] * 99
    pool.run(100)
    assert len(pool.provider.calls) == 1
    pool.submit(1, {})
    pool.run(10)
    assert pool.requested() == [("other", "small")]


def test_a_vm_that_cannot_be_destroyed_holds_up_no_other_and_is_asked_for_again():
    pool = CloudPool()
    pool.submit(4, {})
    pool.run(5)
    pool.finish_jobs()
    pool.provider.faults[Destroy] = [CloudError("cloud", "protected")]
    pool.run(25)
    assert len(pool.vms()) == len(pool.provider.live()) == 1
    pool.run(25)
    assert pool.vms() == pool.provider.live() == []


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_faults_ends_with_every_job_done_and_no_vm(seed):
    pool = CloudPool(
        seed, repeats_safely=seed % 2 == 0, west={"back_off": 2}, east={"back_off": 2, "max_vms": 2}
    )
    pick, submitted = pool.random.choice, 0
    for provider in pool.providers.values():
        provider.lag_s = pick([0, 5, SETTLE_S - 1])
    for _ in range(40):
        provider = pick(list(pool.providers.values()))
        faults = [Crash(), [Crash()], DOUBT, [DOUBT], THROTTLED, CloudError("type", "no room")]
        provider.faults[pick([Create, Create, Destroy, Look])] = [pick(faults)]
        match pick(["submit", "submit", "finish", "finish", "reclaim", "steer", "restart"]):
            case "submit":
                pool.submit(count := pick([1, 3, 9]), {"RequestCpus": pick([1, 2])})
                submitted += count
            case "finish":
                pool.finish_jobs()
            case "reclaim" if provider.live():
                vars(pick(provider.live())).update(state="gone", is_reclaimed=True)
            case "steer":
                pool.ask(clouds.EndVms(pick(["west", *pool.cloud.fleet.vms]), pick(["retire", "kill"])))
            case "restart":
                pool.restart()
        for _ in range(pick([1, 4, 12])):
            pool.run()
            for name, each in pool.providers.items():
                assert len(each.live()) <= pool.cloud.fleet.clouds[name].max_vms
    for _ in range(200):
        if pool.core.pool.clusters or pool.vms():
            pool.finish_jobs()
            pool.run(3)
    pool.run(2 * SETTLE_S)
    assert len(pool.events(ev.JobCompleted)) == submitted
    assert pool.vms() == [] and pool.core.pool.machines == {}
    for provider in pool.providers.values():
        assert provider.live() == []
        assert max(Counter(each.vm for each in provider.instances.values()).values(), default=1) == 1


def test_an_image_that_never_joins_gets_one_vm_at_a_time_and_ever_longer_pauses():
    pool = CloudPool(west={"back_off": 1, "boot_timeout": 10})
    pool.provider.joins = False
    pool.submit(6, {})
    pool.run(450)
    lengths = [length for *_, length in pauses(pool)]
    assert lengths[-3:] == [64, 128, 256]
    # The first three VMs were asked for together, and count as one failure or, a second apart, as three.
    assert len(pool.provider.instances) <= len(lengths) + 2
    pool.provider.joins = True
    pool.ask(clouds.EnableCloud("west", True))
    pool.run(20)
    assert len(pool.running()) == 6


def test_vms_that_join_and_run_no_job_get_ever_longer_pauses():
    pool = CloudPool(west={"back_off": 1, "idle_timeout": 2, "boot_timeout": 10})
    pool.provider.live_attributes = {"IsBroken": True}
    pool.submit(1, {"Requirements": {"expr": "TARGET.IsBroken =!= true"}})
    pool.run(450)
    assert [length for *_, length in pauses(pool)][-3:] == [64, 128, 256]
