"""Running a job's command in a container, through Apptainer or through an engine: Podman or Docker."""

import contextlib
import csv
import hashlib
import io
import os
import re
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from roost.events.errors import NotNowError
from roost.formats import submit
from roost.formats.holds import INVALID_DOCKER_IMAGE, SINGULARITY_TEST_FAILED
from roost.services.platform import container_runtimes, container_sentinel
from roost.services.platform.container_runtimes import Runtime
from roost.services.worker.plan import RunError

# HTCondor's hold codes.

CANCEL_CHECK_S = 0.1
REMOVAL_TIMEOUT_S = 60
_NOT_FOUND = 127
# A job's variable with such a name would also steer the engine's client, if it were passed through its own.
_CLIENT_VARIABLES = re.compile(
    r"PATH|HOME|USER|TMPDIR|STORAGE_(DRIVER|OPTS)|REGISTRY_AUTH_FILE|GO[A-Z]*|\w*_(proxy|PROXY)"
    r"|_?(DOCKER|PODMAN|CONTAINERS?|XDG|DBUS|LD|SSL|PYTHON)\w*"
)

Command = tuple[list[str], dict[str, str]]


@dataclass(frozen=True)
class Wish:
    """What a job wants of its container."""

    image: str  # A full path or a URL.
    runtime: str  # "apptainer", "engine" or "any"
    may_use_engine: bool
    scratch: str
    spare_folder: str  # For the runtime's own files. It is deleted with the scratch folder.
    mounts: list[tuple[str, str]]  # Each folder on the machine, and where it appears.
    cwd: str
    gpus: list[str]
    ports: list[int]
    cpus: int
    memory_limit_mb: int | None
    network: str
    pull_policy: str
    overrides_entrypoint: bool
    has_terminal: bool = False


class Container(ABC):
    hold_code: int

    def __init__(self, runtime: Runtime, wish: Wish) -> None:
        self.runtime = runtime
        self.wish = wish

    @abstractmethod
    def prepare(self, program: str, cancelled: threading.Event) -> None:
        """Fetch the image and try it, so that a fault holds the job instead of passing for its exit."""

    @abstractmethod
    def command(self, program: str, arguments: list[str], variables: dict[str, str]) -> Command:
        """With no program, the image's own runs."""

    def entry_command(self, command: list[str], variables: dict[str, str], has_terminal: bool) -> Command:
        """For a command that enters the job. A second container like the first sees the same things."""
        return self.command(command[0], command[1:], variables)

    def _own_variables(self) -> dict[str, str]:
        """The runtime's, as against the job's."""
        return dict(os.environ)

    def _fault(self, problem: str) -> RunError:
        reason = f"Cannot run the image {self.wish.image} with {self.runtime.name}: {problem}"
        return RunError(reason, self.hold_code)

    def _mounts(self) -> list[str]:
        return [
            f"--mount={_fields('type=bind', f'source={source}', f'destination={target}')}"
            for source, target in self.wish.mounts
        ]

    def _call(self, arguments: list[str], is_cancelled: Callable[[], bool]) -> tuple[int, str]:
        """The runtime's exit status and last words."""
        with subprocess.Popen(
            [self.runtime.path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=self._own_variables(),
            start_new_session=True,
        ) as process:
            while not is_cancelled():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    said = process.communicate(timeout=CANCEL_CHECK_S)[1].decode(errors="replace")
                    return process.returncode, " ".join(re.sub(r"\x1b\[\d*m", "", said).split())[-600:]
            os.killpg(process.pid, signal.SIGKILL)
        raise self._fault("the run was stopped")


class Apptainer(Container):
    """Its containers are ordinary descendants of the run, so signals, limits and measurements just work."""

    hold_code = SINGULARITY_TEST_FAILED

    def prepare(self, program: str, cancelled: threading.Event) -> None:
        if "://" not in self.wish.image and not os.path.exists(self.wish.image):
            raise self._fault("there is no such file or folder")
        os.makedirs(self.wish.spare_folder, 0o700, exist_ok=True)
        trial = ["/bin/sh", "-c", f'command -v -- "$0" || exit {_NOT_FOUND}', program or "exit"]
        status, said = self._call([*self._options("exec"), *trial], cancelled.is_set)
        if status == _NOT_FOUND and not said:
            raise self._fault(
                f"it has no program {program}. To send one of your own, set transfer_executable = true"
            )
        # An image need not have a shell. One whose lack of it is noticed has been entered.
        if status and "/bin/sh" not in said:
            raise self._fault(said or f"it ended with status {status}")

    def command(self, program: str, arguments: list[str], variables: dict[str, str]) -> Command:
        prefix = f"{self.runtime.name.upper()}ENV_"
        # Apptainer takes HOME from --home alone.
        passed = {prefix + name: value for name, value in variables.items() if name != "HOME"}
        start = self._options("exec" if program else "run", variables.get("HOME"))
        return [
            self.runtime.path,
            *start,
            *filter(None, [program]),
            *arguments,
        ], self._own_variables() | passed

    def _own_variables(self) -> dict[str, str]:
        # Where it cannot mount an image file it unpacks it, and if killed it leaves the copy behind.
        return {**os.environ, f"{self.runtime.name.upper()}_TMPDIR": self.wish.spare_folder}

    def _options(self, verb: str, home: str | None = None) -> list[str]:
        wish = self.wish
        return [
            "--silent",
            verb,
            *self.runtime.options,
            "--cleanenv",
            "--no-eval",
            f"--home={wish.scratch}:{home}" if home else f"--home={wish.scratch}",
            f"--pwd={wish.cwd}",
            *self._mounts(),
            *(["--nv"] if wish.gpus else []),
            wish.image,
        ]


class Engine(Container):
    hold_code = INVALID_DOCKER_IMAGE

    def prepare(self, program: str, cancelled: threading.Event) -> None:
        name, pull = self._new_name(), f"--pull={self.wish.pull_policy or 'missing'}"
        try:
            status, said = self._call(["create", pull, *self._options(name, program)], cancelled.is_set)
        finally:
            self.remove()
        if status:
            raise self._fault(said or f"it ended with status {status}")

    def command(self, program: str, arguments: list[str], variables: dict[str, str]) -> Command:
        # The engine passes on no descriptors, and shows the container its own GPUs alone, numbered anew.
        unwanted = ("ROOST_MARK_FD", "CUDA_VISIBLE_DEVICES") if self.wish.gpus else ("ROOST_MARK_FD",)
        variables = {name: value for name, value in variables.items() if name not in unwanted}
        # Values go through the client's environment where they can, as anyone may read its command line.
        hidden = {name: value for name, value in variables.items() if not _CLIENT_VARIABLES.fullmatch(name)}
        listed = [name if name in hidden else f"{name}={value}" for name, value in variables.items()]
        name = self._new_name()
        argv = [
            *(sys.executable, "-I", "-S", container_sentinel.__file__, name, self.runtime.path),
            *("run", "--rm", "--pull=never", "--interactive", *["--tty"] * self.wish.has_terminal),
            *(f"--env={each}" for each in listed),
            *self._options(name, program),
            *arguments,
        ]
        return argv, self._own_variables() | hidden

    def entry_command(self, command: list[str], variables: dict[str, str], has_terminal: bool) -> Command:
        """It has the container's variables already."""
        if not (running := self._ask("ps", "--quiet", f"--filter=label={self._label()}")):
            raise NotNowError("the job's container is not running")
        terminal = ["--tty", f"--env=TERM={variables.get('TERM', 'dumb')}"] if has_terminal else []
        argv = [self.runtime.path, "exec", "--interactive", *terminal, running[0], *command]
        return argv, self._own_variables()

    def remove(self) -> None:
        """End whatever is left once the run's own processes are gone."""
        # If the engine is stuck, the sentinel has its own try, and the run must still be able to end.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if left := self._ask("ps", "--all", "--quiet", f"--filter=label={self._label()}"):
                self._ask("rm", "--force", *left)

    def _ask(self, *arguments: str) -> list[str]:
        command = [self.runtime.path, *arguments]
        return subprocess.run(command, capture_output=True, timeout=REMOVAL_TIMEOUT_S).stdout.decode().split()

    def _label(self) -> str:
        return f"roost.run={hashlib.sha256(os.fsencode(self.wish.scratch)).hexdigest()[:32]}"

    def _new_name(self) -> str:
        """Each start has its own, so that the sentinel of the one before cannot remove it."""
        return f"roost-{os.path.basename(self.wish.scratch)}-{os.urandom(6).hex()}"

    def _options(self, name: str, program: str) -> list[str]:
        wish = self.wish
        # With no init, the job would be process 1, which a soft signal does not end.
        options = [f"--name={name}", f"--label={self._label()}", "--init", f"--workdir={wish.cwd}"]
        options += self._mounts()
        options += self._podman_options() if self.runtime.name == "podman" else self._docker_options()
        if wish.network:
            options.append(f"--network={wish.network}")
        if wish.network not in ("host", "none"):
            options += [f"--publish={port}:{port}" for port in wish.ports]
        image = wish.image.removeprefix("docker://")
        if program and wish.overrides_entrypoint:
            return [*options, f"--entrypoint={program}", "--", image]
        return [*options, "--", image, *filter(None, [program])]

    def _podman_options(self) -> list[str]:
        user = "--userns=keep-id" if os.getuid() else "--user=0:0"
        return [user, *(f"--device=nvidia.com/gpu={gpu}" for gpu in self.wish.gpus)]

    def _docker_options(self) -> list[str]:
        wish = self.wish
        options = [f"--user={os.getuid()}:{os.getgid()}", f"--cpu-shares={100 * max(1, wish.cpus)}"]
        if wish.memory_limit_mb:
            options += [f"--memory={wish.memory_limit_mb}m", f"--memory-swap={wish.memory_limit_mb}m"]
        if wish.gpus:
            options.append(f"--gpus={_fields('device=' + ','.join(wish.gpus))}")
        return options


def container_for(wish: Wish) -> Container:
    apptainer, engine = container_runtimes.find()
    engine = engine if wish.may_use_engine else None
    if engine and wish.runtime != "apptainer" and submit.image_kind(wish.image) == "DockerURL":
        return Engine(engine, wish)
    if apptainer and wish.runtime != "engine":
        return Apptainer(apptainer, wish)
    code = INVALID_DOCKER_IMAGE if wish.runtime == "engine" else SINGULARITY_TEST_FAILED
    raise RunError(f"Cannot run the image {wish.image}: this machine has no runtime for it", code)


def _fields(*fields: str) -> str:
    """All three runtimes read these options as a line of CSV."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
