"""Real ENOSPC, on a small tmpfs. Mounting it needs root."""

import contextlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from roost import RefusedError
from tests.hosts.shared_pools import heads
from tests.operations.receivers import states, webhook
from tests.pools import Pool, read, script, until


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with contextlib.suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while filler.write(b"x" * 65536):
            pass


def gate(name):
    return f"until [ -e {Path.cwd()}/{name} ]; do sleep 0.1; done"


def gated_jobs(pool, count, first=":"):
    program = script("job.sh", f"{first}; {gate('go')}; echo ran >> {Path.cwd()}/ran")
    job = {"executable": program.absolute(), "transfer_executable": "false", "request_disk": "1"}
    cluster = pool.client.submit(job, count=count).cluster
    until(lambda: sum(bool(job.started_at) for job in pool.client.jobs(cluster)) >= 8)
    return cluster


def test_pool_refuses_work_on_a_full_disk_loses_none_and_recovers(disk):
    with webhook() as (url, posted):
        pool = Pool(disk / "pool", cpus=8, machine="m", disk_reserve=16, alerts={"webhook": url, "after": 5})
        pool.up()
        try:
            cluster = gated_jobs(pool, 20)
            fill(disk)
            with pytest.raises(RefusedError, match="disk is full"):
                pool.client.submit({"executable": "/bin/true"})
            until(lambda: states(posted, "disk", "m"))
            # Enough events to need a new page of the log.
            with ThreadPoolExecutor() as threads:
                edit = threads.submit(pool.client.edit, f"{cluster}.19", {"Padding": "x" * 300_000})
                Path("go").touch()
                until(lambda: read("ran") == "ran\n" * 8)
                assert not wait([edit], timeout=5).done
                (disk / "filler").unlink()
                assert edit.result().changed == 1
            jobs = pool.finish(cluster)
            assert [(job.exit_code, job.starts) for job in jobs] == [(0, 1)] * 20
            assert read("ran") == "ran\n" * 20
            until(lambda: states(posted, "disk", "m") == ["alert", "recovered"])
            until(lambda: any("met a full disk" in each.text for each in pool.client.operations.problems()))
        finally:
            pool.down()


def test_joined_worker_with_a_full_disk_takes_no_runs_and_loses_none(disk, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOST_DISK_RESERVE", "16")
    with heads(tmp_path, cpus=0) as [head]:
        head.join(disk / "far", "far", "--cpus", 8)
        # Reports enough for several pages of the journal, with no run ending to free any.
        marks = "for _ in {1..10}; do echo checkpoint; echo work; done >&$ROOST_MARK_FD"
        cluster = gated_jobs(head, 20, f"{gate('mark')}; {marks}")
        # Into the reserve first: a worker that meets a full disk with a report ends before it can tell.
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 8 * 2**20))
        until(lambda: head.client.machines()[0].absent_reason == "its disk is full")
        fill(disk)
        Path("mark").touch()
        until(lambda: any("journal" in each.text for each in head.client.operations.problems()))
        Path("go").touch()
        until(lambda: read("ran") == "ran\n" * 8)
        (disk / "filler").unlink()
        assert [(job.exit_code, job.starts) for job in head.finish(cluster)] == [(0, 1)] * 20
        assert read("ran") == "ran\n" * 20


def test_outputs_for_a_full_folder_land_all_or_none_and_the_job_runs_once(disk, tmp_path):
    program = script("job.sh", "echo small >a; head -c 5000000 /dev/zero >big; echo small >z")
    job = {"executable": program.absolute(), "should_transfer_files": "YES", "output": "out"}
    with Pool(tmp_path / "pool") as pool:
        fill(disk)
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - 2**20)
        [held] = pool.finish(cluster := pool.client.submit(job, cwd=disk).cluster)
        assert "No space left" in held.hold_reason and os.listdir(disk) == ["filler"]
        (disk / "filler").unlink()
        pool.client.release(cluster)
        assert [(job.succeeded, job.runs) for job in pool.finish(cluster)] == [(True, 1)]
        assert (
            sorted(os.listdir(disk)) == ["a", "big", "out", "z"]
            and (disk / "big").stat().st_size == 5_000_000
        )


def test_kept_files_go_when_the_disk_needs_the_room_or_their_time_is_up(disk, tmp_path):
    def is_kept(cluster):
        try:
            return bool(pool.client.fetch(cluster, overwrite=True))
        except RefusedError as error:
            assert "no longer has" in str(error)
            return False

    job = {"shell": "mkdir d; head -c 30000000 /dev/zero >d/x", "should_transfer_files": "YES"}
    with Pool(tmp_path / "pool", scratch=str(disk), disk_reserve=8, keep_files=20) as pool:
        pool.finish(first := pool.client.submit(job).cluster)
        pool.kill("worker")
        assert is_kept(first)
        pool.finish(second := pool.client.submit(job).cluster)
        until(lambda: not is_kept(first))
        assert is_kept(second)
        until(lambda: not is_kept(second))
        # Unlike `rglob`, this passes over a folder that is deleted under it.
        until(lambda: not any("x" in files for *_, files in os.walk(disk)))
