"""What tests do with a real pool."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from roost import Client
from roost.protocol.home import Home
from roost.services.supervisor import control

PATIENCE_S = 60


def until(condition, patience_s=PATIENCE_S):
    """Wait until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {patience_s} s: {condition}"
        time.sleep(0.03)
    return result


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def script(name, text):
    path = write(name, "#!/bin/bash\n" + textwrap.dedent(text))
    path.chmod(0o755)
    return path


def read(name):
    """A file's text, or None while it does not exist."""
    return Path(name).read_text() if Path(name).exists() else None


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def paused(*pids):
    """Stop those of the processes that have not ended, and let them go on whatever happens."""

    def send(number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    try:
        send(signal.SIGSTOP)
        yield
    finally:
        send(signal.SIGCONT)


class Pool:
    def __init__(self, path, **settings):
        self.home = Home(path)
        self.settings = {"cpus": 4, "memory": "8GB", **settings}
        self.client = Client(path)

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()

    def up(self):
        control.up(self.home, None, self.settings, print)

    def down(self):
        control.down(self.home)
        self.client.close()
        self.client = Client(self.home.path)

    def submit(self, text):
        """Submit the text of a submit file from the current folder, and return the cluster."""
        return self.client.submit(write("job.sub", text)).cluster

    def finish(self, jobs):
        """Wait until the jobs have ended or are held, and return them."""
        self.client.wait(jobs, timeout_s=PATIENCE_S)
        return self.client.jobs(jobs)

    def roost(self, *arguments, check=True, **options):
        """Run the `roost` command."""
        command = [str(Path(sys.executable).with_name("roost")), *map(str, arguments)]
        options = {
            "env": os.environ | {"ROOST_HOME": str(self.home.path)},
            "timeout": 2 * PATIENCE_S,
            **options,
        }
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def pid(self, name):
        return next(service.pid for service in self.client.services() if service.name == name)

    def kill(self, name):
        """`kill -9` a service, and wait until the supervisor has started another."""
        pid = until(lambda: self.pid(name))
        os.kill(pid, signal.SIGKILL)
        until(lambda: self.pid(name) not in (pid, None))
