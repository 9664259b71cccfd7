"""Transfers outlive the leading access and a broker."""

import os
import signal
from pathlib import Path

import pytest

from tests.hosts.shared_pools import heads
from tests.pools import is_alive, paused, until

MB = 2**20


@pytest.mark.timeout(600)
def test_transfers_outlive_the_leading_access_and_a_broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("big").write_bytes(content := os.urandom(40 * MB))
    with heads(tmp_path, 3, cpus=0) as three:
        head = three[0]
        head.join(tmp_path / "far", "far", "--cpus", 1)

        def stored_bytes():
            return sum(size_of(path) for path in head.home.store.rglob("OBJ_roost/msgs/*"))

        def leading_access():
            heard = (each for each in head.client.services() if each.pid and (each.heartbeat_age_s or 99) < 3)
            leading = (each for each in heard if each.name == "access" and not each.standby)
            return next((each for each in leading if is_alive(each.pid)), None)

        first = until(leading_access)
        cluster = head.submit("shell = mv big back\ntransfer_input_files = big\nqueue")
        until(lambda: stored_bytes() > 5 * MB)
        with paused(first.pid):
            until(lambda: list(head.client.events(cluster, types=["run_started"])), 180)
            until(head.broker).kill()
        until(lambda: not is_alive(first.pid), 180)
        until(lambda: list(head.client.events(cluster, types=["exit_accepted"])), 180)
        os.kill(until(leading_access).pid, signal.SIGKILL)
        head.client.wait(cluster, timeout_s=180)
        assert [run.outcome for run in head.client.runs(cluster)] == ["completed"]
        assert Path("back").read_bytes() == content and not list(tmp_path.glob(".roost-*"))
        until(lambda: stored_bytes() < 20 * MB, 180)


def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
