"""Which container runtimes work on this machine. Being installed is not enough."""

import logging
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

PROBE_TIMEOUT_S = 15
DOCKER_SOCKET = "unix:///var/run/docker.sock"
_ABSENT_PROGRAM = "/roost-probe"

logger = logging.getLogger(__name__)


class Runtime(NamedTuple):
    name: str  # apptainer, singularity, podman or docker
    path: str
    options: tuple[str, ...] = ()  # Those without which it does not work here.


class Runtimes(NamedTuple):
    apptainer: Runtime | None
    engine: Runtime | None  # Podman or Docker.


@cache
def find() -> Runtimes:
    with ThreadPoolExecutor() as threads:
        apptainer, podman, docker = threads.map(lambda probe: probe(), (_apptainer, _podman, _docker))
    return Runtimes(apptainer, podman or docker)


def attributes(with_engines: bool = True) -> dict[str, bool]:
    """For the machine's ad. As in HTCondor, what a machine lacks is undefined."""
    apptainer, engine = find()
    engine = engine if with_engines else None
    has = {
        "HasContainer": apptainer or engine,
        "HasDockerURL": apptainer or engine,
        "HasDocker": engine,
        "HasSingularity": apptainer,
        "HasSIF": apptainer,
        "HasSandboxImage": apptainer,
    }
    return {name: True for name, runtime in has.items() if runtime}


def _apptainer() -> Runtime | None:
    path = shutil.which("apptainer") or shutil.which("singularity")
    if path is None:
        return None
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor() as threads:

        def attempt(options: tuple[str, ...]) -> str:
            return _try(path, "--silent", "exec", *options, empty, _ABSENT_PROGRAM)[1]

        choices = [(), ("--userns",)]
        said = list(threads.map(attempt, choices))
    for options, words in zip(choices, said, strict=True):
        # To miss the program in an empty image, it must have got as far as entering that image.
        if _ABSENT_PROGRAM in words:
            return Runtime(os.path.basename(path), path, options)
    logger.warning("%s cannot start containers here: %s", path, said[-1])
    return None


def _podman() -> Runtime | None:
    return _engine("podman", "info", "--format", "{{.Version.Version}}")


def _docker() -> Runtime | None:
    # An engine on another host could not mount a job's folders.
    address = os.environ.get("DOCKER_HOST") or DOCKER_SOCKET
    if not address.startswith("unix://") or not os.path.exists(address.removeprefix("unix://")):
        return None
    return _engine("docker", "version", "--format", "{{.Server.Version}}")


def _engine(name: str, *question: str) -> Runtime | None:
    if (path := shutil.which(name)) is None:
        return None
    works, words = _try(path, *question)
    if not works:
        logger.warning("%s cannot start containers here: %s", path, words)
    return Runtime(name, path) if works else None


def _try(*command: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        return False, f"it gave no answer in {PROBE_TIMEOUT_S} s"
    except OSError as error:
        return False, str(error)
    return done.returncode == 0, done.stderr.decode(errors="replace").strip()
