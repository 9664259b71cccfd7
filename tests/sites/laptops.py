"""A head, a joined machine and a laptop, each a host. The laptop's folder is a decoy on the others."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from roost import Client
from tests.hosts import namespaces
from tests.hosts.namespaces import eventually

DECOY = "this is the head's file\n"


class Site:
    """The test's own process sees the files as the laptop does."""

    def __init__(self, network, settings):
        self.head, self.node, self.laptop = map(network.add, ("head", "node", "laptop"))
        self.files, self.decoy = network.folder / "ada", network.folder / "decoy"
        for folder in (self.files, self.decoy):
            folder.mkdir()
        self.decoy.chmod(0o777)
        for host in (self.head, self.node):
            (host.folder / "lib").mkdir(0o755)
            host.mount(host.folder / "lib", "/var/lib")
            host.mount(self.decoy, self.files)
            host.environment["ROOST_SCHEDULER__QUICK_FAILURE"] = "0"
        self.head.environment |= settings
        self.head.run("roost", "up", "--shared", self.head.address, "--cpus", "4", "--memory", "8GB")
        token = self.head.run("roost", "token").strip()
        self.node.start("roost", "worker", "--join", token, "--cpus", "4", "--memory", "8GB")
        self.laptop.run("roost", "login", self.head.run("roost", "users", "add", "ada").strip())
        self.client = Client(self.laptop.home.path)
        eventually(lambda: sum(each.present for each in self.client.machines()) == 2)

    def start(self, *command):
        """On the laptop, in the test's current folder."""
        variables = (f"{name}={value}" for name, value in self.laptop.environment.items())
        entering = [
            "nsenter",
            f"--target={self.laptop._init.pid}",
            *namespaces.KINDS,
            "env",
            "-i",
            "-C",
            os.getcwd(),
        ]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([*entering, *variables, *map(str, command)], text=True, **pipes)

    def run(self, line, status=0):
        process = self.start("bash", "-c", line)
        said = process.communicate(timeout=170)[0]
        assert process.returncode == status and "Traceback" not in said, said
        return said

    def plant(self, *names):
        """Give the head files of its own, at these paths of the laptop's."""
        for name in names:
            path = self.decoy / Path(name).absolute().relative_to(self.files)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.parent.chmod(0o777)
            path.write_text(DECOY)
            path.chmod(0o777)

    def spooled(self, pattern):
        """Files in the head's spools."""
        return list((self.head.folder / "lib/roost-spool").glob(f"*/*/{pattern}"))

    def finish(self, jobs):
        """Wait without bringing anything home."""
        eventually(lambda: all(job.status in ("completed", "held") for job in self.client.jobs(jobs)))
        return self.client.jobs(jobs)


@contextlib.contextmanager
def site(**settings):
    assert os.geteuid() == 0, "these tests need root"
    with tempfile.TemporaryDirectory(prefix="roost-laptop-") as folder:
        os.chmod(folder, 0o755)
        with namespaces.network(Path(folder)) as network:
            made = Site(network, settings)
            try:
                yield made
            finally:
                made.client.close()
