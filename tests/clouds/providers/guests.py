"""What the stand-ins for providers have in common: a VM is its user data, run on this host."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from roost.protocol.home import Home
from roost.services.cloud.drivers import Launch, Place, driver_class
from roost.services.model.settings import Settings
from roost.services.model.settings.clouds import CloudSettings
from tests.pools import script, until

PATH = f"{Path(sys.executable).parent}:{os.defpath}"
TAG = "0123456789abcdef0123"
# The default `shutdown` would switch this host off.
SMALL = {"cpus": 2, "memory": "1GB", "max_vms": 2, "idle_timeout": 2, "poll": 0.3, "back_off": 0.5}
SMALL |= {"shutdown": "true", "worker": {"trust_users": True}}


class Guests:
    def __init__(self, folder):
        self.folder, self.processes, self.scripts = folder, {}, {}
        self.boots = True
        script(folder / "bin/systemd-run", "exit 1")

    def boot(self, name, user_data, on_shutdown):
        # It runs on this host, which it must not switch off, and whose own metadata it must not ask for.
        assert "poweroff" not in user_data and "169.254." not in user_data
        self.scripts[name] = user_data
        if not self.boots:
            return
        (self.folder / name).write_text(user_data)
        with open(self.folder / f"{name}.console", "wb") as console:
            process = self.processes[name] = subprocess.Popen(
                ["sh", self.folder / name],
                env={
                    "PATH": f"{self.folder}/bin:{PATH}",
                    "TMPDIR": str(self.folder),
                    "HOME": str(self.folder),
                },
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        threading.Thread(target=lambda: process.wait() >= 0 and on_shutdown(), daemon=True).start()

    def console(self, name):
        path = self.folder / f"{name}.console"
        return path.read_text() if path.exists() else ""

    def destroy(self, name):
        """As when the power is cut."""
        if (process := self.processes.pop(name, None)) and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill_tree(psutil.Process(process.pid))

    def destroy_all(self):
        for name in list(self.processes):
            self.destroy(name)


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()
        for child in process.children():
            kill_tree(child)
        process.kill()


def make_driver(table, tag=TAG):
    settings = CloudSettings(**table)
    return driver_class(settings.driver)(Place("west", tag, settings, Home("/nonexistent"), Settings()))


def launch(driver, vm="west-1-abcd"):
    [kind] = driver.settings.vm_types().values()
    return Launch(vm, kind, {}, "#!/bin/sh\n")


def submit_gated(pool, count, more=""):
    """Jobs that run until the file `go` exists, and then leave an output each."""
    script("gated.sh", f'until [ -e {Path("go").absolute()} ]; do sleep 0.1; done; echo "done $1"')
    return pool.submit(
        f"executable = gated.sh\narguments = $(Process)\noutput = out.$(Process)\n{more}\nqueue {count}"
    )


def until_running(pool, count):
    until(
        lambda: sum(run.started_at is not None and run.outcome is None for run in pool.client.runs()) == count
    )


def finish_gated(pool, cluster):
    Path("go").touch()
    jobs = pool.finish(cluster)
    assert [Path(f"out.{job.proc}").read_text() for job in jobs] == [f"done {job.proc}\n" for job in jobs]
    assert all(job.succeeded for job in jobs)
    until(lambda: pool.client.clouds.vms() == [])


def endings(pool):
    """None for a VM that is not gone, though it has its cause as soon as it is to be destroyed."""
    return [vm.end_cause if vm.ended_at else None for vm in pool.client.clouds.vms(ended=True)]


def assert_kept_secret(pool, *secrets):
    pool.client.export("log.jsonl")
    texts = [path.read_text() for path in (Path("log.jsonl"), *pool.home.logs.glob("*.log"))]
    assert not [secret for secret in (*secrets, "roost1-") for text in texts if secret in text]
