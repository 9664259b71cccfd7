"""Podman's service as the engine of docker-compose. Its images, volumes and networks end with it."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.hosts.namespaces import eventually
from tests.pools import write

PROJECT = Path(__file__).parents[2]
# The machine's own cgroups are to be left alone, and root may be unable to raise limits.
SETTINGS = """
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
# Docker's, which are more than Podman's.
default_capabilities = [
    "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
    "NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
"""
NO_REGISTRY = '[[registry]]\nprefix = "docker.io"\nlocation = "docker.io"\nblocked = true\n'
# slirp4netns answers for the machine's name server at this address.
NAME_SERVER = "nameserver 10.0.2.3\n"
SERVE = """
mount --bind resolv.conf /etc/resolv.conf
podman import --quiet "$1" "docker.io/library/$2"
podman system service --time 0 "unix://$PWD/socket"
"""


class Engine:
    def __init__(self, folder, pid):
        self._pid = pid
        self._environment = {
            "PATH": os.environ["PATH"],
            "DOCKER_HOST": f"unix://{folder}/socket",
            "DOCKER_CONFIG": str(folder),
            # Podman builds with Buildah, and has no BuildKit to ask for.
            "DOCKER_BUILDKIT": "0",
        }

    def compose(self, folder, *arguments):
        """What the command prints. It must succeed."""
        return subprocess.check_output(
            ["docker-compose", *arguments],
            cwd=folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            text=True,
        )

    @contextlib.contextmanager
    def online(self):
        """A build needs apt's and pip's servers. At other times, containers reach only each other."""
        command = ["slirp4netns", "--configure", "--disable-host-loopback", "--mtu=65520", "--ready-fd=1"]
        with subprocess.Popen([*command, str(self._pid), "tap0"], stdout=subprocess.PIPE) as slirp:
            try:
                assert slirp.stdout.read(1), "slirp4netns did not start"
                yield
            finally:
                slirp.terminate()


@contextlib.contextmanager
def running(folder, base_archive, base_name):
    """It has one image, and may pull none."""
    write(folder / "resolv.conf", NAME_SERVER)
    environment = os.environ | {
        "CONTAINERS_CONF": str(write(folder / "containers.conf", SETTINGS)),
        "CONTAINERS_REGISTRIES_CONF": str(write(folder / "registries.conf", NO_REGISTRY)),
    }
    command = [
        PROJECT / "tests/containers/runtimes/apart.sh",
        "sh",
        "-ec",
        SERVE,
        "sh",
        base_archive,
        base_name,
    ]
    with subprocess.Popen(command, cwd=folder, env=environment) as service:
        try:
            eventually(lambda: (folder / "socket").exists() or service.poll() is not None, 600)
            assert service.poll() is None, "Podman's service did not start"
            yield Engine(folder, service.pid)
        finally:
            service.kill()
