"""Hosts that vanish, move, lag or have the wrong time, under a job that must never notice.

FAILOVER_ROUNDS repeats the takeovers, whose times are printed.
"""

import asyncio
import io
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import nats
import pytest

from roost.events import log
from roost.protocol.addresses import read_address
from roost.services.runtime import leases, objects
from tests.hosts.clusters import cluster
from tests.hosts.namespaces import SUBNET, eventually
from tests.pools import read, script

ROUNDS = range(int(os.environ.get("FAILOVER_ROUNDS", 1)))
# The times are measured and printed. These bounds catch only a hang, since an election's length is chance.
TAKEOVER_S = 45
NOTICED_S = 45

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("hosts"), workers=2, cpus=2) as pool:
        pool.heads[2].set_clock("+5h")
        pool.workers[1].set_clock("-400d")
        pool.up()
        yield pool


@pytest.fixture
def pool(started, monkeypatch):
    """Whole before and after, with a job on each worker that runs throughout."""
    monkeypatch.chdir(started.work)
    eventually(started.is_whole)
    sleepers = [submit(started, worker, "exec sleep 3600") for worker in started.workers]
    eventually(lambda: sum(run.started for run in started.client.runs(sleepers)) == len(sleepers))
    yield started
    eventually(started.is_whole)
    assert [run.outcome for run in started.client.runs(sleepers)] == [None] * len(sleepers)
    started.client.remove(None, force=True)


def submit(pool, worker, line, **more):
    job = {
        "executable": script(f"job-{time.monotonic_ns()}.sh", line),
        "requirements": f'Machine == "{worker.name}"',
        "should_transfer_files": "YES",
    }
    return pool.client.submit(job | more).cluster


def run_on(pool, worker, line="true", **more):
    cluster = submit(pool, worker, line, **more)
    pool.client.wait(cluster, timeout_s=240)
    [run] = pool.client.runs(cluster)
    assert (run.outcome, run.exit_code) == ("completed", 0), run
    return run


def time_takeover(pool, what, fault):
    """From the fault until a client that was connected all along has a submission acknowledged."""
    began = time.monotonic()
    fault()
    pool.client.submit({"executable": "/bin/true", "hold": "true"})
    took_s = time.monotonic() - began
    run_on(pool, pool.workers[0])
    ran_s, load = time.monotonic() - began, os.getloadavg()[0]
    print(f"{what}: took a job after {took_s:.1f} s, finished one after {ran_s:.1f} s, load {load:.1f}")
    return took_s


def worker_log(worker):
    return read(worker.home.joined / "worker/logs/worker.log")


def machine(pool, worker):
    return next(each for each in pool.client.machines() if each.machine == worker.name)


@pytest.mark.parametrize("round_", ROUNDS)
def test_killed_scheduler_is_replaced(pool, round_):
    scheduler = pool.leader("scheduler").processes()["scheduler"]
    assert time_takeover(pool, "kill -9 of the scheduler", scheduler.kill) < TAKEOVER_S


@pytest.mark.parametrize("round_", ROUNDS)
def test_lost_head_that_led_the_scheduler_and_the_log_is_replaced(pool, round_):
    head = pool.leader("scheduler")
    for stream in (log.STREAM, f"KV_{leases.BUCKET}"):
        pool.stream_leader(stream, move_to=head)
    try:
        assert time_takeover(pool, "loss of its head", lambda: pool.cut_power(head)) < TAKEOVER_S
    finally:
        head.plug_in()
        pool.revive(head)


def test_broker_that_is_cut_off_from_the_others_tells_nothing_stale_and_is_left(pool):
    # The first in each token, and so the one that a restarted worker is connected to.
    head, worker = pool.heads[0], pool.workers[0]
    pool.kill(worker, "worker")
    run_on(pool, worker)
    for stream in (log.STREAM, objects.STREAM):
        pool.stream_leader(stream, move_to=head)
    options = read_address(head.home.service_address_file).options()

    async def ask_it():
        async with await nats.connect(**options | {"servers": [f"tls://{head.address}:4222"]}) as connection:
            return await log.ask_last_sequence(connection, 2)

    async def store_elsewhere_and_fetch_here():
        address = read_address(head.home.service_address_file)
        urls = [f"tls://{each.address}:4222" for each in pool.heads]
        here = objects.Objects(address._replace(url=urls[0], other_urls=urls[1:]))
        elsewhere = objects.Objects(address._replace(url=urls[1], other_urls=urls[2:]))
        try:
            await elsewhere.put("input/since", io.BytesIO(b"stored"))
            await here.get("input/since", fetched := io.BytesIO())
            return fetched.getvalue()
        finally:
            await asyncio.gather(here.close(), elsewhere.close())

    assert asyncio.run(ask_it()) > 0
    pool.part_from_other_heads(head)
    try:
        assert asyncio.run(store_elsewhere_and_fetch_here()) == b"stored"
        cluster = pool.client.submit({"executable": "/bin/true", "hold": "true"}).cluster
        with pytest.raises(nats.errors.Error):
            asyncio.run(ask_it())
        assert len(pool.connect(*pool.heads).jobs(cluster)) == 1
        run_on(pool, worker)
    finally:
        pool.part_from_other_heads(head, "delete")


def test_silent_machine_is_listed_as_absent_and_comes_back_by_itself(pool):
    worker = pool.workers[0]
    said, began, unplugged_at = len(worker_log(worker)), time.monotonic(), datetime.now(UTC)
    worker.unplug()
    try:
        eventually(lambda: "the scheduler is silent" in worker_log(worker)[said:], NOTICED_S)
        by_worker_s = time.monotonic() - began
        eventually(lambda: not machine(pool, worker).present, NOTICED_S)
        absent = machine(pool, worker)
        by_pool_s = (absent.since - unplugged_at).total_seconds()
        assert (absent.absent_reason, absent.live_runs) == ("its worker fell silent", 1)
        assert 0 < by_pool_s < NOTICED_S
    finally:
        worker.plug_in()
    began = time.monotonic()
    eventually(lambda: machine(pool, worker).present)
    back_s = time.monotonic() - began
    print(f"the worker noticed in {by_worker_s:.1f} s, the pool in {by_pool_s:.1f} s; back in {back_s:.1f} s")
    run_on(pool, worker)


def test_wrong_clocks_on_a_worker_and_on_the_leading_head_change_no_duration(pool):
    fast, slow = pool.heads[2], pool.workers[1]
    assert float(fast.run("date", "+%s")) - time.time() > 3600 < time.time() - float(slow.run("date", "+%s"))
    rivals = [head.processes()["scheduler"] for head in pool.heads if head is not fast]
    for rival in rivals:
        rival.suspend()
    try:
        eventually(lambda: pool.leader("scheduler") is fast)
    finally:
        for rival in rivals:
            rival.resume()
    began = datetime.now(UTC)
    run = run_on(pool, slow, "sleep 2; echo done", output="clock.out")
    assert read("clock.out") == "done\n"
    assert began <= run.matched_at <= run.started_at <= run.closed_at <= datetime.now(UTC)
    assert 2 <= run.goodput_s <= run.wall_s <= (datetime.now(UTC) - began).total_seconds()


def test_files_cross_a_slow_link_in_one_go(pool):
    """Each takes several times as long as any timeout for a silent broker."""
    worker = pool.workers[0]
    Path("big.in").write_bytes(content := os.urandom(2_000_000))
    said = len(worker_log(worker))
    with worker.slowed("1mbit"):
        run_on(pool, worker, "cp big.in big.out", transfer_input_files="big.in")
    assert Path("big.out").read_bytes() == content
    assert "reconnected" not in worker_log(worker)[said:]


def test_large_answer_reaches_a_user_over_a_slow_link(pool):
    host = pool.workers[0]
    login = f"ROOST_HOME={pool.network.folder / 'client0'}"
    with host.slowed("1mbit"):
        printed = host.run("env", login, "roost", "sql", "--json", "SELECT repeat('z', 900000) AS many")
    assert printed.count("z") == 900_000


def test_heads_that_move_to_new_addresses_are_found_by_their_names(pool):
    for number, head in enumerate(pool.heads):
        head.move(f"{SUBNET}.{100 + number}")
    pool.network.name_hosts()
    pool.client = pool.connect(*pool.heads)
    for worker in pool.workers:
        run_on(pool, worker)


def test_head_stops_promptly_with_no_other_to_talk_to(pool):
    head = pool.leader("scheduler")
    head.unplug()
    began = time.monotonic()
    try:
        head.run("roost", "down")
        print(f"a head that was cut off stopped in {time.monotonic() - began:.1f} s")
        assert time.monotonic() - began < 45 and head.processes() == {}
    finally:
        head.plug_in()
        pool.revive(head)
