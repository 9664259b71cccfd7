"""The systemd units with no systemd running: verified, and their commands and signals tried by hand."""

import configparser
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.hosts.shared_pools import HeadPool, free_place
from tests.pools import is_alive, read, script, until

DEPLOY = Path(__file__).parents[2] / "deploy"
# Before systemd 254.
TOO_NEW = "'DelegateSubgroup'"


def installed(name, folder):
    """The unit's text, with this Python's Roost and with its folders in `folder`."""
    text = (DEPLOY / name).read_text().replace("/opt/roost/bin", str(Path(sys.executable).parent))
    return text.replace("/var/lib/", f"{folder}/").replace("/etc/roost/", f"{folder}/")


class Unit:
    def __init__(self, name, folder, **variables):
        parser = configparser.ConfigParser()
        parser.read_string(installed(name, folder))
        self.keys = parser["Service"]
        self.variables = os.environ | dict([self.keys["Environment"].split("=")]) | variables
        self.main = None

    def start(self):
        assert self.keys["KillMode"] == "process"
        process = subprocess.Popen(f"exec {self.keys['ExecStart']}", shell=True, env=self.variables)
        is_forking = self.keys["Type"] == "forking"
        assert not is_forking or process.wait() == 0
        self.main = psutil.Process(int(read(self.keys["PIDFile"])) if is_forking else process.pid)

    def stop(self, name="SIGTERM"):
        if self.main and is_alive(self.main.pid):
            self.main.send_signal(signal.Signals[name])
            until(lambda: not is_alive(self.main.pid))

    def restart(self):
        self.stop(self.keys["RestartKillSignal"])
        self.start()


def test_systemd_finds_no_fault(tmp_path):
    for unit in DEPLOY.glob("*.service"):
        (tmp_path / unit.name).write_text(installed(unit.name, tmp_path))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if "roost-" in line and TOO_NEW not in line] == []


def test_a_restart_spares_jobs_and_a_stop_evicts_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = {"ROOST_TRUST_USERS": "true", "ROOST_SHARED_FILES": "true", "ROOST_CPUS": "1"}
    head = Unit("roost-head.service", tmp_path, UP_OPTIONS=f"--shared {free_place()}", **common)
    worker = Unit("roost-worker.service", tmp_path, ROOST_MACHINE="node", **common)
    pool = HeadPool(tmp_path / "roost")
    try:
        head.start()
        (tmp_path / "worker.token").write_text(pool.client.credentials.join_token())
        worker.start()
        program = script("job.sh", f"echo $$ > {tmp_path}/pid$1; exec sleep 600")
        cluster = pool.submit(f"executable = {program}\narguments = $(Process)\nqueue 2")
        pids = [int(until(lambda number=number: read(f"pid{number}"))) for number in range(2)]

        for unit in (head, worker):
            unit.restart()
        [on_node] = [run for run in pool.client.runs(cluster) if run.machine == "node"]
        pool.client.tail(f"{cluster}.{on_node.proc}")
        assert [run.outcome for run in pool.client.runs(cluster)] == [None, None]
        assert all(map(is_alive, pids))

        worker.stop()
        assert [run.outcome for run in pool.client.runs(f"{cluster}.{on_node.proc}")] == ["evicted"]
        head.stop()
        assert not any(map(is_alive, pids))
    finally:
        worker.stop()
        pool.down()
        HeadPool(tmp_path / "roost-worker").down()
