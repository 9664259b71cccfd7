"""A machine that is short of memory evicts the run furthest over its share."""

import sys
import time

import pytest

from roost.services.worker.runs.memory import GRACE_S, Use, victims
from tests.pools import is_alive, read, until, write

PYTHON = f"executable = {sys.executable}\ntransfer_executable = false\n"
HOLDER = """
    import os, signal, sys, time
    name, size_mb, forks = sys.argv[1], *map(int, sys.argv[2:])
    signal.signal(signal.SIGTERM, lambda *_: open("asked", "w").write(str(time.monotonic())))
    held = b"x" * size_mb * 2**20
    if all(os.fork() for _ in range(forks)):
        open(name, "w").write(str(os.getpid()))
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def pool_settings():
    return {"memory": 400, "limits": "sampling"}


@pytest.mark.parametrize(
    ("uses", "host_spare_mb", "chosen"),
    [
        pytest.param([Use(900, 128), Use(100, 128)], 500, [], id="there is room"),
        pytest.param([Use(700, 700), Use(200, 128), Use(300, 128)], 500, [2], id="the furthest over"),
        pytest.param([Use(900, 900), Use(200, 128), Use(300, 128)], 500, [2, 1], id="as many as it takes"),
        pytest.param([Use(200, 128), Use(300, 128)], -1, [1], id="the host is short"),
        pytest.param([Use(500, 500), Use(100, 128)], -900, [], id="all are within their shares"),
        pytest.param([Use(600, 128, is_leaving=True), Use(600, 128)], -100, [], id="one is on its way out"),
    ],
)
def test_victims(uses, host_spare_mb, chosen):
    assert victims(uses, 1000, host_spare_mb) == chosen


def hold(pool, name, size_mb, forks=0, commands=""):
    write("holder.py", HOLDER)
    return pool.submit(f"{PYTHON}arguments = holder.py {name} {size_mb} {forks}\n{commands}\nqueue")


def eviction(pool, cluster):
    return until(lambda: list(pool.client.events(cluster, types=["run_evicted"])))[0].data


def test_a_job_with_no_request_is_evicted_and_forks_that_share_pages_are_not(pool):
    forked = hold(pool, "forked", 80, forks=6)
    pid = int(until(lambda: read("forked")))
    evicted = eviction(pool, hog := hold(pool, "hog", 330))
    assert 290 <= evicted["used_memory_mb"] <= 360 and "the machine ran short" in evicted["reason"]
    assert is_alive(pid) and len(pool.client.runs(forked)) == 1
    assert read("asked") is None
    until(lambda: pool.client.jobs(hog)[0].request_memory_mb >= evicted["used_memory_mb"])


def test_a_job_that_could_checkpoint_gets_a_short_grace(pool):
    cluster = hold(pool, "hog", 420, commands="checkpoint_exit_code = 85\ncheckpoint_signal = SIGTERM")
    assert eviction(pool, cluster)["used_memory_mb"] > 400
    assert time.monotonic() - float(read("asked")) > GRACE_S / 2
