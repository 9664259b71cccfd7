"""Transfers that are large, many, slow or interrupted by a failover. Run with `-s` to see the figures."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.hosts.far_machines import far_machine
from tests.hosts.shared_pools import heads

MB = 2**20
PATIENCE_S = 900

pytestmark = pytest.mark.timeout(PATIENCE_S)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    (folder / "users").mkdir()
    try:
        with (
            heads(folder, cpus=0) as [head],
            far_machine(head, folder / "far", folder / "users") as head.link,
        ):
            head.folder = folder
            yield head
    finally:
        shutil.rmtree(folder)


@pytest.fixture
def head(started, request, monkeypatch):
    (folder := started.folder / "users" / request.node.name).mkdir()
    monkeypatch.chdir(folder)
    yield started
    started.link.bytes_per_s = None


def run(head, lines, count=1):
    cluster = head.submit(f"{lines}\nqueue {count}")
    head.client.wait(cluster, timeout_s=PATIENCE_S)
    assert [job.hold_reason or job.exit_code for job in head.client.jobs(cluster)] == [0] * count
    return head.client.runs(cluster)


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def test_slow_link_carries_files_and_heartbeats_alike(head):
    run(head, "shell = touch warm")
    for number in range(3):
        Path(f"in{number}").write_bytes(os.urandom(MB // 4))
    head.link.bytes_per_s, connections = 64 * 1024, head.link.connections
    run(head, "shell = cp in$(Process) out$(Process)\ntransfer_input_files = in$(Process)", 3)
    assert all(Path(f"in{n}").read_bytes() == Path(f"out{n}").read_bytes() for n in range(3))
    assert head.link.connections <= connections + 1, "only the connection for requests is new"
    assert not list(head.client.events(types=["machine_absent"]))


def test_two_gigabytes_each_way_take_little_memory(head):
    subprocess.run(
        f"head -c {MB} /dev/urandom >part; cat $(yes part | head -2048) >big", shell=True, check=True
    )
    [worker] = [each for each in psutil.Process(head.workers[0].pid).children() if "worker" in each.cmdline()]
    pids = {"access": head.pid("access"), "worker": worker.pid, "broker": head.pid("broker")}
    before = {name: peak_mb(pid) for name, pid in pids.items()}
    [done] = run(head, "shell = mv big back\ntransfer_input_files = big")
    after = {name: peak_mb(pid) for name, pid in pids.items()}
    print(
        f"\nin {done.transfer_in_s:.0f} s, out {done.transfer_out_s:.0f} s; peak MB from {before} to {after}"
    )
    subprocess.run(["cmp", "big", "back"], check=True)
    assert all(after[name] - before[name] < 100 for name in ("access", "worker"))


def test_twenty_thousand_files_listed_one_by_one_and_back_as_a_folder(head):
    Path("in").mkdir()
    for number in range(20_000):
        Path(f"in/{number}").write_text(f"{number}\n")
    listed = ",".join(f"in/{number}" for number in range(20_000))
    lines = f"shell = mv in out\ntransfer_input_files = {listed}\npreserve_relative_paths = true"
    [done] = run(head, f"{lines}\ntransfer_output_files = out")
    print(f"\nin {done.transfer_in_s:.0f} s, out {done.transfer_out_s:.0f} s")
    subprocess.run(["diff", "-r", "in", "out"], check=True)
