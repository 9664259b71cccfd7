"""Whatever of a worker's is deleted or killed, two runs of a job are never alive at once."""

import contextlib
import os
import shutil
import signal
import time

import psutil
import pytest

from roost.services.worker.runs.recovery import MAX_EARLY_LOSSES
from tests.pools import is_alive, read, script, until

# Each run leaves a detached child, and notes any process of an earlier run that it finds alive.
JOB = """
    touch pids
    for pid in $(cat pids); do grep -qs '^State:.[^Z]' /proc/$pid/status && echo $pid >>doubled; done
    setsid sleep 600 &
    echo $$ $! >>pids
    exec sleep 600
"""


@pytest.fixture(scope="module")
def pool_settings():
    return {"machine": "a"}


def pids(runs):
    """Those of the last of so many runs, once it has started."""
    until(lambda: (read("pids") or "").count("\n") >= runs)
    return [int(pid) for pid in read("pids").splitlines()[runs - 1].split()]


def start(pool, commands=""):
    script("job.sh", JOB)
    cluster = pool.submit(f"executable = job.sh\nshould_transfer_files = NO\n{commands}\nqueue")
    until(lambda: list(pool.client.events(cluster, types=["run_started"])))
    return cluster, psutil.Process(pids(1)[0]).parent()


def delete(path):
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def worker_away(pool):
    os.kill(worker := pool.pid("worker"), signal.SIGSTOP)
    yield
    os.kill(worker, signal.SIGKILL)


def assert_lost_and_run_again(pool, cluster):
    pids(2)
    assert read("doubled") is None
    assert [run.outcome for run in pool.client.runs(cluster)] == ["lost", None]


@pytest.mark.parametrize("name", ["", "runs"])
def test_deleted_under_a_live_worker(pool, name):
    cluster, _ = start(pool)
    delete(pool.home.worker / name)
    assert_lost_and_run_again(pool, cluster)


@pytest.mark.parametrize(
    ("name", "keeper_dies"), [("", True), ("journal.jsonl", False), ("keeper.socket", False)]
)
def test_deleted_while_the_worker_is_away(pool, name, keeper_dies):
    cluster, keeper = start(pool)
    with worker_away(pool):
        if keeper_dies:
            keeper.kill()
        delete(pool.home.worker / name)
    assert_lost_and_run_again(pool, cluster)


def test_a_deleted_lock_loses_nothing(pool):
    cluster, _ = start(pool)
    with worker_away(pool):
        delete(pool.home.worker / "keeper.lock")
    pool.client.suspend(cluster)
    until(lambda: list(pool.client.events(cluster, types=["run_suspended"])))
    assert all(map(is_alive, pids(1))) and len(pool.client.runs(cluster)) == 1


def test_a_lost_run_ends_when_it_was_last_known_alive(pool):
    began = time.monotonic()
    cluster, keeper = start(pool)
    until(lambda: read(pool.home.worker / "journal.jsonl").rpartition("run_started")[2].count('"alive"') >= 2)
    with worker_away(pool):
        for process in (keeper, *map(psutil.Process, pids(1))):
            process.kill()
        died = time.monotonic()
    [lost] = until(lambda: list(pool.client.events(cluster, types=["run_lost"])))
    assert 1 <= lost.data["elapsed_s"] <= died - began


def test_the_files_of_a_run_that_was_lost_with_its_keeper_are_kept(pool):
    # The keeper holds the news of a start back for a moment, so this one dies before it has told.
    killing = f"mkdir {os.getcwd()}/once && kill -9 $PPID && sleep 600"
    script("job.sh", f"echo half >result; echo said; {killing}")
    cluster = pool.submit("executable = job.sh\noutput = out\nshould_transfer_files = YES\nqueue")
    pool.finish(cluster)
    [kept] = until(lambda: list(pool.client.left_behind(cluster)))
    pool.client.fetch(cluster, to="lost")
    assert (kept.run, read("lost/result"), read("lost/_condor_stdout")) == (1, "half\n", "said\n")


def test_a_job_whose_keeper_dies_at_each_start_is_held(pool):
    script("job.sh", "kill -9 $PPID; sleep 600")
    [job] = pool.finish(pool.submit("executable = job.sh\nqueue"))
    assert (job.status, job.runs) == ("held", MAX_EARLY_LOSSES) and "keeper" in job.hold_reason


@pytest.mark.parametrize("keeper_dies", [False, True])
def test_nothing_outlives_down_when_the_pool_has_crashed_and_the_folder_is_gone(make_pool, keeper_dies):
    pool = make_pool(cpus=0, machines={"b": {"cpus": 1}})
    _, keeper = start(pool)
    worker = psutil.Process(pool.pid("worker.b"))
    worker.parent().kill()
    until(lambda: not is_alive(worker.pid) and not pool.home.is_running())
    if keeper_dies:
        keeper.kill()
    delete(pool.home.machines)
    if keeper_dies:
        pool.down()
        assert not any(map(is_alive, pids(1)))
    until(lambda: not any(map(is_alive, [keeper.pid, *pids(1)])))
