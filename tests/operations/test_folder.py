"""What is deleted from a pool's folder, what a power cut leaves there, and what it remembers."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from roost import RoostError
from roost.protocol.home import Home
from roost.services.runtime import launch
from roost.services.supervisor import control, start_progress
from roost.services.supervisor.broker import find_broker
from roost.services.supervisor.child import Child
from roost.services.supervisor.settings_sources import Sources
from tests.hosts.shared_pools import heads
from tests.pools import is_alive, read, script, until, write


def runs_a_job(pool):
    return pool.finish(pool.client.submit({"executable": "/bin/true"}).cluster)[0].succeeded


def test_pool_outlives_what_is_deleted_or_emptied_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path) as [pool], pool.log_in("ada", tmp_path / "ada") as ada:
        home, supervisor = pool.home, read(pool.home.lock_file)
        assert runs_a_job(pool)
        until(home.roster_file.exists)
        for folder in (home.logs, home.projections, home.snapshots, home.run):
            shutil.rmtree(folder, ignore_errors=True)
        home.head_file.unlink()
        assert pool.up().broker is None, "no second pool starts on the same store"
        assert read(home.lock_file) == supervisor and home.head_file.exists()
        pool.kill("scheduler")
        pool.kill("broker")
        assert runs_a_job(pool) and len(ada.jobs()) == 2
        until((home.logs / "access.log").exists)

        pool.down()
        caches = [
            path for folder in (home.projections, home.snapshots, home.run) for path in folder.rglob("*")
        ]
        for path in [home.roster_file, home.log_end_file, *filter(Path.is_file, caches)]:
            path.write_bytes(b"")
        pool.up()
        assert len(pool.client.jobs()) == 2
        until(lambda: "ada" in read(home.roster_file))

        home.store.rename(tmp_path / "gone")
        until(lambda: "the pool is empty" in read(home.logs / "supervisor.log"))
        assert pool.client.jobs() == [] and runs_a_job(pool)


def test_supervisor_that_fails_exits_with_1_and_leaves_jobs_running(make_pool):
    pool = make_pool()
    script("job.sh", "echo $$ >pid; exec sleep 300")
    pool.submit("executable = job.sh\nqueue")
    job = int(until(lambda: read("pid")))
    supervisor = psutil.Process(int(read(pool.home.lock_file)))
    until(lambda: int(read(pool.home.log_end_file) or 0))
    next(pool.home.store.glob("**/ROOST_LOG/msgs/1.blk")).unlink()
    assert supervisor.wait(60) == 1 and is_alive(job)
    assert "the log is damaged at commit 1 " in pool.roost("doctor", check=False).stdout
    pool.down()
    until(lambda: not is_alive(job))


def test_down_ends_a_start_that_hangs(tmp_path):
    real = find_broker.find(None, print).path
    hanging = script(tmp_path / "b", f'[ "$1" = --version ] && exec {real} "$1"; echo hi; exec sleep 300')
    home = Home(tmp_path / "pool")
    environment = os.environ | {"ROOST_HOME": str(home.path), "ROOST_BROKER": str(hanging)}
    with subprocess.Popen([Path(sys.executable).with_name("roost"), "up"], env=environment) as up:
        try:
            until(lambda: read(home.logs / "broker.log"))
        finally:
            assert control.down(home)
        assert up.wait(60) == 1


async def test_start_waits_only_for_processes_that_work(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(start_progress, "tell", lambda kind, text: notes.append(text))
    monkeypatch.setattr(start_progress, "NOTE_EVERY_S", 0.05)
    monkeypatch.setattr(start_progress, "STALL_S", 0.2)
    child = Child(["scheduler"], ["sleep", "300"], tmp_path)
    child.start()
    try:
        assert await start_progress.until_stalled(lambda: [child]) == [child]
    finally:
        await child.stop(1)
    assert notes[0].startswith("Still waiting for the scheduler")


def test_limits_given_as_flags_outlive_a_crash(make_pool):
    pool = make_pool(cpus=1, memory="1GB")
    os.kill(int(read(pool.home.lock_file)), signal.SIGKILL)
    until(lambda: not pool.home.is_running())
    said = pool.roost("up", "--cpus", "3").stdout
    assert "3 cpu(s) and 1GB" in said and "--cpus 3 --memory 1GB" in said and "--forget" in said
    assert launch.settings_in_use(pool.home).memory == 1024


def test_remembered_options_hold_until_they_are_changed_or_forgotten(tmp_path, monkeypatch):
    home = Home(tmp_path)
    home.run.mkdir()

    def start(config=None, forget=False, **flags):
        sources = Sources.of(home, config, {"cpus": None, "memory": None} | flags)
        sources = sources if forget else sources.remembering(home)
        sources.save(home)
        return (used := Sources.read(home).load()).cpus, used.memory

    write(home.settings_file, "cpus = 7\nmemory = 700")
    assert start(cpus=0, memory="1GB") == start() == (0, 1024)
    write(home.settings_file, "cpus = 7\nmemory = 800")
    assert start() == (0, 800)
    assert start(write(tmp_path / "other.toml", "memory = 900")) == start() == (0, 900)
    (tmp_path / "other.toml").unlink()
    with pytest.raises(RoostError, match=r"other\.toml, is gone.*--forget"):
        start()
    assert start(forget=True) == start() == (7, 800)
    start(cpus=1)
    monkeypatch.setenv("ROOST_CPUS", "2")
    assert start() == (2, 800)
