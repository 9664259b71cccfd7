"""Hosts on one machine: each has its own network, mounts, processes, name and monotonic clock. Needs root.

Their bridge is in a network namespace with no way out, which the test's own process enters. No namespace has
a name, and a host's processes die with its first, so nothing is left even if the test is killed.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from roost.protocol.home import Home
from tests.pools import PATIENCE_S

CLONE_NEWNET = 0x40000000
SUBNET = "10.77.0"
KINDS = ("--net", "--mount", "--uts", "--pid", "--time")
# As a host's first process, this reaps orphans, and ends when the test does.
INIT = ("env", "--ignore-signal=CHLD", "cat")
MODULES = {
    "roost.services.supervisor.process": "supervisor",
    "roost.services.supervisor.joining": "supervisor",
    "roost.services.worker.process.keeper": "keeper",
}
_libc = ctypes.CDLL(None, use_errno=True)


def ip(line, program="ip"):
    subprocess.run([program, *line.split()], check=True)


def eventually(condition, patience_s=2 * PATIENCE_S):
    """`until`, for conditions that are dear to ask."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {patience_s} s: {condition}"
        time.sleep(0.25)
    return result


class Host:
    def __init__(self, network, name, number):
        self.name, self.address, self.port = name, f"{SUBNET}.{number}", f"port{number}"
        self.folder = network.folder / name
        self.folder.mkdir()
        self.home = Home(self.folder / "home")
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "ROOST_HOME": str(self.home.path),
            "ROOST_BROKER": os.environ.get("ROOST_BROKER", ""),
        }
        self._covered = set()
        command = ["unshare", *KINDS, f"--monotonic={number * 100_000}", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen([*command, *INIT], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdin.write(b"\n")
        self._holder.stdin.flush()
        assert self._holder.stdout.readline(), "cannot make namespaces"
        [self._init] = psutil.Process(self._holder.pid).children()
        ip(f"link add name {self.port} master switch up type veth peer name eth0 netns {self._init.pid}")
        self.shell(
            f"hostname {name}; mount --bind {network.names_file} /etc/hosts; ip link set lo up; "
            f"ip address add {self.address}/24 dev eth0; ip link set eth0 up"
        )

    def run(self, *command, **options):
        variables = (f"{name}={value}" for name, value in self.environment.items())
        entering = ["nsenter", f"--target={self._init.pid}", *KINDS, "env", "-i", *variables]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        done = subprocess.run(
            [*entering, *map(str, command)], stdin=subprocess.DEVNULL, text=True, timeout=300, **options
        )
        assert done.returncode == 0, f"{command} on {self.name}: {done.stderr}"
        return done.stdout

    def shell(self, line):
        return self.run("sh", "-ec", line)

    def start(self, *command):
        with open(self.folder / "console.log", "a") as console:
            self.run("setsid", "--fork", *command, stdout=console, stderr=console)

    def mount(self, source, target, options="rw"):
        """A target that the machine lacks is made on a scratch file system, which only this host sees."""
        if not os.path.isdir(target):
            above = next(each for each in Path(target).parents if each.is_dir())
            if above not in self._covered:
                self._covered.add(above)
                self.run("mount", "-t", "tmpfs", "-o", "mode=755", "none", above)
        # One that the machine has may lie under such a file system by now.
        self.run("mkdir", "-p", target)
        self.run("mount", "--bind", "-o", options, source, target)

    def processes(self):
        """Roost's own, by the name of their part."""
        found = {}
        for process in self._init.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                words = process.cmdline()
                if words[0].endswith("nats-server"):
                    found.setdefault("broker", process)
                elif words[3] == "roost.services.runtime.launch":
                    found.setdefault(words[4], process)
                elif words[3] in MODULES:
                    found.setdefault(MODULES[words[3]], process)
        return found

    def signal_all(self, number):
        for process in self._init.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def unplug(self):
        """Packets vanish, and neither end is told."""
        ip(f"link set {self.port} nomaster")

    def plug_in(self):
        ip(f"link set {self.port} master switch")

    def set_clock(self, offset):
        """For what starts from now on, but not for the broker, whose Go asks the kernel directly."""
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        self.run("mount", "-t", "tmpfs", "none", "/dev/shm")
        self.environment |= {"LD_PRELOAD": str(library), "FAKETIME": offset, "DONT_FAKE_MONOTONIC": "1"}
        # The library's shared memory goes when its maker exits, so all use that of one which never does.
        self.environment["FAKETIME_SHARED"] = self.shell("exec printenv FAKETIME_SHARED").strip()
        # libfaketime 0.9.10 fails the call with which Python sleeps.
        mended = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"
        (self.folder / "sitecustomize.py").write_text(mended)
        self.environment["PYTHONPATH"] = str(self.folder)

    def move(self, address):
        self.shell(f"ip address flush dev eth0; ip address add {address}/24 dev eth0")
        self.address = address

    @contextlib.contextmanager
    def slowed(self, rate):
        """In both directions, with a queue of a second."""
        queue = f"root tbf rate {rate} burst 16k latency 1s"
        ip(f"qdisc add dev {self.port} {queue}", "tc")
        self.shell(f"tc qdisc add dev eth0 {queue}")
        try:
            yield
        finally:
            ip(f"qdisc delete dev {self.port} root", "tc")
            self.shell("tc qdisc delete dev eth0 root")

    def close(self):
        self._holder.communicate()


class Network:
    def __init__(self, folder):
        self.folder, self.names_file, self.hosts = folder, folder / "names", []
        self.name_hosts()

    def add(self, name):
        self.hosts.append(Host(self, name, len(self.hosts) + 1))
        self.name_hosts()
        return self.hosts[-1]

    def name_hosts(self):
        lines = [f"{host.address} {host.name}\n" for host in self.hosts]
        self.names_file.write_text("127.0.0.1 localhost\n" + "".join(lines))


@contextlib.contextmanager
def network(folder):
    """This thread, and the threads and processes that it starts, reach the hosts and nothing else."""
    made = Network(folder)
    with open("/proc/thread-self/ns/net") as outside:
        assert _libc.unshare(CLONE_NEWNET) == 0, f"no namespace: {os.strerror(ctypes.get_errno())}"
        try:
            ip("link set lo up")
            ip("link add name switch up type bridge")
            ip(f"address add {SUBNET}.254/24 dev switch")
            yield made
        finally:
            for host in made.hosts:
                host.close()
            _libc.setns(outside.fileno(), CLONE_NEWNET)
