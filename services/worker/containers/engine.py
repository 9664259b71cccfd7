"""What Podman and Docker do alike.

The run's main process is the engine's client, which passes streams and soft signals on. The container's
processes carry the run's tag, so they are measured, frozen and killed as any job's are.
"""

import contextlib
import json
import os
import re
import subprocess
import threading
from abc import abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from roost.events.errors import NotNowError
from roost.formats.holds import INVALID_DOCKER_IMAGE
from roost.services.worker.containers.container import Answer, Bounds, Command, Container, last_words

# Until then a run waits for an engine that is stuck.
PATIENCE_S = 120
# The client and its helpers are in the run's cgroup, which gets this much more for them.
HELPERS_MB = 64
# A job's variable with such a name would also steer the engine's client, if it were passed through its own.
_CLIENT_VARIABLES = re.compile(
    r"PATH|HOME|USER|TMPDIR|STORAGE_(DRIVER|OPTS)|REGISTRY_AUTH_FILE|GO[A-Z]*|\w*_(proxy|PROXY)"
    r"|_?(DOCKER|PODMAN|CONTAINERS?|XDG|DBUS|LD|SSL|PYTHON)\w*"
)
# The last words of Podman's init and of Docker's when they cannot start the program, and their exits then.
_INIT_FAILED = re.compile(
    rb"(?:\(catatonit:\d+\): failed to exec pid1|tini \(\d+\)\] exec .* failed): (.*)\n\Z"
)
_INIT_STATUSES = (1, 126, 127)
_TAIL_BYTES = 8192


class Verdict(NamedTuple):
    fault: str
    """Why the client's exit is not the job's, if it is not."""
    killed_at_limit: bool


class Engine(Container):
    hold_code = INVALID_DOCKER_IMAGE
    global_options: tuple[str, ...] = ()
    removal_options: tuple[str, ...] = ()
    detach_keys: str

    def prepare(self, program: str, cancelled: threading.Event) -> None:
        image = self._fetch(cancelled)
        # Each start of the run has this very image, wherever its name points by then.
        os.makedirs(self.wish.spare_folder, 0o700, exist_ok=True)
        self._image_note.write_text(image["Id"])
        config = image.get("Config") or {}
        entrypoint = None if program and self.wish.overrides_entrypoint else config.get("Entrypoint")
        needed = entrypoint[:1] if entrypoint else self._needed_to_start(program)
        name = f"{self.wish.name}-trial"
        # Devices, mounts and ports are looked at only when a container starts.
        start = ["run", *self._options(name), "--entrypoint=/bin/sh", "--", image["Id"]]
        try:
            self.remove(name)
            if not self._try_shell([*self.global_options, *start], needed, program, cancelled):
                for each in needed:
                    if not self._has_program(name, each, config.get("Env") or []):
                        raise self._lack(each, program)
        finally:
            self.remove(name)

    def command(
        self, program: str, arguments: list[str], variables: dict[str, str], bounds: Bounds | None = None
    ) -> Command:
        wish, variables = self.wish, self._passed(variables)
        # Values go through the client's environment where they can, as anyone may read its command line.
        hidden = {name: value for name, value in variables.items() if not _CLIENT_VARIABLES.fullmatch(name)}
        options = [
            f"--env={name}" if name in hidden else f"--env={name}={value}"
            for name, value in variables.items()
        ]
        # With no init, the job would be process 1, which a soft signal does not end.
        options += ["--init", *self._attaching(wish.has_terminal), *self._options(wish.name)]
        options += self._run_options(variables, bounds)
        if program and wish.overrides_entrypoint:
            options.append(f"--entrypoint={program}")
        elif program:
            arguments = [program, *arguments]
        argv = [self.runtime.path, *self.global_options, "run", *options, "--", self._image(), *arguments]
        return argv, self._own_variables() | hidden

    def entry_command(self, command: list[str], variables: dict[str, str], has_terminal: bool) -> Command:
        """It has the container's variables already."""
        if not self._state().get("Running"):
            raise NotNowError("the job's container is not running")
        options = self._attaching(has_terminal)
        if has_terminal:
            options.append(f"--env=TERM={variables.get('TERM', 'dumb')}")
        argv = [self.runtime.path, *self.global_options, "exec", *options, self.wish.name, *command]
        return argv, self._own_variables()

    def judge_exit(self, attempt: int, status: int | None, error_file: str) -> bool:
        """Removes the container, and returns whether the engine killed the job at its memory limit.

        Raises if the client's exit `status` is the engine's own failure. A stopped run's is None.
        """
        # A restarted worker asks again, when the container may be gone.
        note = Path(self.wish.spare_folder, f"exit-{attempt}")
        try:
            verdict = Verdict(*json.loads(note.read_text()))
        except (FileNotFoundError, ValueError):
            state = self._state()
            verdict = Verdict(_fault_in(state, status, error_file), self._ran_out_of_memory(state))
            with contextlib.suppress(OSError):
                note.write_text(json.dumps(verdict))
        self.remove()
        if verdict.fault and not verdict.killed_at_limit:
            raise self._fault(verdict.fault)
        return verdict.killed_at_limit

    def remove(self, name: str | None = None) -> None:
        self.ask("rm", "--force", "--volumes", *self.removal_options, name or self.wish.name)

    def ask(self, *arguments: str, output: int = subprocess.PIPE) -> Answer:
        """For what takes a moment, unless the engine is stuck."""
        try:
            done = subprocess.run(
                [self.runtime.path, *self.global_options, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                env=self._own_variables(),
                timeout=PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return Answer(1, "", str(error))
        return Answer(done.returncode, (done.stdout or b"").decode(errors="replace"), last_words(done.stderr))

    @abstractmethod
    def _image_names(self, name: str) -> list[str]:
        """Those under which the image may be here already. The last is the one to pull."""

    @abstractmethod
    def _gpu_options(self) -> list[str]: ...

    @abstractmethod
    def _run_options(self, variables: dict[str, str], bounds: Bounds | None) -> list[str]:
        """For the job's container, and not for the trial's."""

    def _ran_out_of_memory(self, state: dict[str, Any]) -> bool:
        return bool(state.get("OOMKilled"))

    def _passed(self, variables: dict[str, str]) -> dict[str, str]:
        # A container is shown its own GPUs alone, numbered anew, and the engine says which they are.
        unwanted = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES") if self.wish.gpus else ()
        return {name: value for name, value in variables.items() if name not in unwanted}

    def _attaching(self, has_terminal: bool) -> list[str]:
        return ["--interactive", f"--detach-keys={self.detach_keys}", *["--tty"] * has_terminal]

    def _options(self, name: str) -> list[str]:
        wish = self.wish
        options = [f"--name={name}", "--pull=never", f"--workdir={wish.cwd}", *self._mounts()]
        # A log would be a second copy of the output, on a disk that nobody watches.
        options.append("--log-driver=none")
        # SELinux would keep the job from its own folders, and labelling those anew would change the user's.
        options.append("--security-opt=label=disable")
        # A process that took on another uid would be out of the keeper's reach.
        options.append("--security-opt=no-new-privileges")
        options += [each.format(uid=os.getuid()) for each in self.runtime.options]
        options += self._gpu_options()
        if wish.network:
            options.append(f"--network={wish.network}")
        if wish.network not in ("host", "none"):
            options += [f"--publish={port}:{port}" for port in wish.ports]
        return options

    @property
    def _image_note(self) -> Path:
        return Path(self.wish.spare_folder, "image")

    def _image(self) -> str:
        try:
            return self._image_note.read_text()
        except FileNotFoundError:
            return self.wish.image.removeprefix("docker://")

    def _fetch(self, cancelled: threading.Event) -> dict[str, Any]:
        """Returns the engine's description of the image."""
        names, policy = self._image_names(self.wish.image.removeprefix("docker://")), self.wish.pull_policy
        for name in names if policy != "always" else ():
            if not (found := self._inspect_image(name)).status:
                return dict(json.loads(found.printed)[0])
        if policy == "never":
            raise self._fault(f"{found.problem}, and docker_pull_policy is never")
        answer = self._call([*self.global_options, "pull", "--quiet", "--", names[-1]], cancelled)
        if answer.status or (answer := self._inspect_image(names[-1])).status:
            raise self._fault(answer.problem)
        return dict(json.loads(answer.printed)[0])

    def _inspect_image(self, name: str) -> Answer:
        return self.ask("image", "inspect", "--", name)

    def _has_program(self, container: str, name: str, image_variables: list[str]) -> bool:
        """For an image that has no shell to look with."""
        of_image = dict(each.partition("=")[::2] for each in image_variables).get("PATH")
        folders = [self.wish.cwd] if "/" in name else (self.wish.search_path or of_image or "").split(":")
        if folders == [""]:
            return True  # The engine's own default is not known.
        places = (f"{container}:{os.path.join(self.wish.cwd, folder, name)}" for folder in folders)
        return any(not self.ask("cp", place, "-", output=subprocess.DEVNULL).status for place in places)

    def _state(self) -> dict[str, Any]:
        answer = self.ask("container", "inspect", "--format={{json .State}}", self.wish.name)
        return {"Error": answer.problem} if answer.status else dict(json.loads(answer.printed))


def _fault_in(state: dict[str, Any], status: int | None, error_file: str) -> str:
    # The client has no failure of its own that ends in success or in a signal.
    if status is None or status <= 0:
        return ""
    has_started = not state.get("StartedAt", "0001").startswith("0001")
    if not has_started or state.get("Running") or state["ExitCode"] != status:
        what = "lost the container" if has_started else "could not run the container"
        why = state.get("Error") or "its own words are in the job's `error` file"
        return f"it {what}, and ended with status {status}: {why}"
    if status in _INIT_STATUSES and (failed := _INIT_FAILED.search(_tail(error_file))):
        return (
            f"the program cannot be started ({last_words(failed[1])}). "
            "It may be for another architecture, or need a loader that the image lacks"
        )
    return ""


def _tail(path: str) -> bytes:
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        return os.pread(file.fileno(), _TAIL_BYTES, max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
    return b""
