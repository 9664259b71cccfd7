"""Shares of a GPU, step by step on the scheduler's core. Each machine has two GPUs."""

import random
from collections import Counter

import pytest

from roost.events import models as ev
from roost.protocol.orders import Heartbeat
from roost.services.scheduler.queries import inspecting
from roost.services.worker.machine import admission
from tests.scheduler.simulation import Simulation


def pool_of(*gpus, can_share=True, **settings):
    pool = Simulation(machines=[], **settings)
    offer_gpus(pool, gpus or ("first", "second"), can_share)
    return pool


def offer_gpus(pool, gpus, can_share=True):
    attributes = {"Machine": "a", "GPUs": len(gpus), "CanShareGPUs": can_share}
    offer = ev.Offer(
        cpus=64, memory_mb=1000, disk_kb=1000, attributes=attributes, gpus=[{"Id": each} for each in gpus]
    )
    pool.record(pool.core.heartbeat(Heartbeat(machine="a", offer=offer, runs=[]), pool.now))


def ask(pool, gpus, count=1, user="ada", **more):
    implied = {"Requirements": {"expr": "TARGET.GPUs >= RequestGPUs"}}
    return pool.submit(count, {"RequestGPUs": gpus, **implied, **more}, user=user)


def given(pool):
    return [(*run.match.gpus, run.match.gpu_share) for run in pool.core.pool.runs.values()]


@pytest.mark.parametrize(
    ("share", "on_each"), [(0.25, 4), (0.1, 10), (1 / 3, 3), (1 / 6, 6), (0.4, 2), (0.6, 1), (1, 1)]
)
def test_shares_add_up_exactly_and_never_span_two_gpus(share, on_each):
    pool = pool_of()
    ask(pool, share, 25)
    assert Counter(gpu for gpu, _ in given(pool)) == {"first": on_each, "second": on_each}
    pool.exit(pool.running()[-1])
    assert len(pool.running()) == 2 * on_each


def test_shares_fill_the_fullest_gpu_and_leave_the_other_whole():
    pool = pool_of()
    whole = ask(pool, 1)
    ask(pool, 0.7)
    pool.exit(f"{whole}.0")
    ask(pool, 0.3)
    ask(pool, 1)
    assert given(pool) == [("second", 0.7), ("second", 0.3), ("first", None)]


@pytest.mark.parametrize(
    ("request_gpus", "can_share", "got"),
    [(1.5, True, ("first", "second", None)), (0.25, False, ("first", None))],
)
def test_what_cannot_be_shared_is_rounded_up(request_gpus, can_share, got):
    pool = pool_of(can_share=can_share)
    ask(pool, request_gpus)
    assert given(pool) == [got]


def test_why_and_status_speak_of_shares():
    pool = pool_of()
    ask(pool, 0.7, 2)
    why = pool.why(ask(pool, 0.5))
    assert why.machines["a"] == "the job asks for 0.5 GPUs and 0.3 are free on any one GPU"
    assert why.holders == ["1.0 (ada) holds 0.7 GPUs on a", "1.1 (ada) holds 0.7 GPUs on a"]
    assert why.suggestion == "Lower request_gpus to 0.3, and it can start on a."
    assert pool.why(ask(pool, 3)).machines["a"] == "the job asks for 3 GPUs and the machine has 2 in all"
    [machine] = inspecting.machines(pool.core.world, "a")
    assert [each["gpus"] for each in (machine.total, machine.held, machine.free)] == [2, 1.4, 0.6]


def test_a_stream_of_shares_does_not_starve_a_job_that_wants_a_whole_gpu():
    pool = pool_of("first", "second", "third", hold_room_after=10)
    ask(pool, 0.25, 500, user="ben")
    whole = ask(pool, 1)
    pool.tick(60)
    chance = random.Random(1)
    for _ in range(100):
        if f"{whole}.0" in pool.running():
            break
        pool.exit(chance.choice(pool.running()))
        pool.tick()
    assert f"{whole}.0" in pool.running()


@pytest.mark.parametrize(
    ("shares", "starts"),
    [([0.5] * 4, True), ([0.4] * 5, False), ([0.5, 0.25, 0.5], True), ([0.6, 0.7, 0.6], False)],
)
def test_ranks_start_only_if_each_share_has_a_gpu(shares, starts):
    pool = pool_of()
    cluster = pool.submit(len(shares), {"JobUniverse": 11}, {"RequestGPUs": shares})
    assert [share for _, share in given(pool)] == (shares if starts else [])
    assert starts or not pool.why(f"{cluster}.0").can_run


def test_a_job_gets_at_most_one_mig_device():
    pool = pool_of("MIG-1", "MIG-2", "GPU-3")
    assert "MIG devices, of which a job can use only one" in pool.why(ask(pool, 2)).machines["a"]
    ask(pool, 1, 3)
    assert len(given(pool)) == 3


def test_a_run_that_names_its_gpu_by_the_start_of_its_uuid_still_holds_it():
    pool = pool_of("GPU-6a96bd13")
    ask(pool, 1)
    [match] = pool.events(ev.JobMatched)
    offer = pool.core.pool.machines["a"].offer.model_copy(update={"gpus": [{"Id": "GPU-6a96bd13-70bc"}]})
    later = match.model_copy(update={"gpus": ["GPU-6a96bd13-70bc"]})
    assert admission.lack_of_room(later, [match], offer, lambda _: None).reason.endswith("is not free")


@pytest.mark.parametrize("seed", range(5))
def test_no_gpu_is_overbooked_and_no_job_waits_beside_room_for_it(seed):
    pool, chance = pool_of("first", "second", "third", hold_room_after=10**6), random.Random(seed)
    asked = {}
    for _ in range(80):
        if pool.running() and chance.random() < 0.45:
            pool.exit(job := chance.choice(pool.running()))
            del asked[job]
        else:
            milligpus = chance.choice([100, 250, 300, 700, 1000, 2000])
            asked[f"{ask(pool, milligpus / 1000)}.0"] = milligpus
        matches = [run.match for run in pool.core.pool.runs.values()]
        left = dict.fromkeys(("first", "second", "third"), 1000)
        for run in pool.core.pool.runs.values():
            for gpu in run.match.gpus:
                left[gpu] -= min(1000, asked[run.id])
        assert min(left.values()) >= 0
        for amount in (asked[job] for job in asked.keys() - set(pool.running())):
            assert sum(room >= min(amount, 1000) for room in left.values()) < max(1, amount // 1000)
        offer = pool.core.pool.machines["a"].offer
        assert not matches or not admission.lack_of_room(matches[-1], matches[:-1], offer, lambda _: None)
