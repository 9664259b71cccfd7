"""What a job wants of its container, and what all runtimes do alike."""

import contextlib
import csv
import io
import os
import re
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from roost.services.platform.container_runtimes import Runtime
from roost.services.worker.plan import RunError

CANCEL_CHECK_S = 0.1
MAX_QUOTED_CHARS = 600
_LACKS = "roost-lacks:"
# Its arguments are the job's own PATH, if it has one, and the programs to look for.
_LOOK_FOR_PROGRAMS = (
    f'PATH=${{1:-$PATH}}; shift; for name; do command -v -- "$name" || echo "{_LACKS}$name"; done'
)

Command = tuple[list[str], dict[str, str]]


@dataclass(frozen=True)
class Wish:
    image: str  # A full path or a URL.
    name: str  # No other run on the host has it.
    scratch: str
    spare_folder: str  # For the runtime's own files. It is deleted with the scratch folder.
    mounts: list[tuple[str, str]]  # Each folder on the machine, and where it appears.
    cwd: str
    store: str | None = None  # Its owner's images, where users are kept apart.
    search_path: str = ""
    gpus: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    cpus: int = 1
    network: str = ""
    pull_policy: str = ""
    overrides_entrypoint: bool = False
    has_terminal: bool = False


class Bounds(NamedTuple):
    """What a run's processes otherwise inherit from the keeper. Docker's must be given it."""

    tag: int
    memory_limit_mb: int = 0


class Answer(NamedTuple):
    status: int
    printed: str
    complaint: str

    @property
    def problem(self) -> str:
        return self.complaint or f"it ended with status {self.status}"


class Container(ABC):
    hold_code: int

    def __init__(self, runtime: Runtime, wish: Wish) -> None:
        self.runtime = runtime
        self.wish = wish

    @abstractmethod
    def prepare(self, program: str, cancelled: threading.Event) -> None:
        """Fetch the image and try it, so that a fault holds the job instead of passing for its exit."""

    @abstractmethod
    def command(
        self, program: str, arguments: list[str], variables: dict[str, str], bounds: Bounds | None = None
    ) -> Command:
        """With no program, the image's own runs."""

    def entry_command(self, command: list[str], variables: dict[str, str], has_terminal: bool) -> Command:
        """For a command that enters the job. A second container like the first sees the same things."""
        return self.command(command[0], command[1:], variables)

    @abstractmethod
    def _own_variables(self) -> dict[str, str]:
        """The runtime's, as against the job's."""

    def _fault(self, problem: str) -> RunError:
        reason = f"Cannot run the image {self.wish.image} with {self.runtime.name}: {problem}"
        return RunError(reason, self.hold_code)

    def _lack(self, name: str, program: str) -> RunError:
        if name == program:
            return self._fault(
                f"it has no program {name}. To send one of your own, set transfer_executable = true"
            )
        return self._fault(f"it has no program {name}, which is to start {program or 'the job'}")

    def _mounts(self) -> list[str]:
        return [
            f"--mount={csv_line('type=bind', f'source={source}', f'destination={target}')}"
            for source, target in self.wish.mounts
        ]

    def _needed_to_start(self, program: str) -> list[str]:
        """The program and, if it is a script of the job's own, its interpreter."""
        if any(Path(program).is_relative_to(source) for source, _ in self.wish.mounts):
            with contextlib.suppress(OSError):
                fd = os.open(program, os.O_RDONLY | os.O_NONBLOCK)
                with open(fd, "rb", buffering=0) as file:
                    if found := re.match(rb"#![ \t]*(/[^\s\0]+)", file.read(256) or b""):
                        return [program, os.fsdecode(found[1])]
        return [program] if program else []

    def _try_shell(
        self, start: list[str], needed: list[str], program: str, cancelled: threading.Event
    ) -> bool:
        """`start` runs the image's /bin/sh, which looks for what is needed. False if there is no shell."""
        answer = self._call(
            [*start, "-c", _LOOK_FOR_PROGRAMS, "sh", self.wish.search_path, *needed], cancelled
        )
        for line in answer.printed.splitlines():
            if line.startswith(_LACKS):
                raise self._lack(line.removeprefix(_LACKS), program)
        # An image whose lack of a shell is noticed has been entered.
        lacks_shell = re.search(r"(?i)/bin/sh.*(no such file|not found)", answer.complaint)
        if answer.status and not lacks_shell:
            raise self._fault(answer.problem)
        return not answer.status

    def _call(self, arguments: list[str], cancelled: threading.Event) -> Answer:
        with subprocess.Popen(
            [self.runtime.path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self._own_variables(),
            start_new_session=True,
        ) as process:
            while not cancelled.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    printed, said = process.communicate(timeout=CANCEL_CHECK_S)
                    return Answer(process.returncode, printed.decode(errors="replace"), last_words(said))
            os.killpg(process.pid, signal.SIGKILL)
        raise self._fault("the run was stopped")


def last_words(said: bytes) -> str:
    plain = re.sub(r"\x1b\[\d*m", "", said.decode(errors="replace"))
    return " ".join(plain.split())[-MAX_QUOTED_CHARS:]


def csv_line(*fields: str) -> str:
    """All three runtimes read an option that has several fields as a line of CSV."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
