"""Machines behind the gate: one that still runs the first release, and one in a pool of three heads."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.hosts.shared_pools import HeadPool, free_place, heads
from tests.pools import PATIENCE_S, read, script, until
from tests.upgrade.releases import Release

pytestmark = pytest.mark.timeout(10 * PATIENCE_S)

JOB = {"executable": "job.sh", "transfer_input_files": "given", "output": "out", "stream_output": "true"}
JOB |= {"getenv": "INHERITED", "checkpoint_exit_code": 85, "transfer_output_files": "made"}


def begin_job(client, monkeypatch, go):
    """It uses an inherited variable, a large input, a stream and a checkpoint, and waits for a file."""
    monkeypatch.setenv("INHERITED", "inherited")
    Path("given").write_bytes(os.urandom(2**20))
    script(
        "job.sh",
        f"""
        [ -e made ] || {{ cp given made; exit 85; }}
        echo $INHERITED; until [ -e {go} ]; do sleep 0.1; done
        """,
    )
    cluster = client.submit(JOB).cluster
    until(lambda: client.jobs(cluster)[0].checkpoints and read("out") == "inherited\n")
    return cluster


def end_job(head, cluster, go):
    go.touch()
    [job] = head.finish(cluster)
    assert (job.status, job.exit_code) == ("completed", 0)
    assert Path("made").read_bytes() == Path("given").read_bytes()
    for path in (go, Path("made"), Path("out")):
        path.unlink()
    return job


def test_machine_of_the_first_release_works_on_before_and_after_its_own_upgrade(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_TRUST_USERS", "true")
    old, head = Release(tmp_path), HeadPool(tmp_path / "head", cpus=0)
    machine, go = tmp_path / "machine", tmp_path / "go"
    try:
        old.roost(head.home.path, "up", "--shared", free_place(), "--cpus", 0)
        joining = old.command("worker", "--join", old.roost(head.home.path, "token"), "--name", "old")
        head.workers.append(subprocess.Popen(joining, env=os.environ | {"ROOST_HOME": str(machine)}))
        until(lambda: "\nold " in old.roost(head.home.path, "status"))
        old.roost(head.home.path, "down")

        head.up()
        cluster = begin_job(head.client, monkeypatch, go)
        assert "inherited" in head.roost("tail", cluster).stdout
        head.client.vacate(cluster, fast=True)
        until(lambda: head.client.jobs(cluster)[0].starts > 1)
        assert end_job(head, cluster, go).machine == "old"

        head.stop_workers()
        head.start_worker(machine, "--name", "old")
        assert end_job(head, begin_job(head.client, monkeypatch, go), go).machine == "old"
        assert "was refused" not in (head.home.logs / "access.log").read_text()
        assert "Violation" not in (head.home.logs / "broker.log").read_text()
    finally:
        head.stop_workers()
        head.down()


def test_machine_that_joins_while_a_head_is_away_outlives_the_gates_head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path, 3, cpus=0) as started:
        first, _, late = started
        until(lambda: first.client.services() and first.client.queue() is not None, 2 * PATIENCE_S)
        late.down()
        first.join(tmp_path / "machine", "far")
        cluster = begin_job(first.client, monkeypatch, go := tmp_path / "go")
        late.up()
        until(lambda: "inherited" in late.roost("tail", cluster, check=False).stdout)
        [leader] = [each for each in first.client.services() if each.name == "access" and not each.standby]
        os.kill(leader.pid, signal.SIGKILL)
        assert end_job(first, cluster, go).runs == 1
