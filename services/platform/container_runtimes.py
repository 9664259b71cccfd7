"""Which container runtimes are installed. A worker tries each before it counts on it."""

import os
import shutil
from collections.abc import Iterable
from typing import NamedTuple

DOCKER_SOCKET = "unix:///var/run/docker.sock"
_OF_APPTAINER = ("HasContainer", "HasDockerURL", "HasSingularity", "HasSIF", "HasSandboxImage")
_OF_AN_ENGINE = ("HasContainer", "HasDockerURL", "HasDocker")


class Runtime(NamedTuple):
    name: str  # apptainer, singularity, podman or docker
    path: str
    options: tuple[str, ...] = ()  # Those with which it works here. `{uid}` stands for the job's.

    @property
    def is_engine(self) -> bool:
        return self.name in ("podman", "docker")


class Runtimes(NamedTuple):
    apptainer: Runtime | None = None
    engine: Runtime | None = None

    @classmethod
    def first_of(cls, runtimes: list[Runtime]) -> "Runtimes":
        apptainer = next((each for each in runtimes if not each.is_engine), None)
        return cls(apptainer, next((each for each in runtimes if each.is_engine), None))

    def attributes(self) -> dict[str, bool]:
        """For the machine's ad. As in HTCondor, what a machine lacks is undefined."""
        names = [*(_OF_APPTAINER if self.apptainer else ()), *(_OF_AN_ENGINE if self.engine else ())]
        return dict.fromkeys(names, True)


NONE = Runtimes()


def installed(names: Iterable[str], with_docker: bool) -> list[Runtime]:
    """Docker's containers are made by root, so it is not for a machine that keeps users apart."""
    found = []
    for name in names:
        if name == "docker" and not (with_docker and _has_local_docker()):
            continue
        path = shutil.which(name) or (name == "apptainer" and shutil.which("singularity"))
        if path:
            found.append(Runtime(os.path.basename(path), path))
    return found


def _has_local_docker() -> bool:
    # An engine on another host could not mount a job's folders.
    address = os.environ.get("DOCKER_HOST") or DOCKER_SOCKET
    return address.startswith("unix://") and os.path.exists(address.removeprefix("unix://"))
