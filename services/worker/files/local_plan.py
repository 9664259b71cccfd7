"""The part of a run's plan that depends on this machine's files. Only its owner's deputy may ask for it."""

import os
import pickle
import shutil
import zlib
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from roost.formats import submit
from roost.formats.classad import ClassAd
from roost.formats.submit import urls
from roost.protocol.executors import RELAY_VARIABLE
from roost.services.model.settings.machine import MachineSettings
from roost.services.platform import container_runtimes
from roost.services.platform.processes import DEFAULT_PATH
from roost.services.worker.containers import stores
from roost.services.worker.containers.choosing import container_for
from roost.services.worker.containers.container import Bounds, Container, Wish
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.plan import CHIRP_PROGRAMS, HOME, RELAY_SUFFIX, SCRATCH_STREAMS, TEMPORARY, Plan
from roost.services.worker.sessions.orders import terminal_size

_THREAD_VARIABLES = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)


class _PickledMachine:
    """It is the same from one run to the next, so a deputy too can keep what it has made of it."""

    _last: tuple[ClassAd | None, MachineSettings | None, bytes] = None, None, b""

    def of(self, machine: ClassAd, settings: MachineSettings) -> bytes:
        if self._last[0] is not machine or self._last[1] is not settings:
            # The machine's settings alone: the pool's hold passwords.
            own = {name: getattr(settings, name) for name in MachineSettings.model_fields}
            self._last = machine, settings, pickle.dumps((machine, own))
        return self._last[2]


_PICKLED_MACHINE = _PickledMachine()


class LocalPlan(Plan):
    runtimes = container_runtimes.NONE

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch(self.scratch_path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _plan_again, (self._pickled_parts,)

    @cached_property
    def _pickled_parts(self) -> bytes:
        """A deputy works the plan out again."""
        machine = _PICKLED_MACHINE.of(self._machine, self.settings)
        return pickle.dumps((self._order, machine, self.scratch_path, self._short_path, self.runtimes))

    @cached_property
    def copies_executable(self) -> bool:
        """HTCondor makes a transferred executable runnable, so files that people share often are not."""
        if not self.flag("TransferExecutable", True):
            return False
        if self.image and not Path(self.command).resolve().is_relative_to(Path(self.iwd).resolve()):
            return True  # The container would not see it.
        return self.transfers or (
            not os.access(self.command, os.X_OK) and not self.is_java and os.path.isfile(self.command)
        )

    @property
    def needs_staging(self) -> bool:
        return self.transfers or self.copies_executable or bool(self.image or self.match.hosts)

    @cached_property
    def executable(self) -> str:
        if self.copies_executable:
            return self.scratch / os.path.basename(self.command)
        # With no transfer of it, a relative name is looked for where the job runs.
        return os.path.join(self.cwd, self.text("Cmd"))

    @property
    def program_inside(self) -> str:
        """The executable as a container sees it. A bare name that is not here is the image's to find."""
        name = self.text("Cmd")
        is_here = self.flag("TransferExecutable", True) or os.path.isfile(self.executable)
        return self.executable if name and is_here else name

    @property
    def sent_image(self) -> str:
        """Where the image is put on a machine that does not see it."""
        return f"{self.scratch.unpacked_image}/sent-{os.path.basename(self.image.rstrip('/'))}"

    @property
    def scratch_mounts(self) -> list[tuple[str, str]]:
        """Empty folders for a container to write in, and where each appears."""
        points = submit.file_list(self.text("MountUnderScratch")) if self.image else []
        return [(self.scratch / f"{TEMPORARY}/mount-{number}", point) for number, point in enumerate(points)]

    def _start_folder(self, usual: str) -> str:
        return os.path.join(usual, folder) if (folder := self.text("RemoteIwd")) else usual

    @property
    def folders_written(self) -> set[str]:
        return super().folders_written | {self._start_folder(self.cwd)}

    @cached_property
    def container(self) -> Container | None:
        """Ask only once the inputs are in place, as the image may be among them."""
        return container_for(self.wish, self.runtimes, self.uses_engine) if self.image else None

    @cached_property
    def wish(self) -> Wish:
        image, scratch, match = self.image.removeprefix("file://"), self.scratch.path, self.match
        if "://" not in image:
            places = [os.path.join(self.cwd, image), self.in_iwd(image)]
            image = next(filter(os.path.exists, [self.sent_image, *places]), places[-1])
        folders = [
            (scratch, scratch),
            (self.cwd, self.cwd),
            (scratch, self._scratch_inside),
            *self.scratch_mounts,
        ]
        # A scratch folder may be in a folder of its owner's.
        relays = (f"{Path(scratch).parents[up]}{RELAY_SUFFIX}" for up in (1, 0))
        folders += [(relay, relay) for relay in relays if os.path.isdir(relay)][:1]
        # Other pools on the host, and earlier ones in this folder, have runs of the same number.
        serial = zlib.crc32(os.fsencode(f"{scratch} {match.occurred_at}"))
        is_apart = bool(self._machine.get("KeepsUsersApart"))
        return Wish(
            image=image,
            name=f"roost-{os.path.basename(scratch)}-{serial:x}",
            scratch=scratch,
            spare_folder=self.scratch.unpacked_image,
            mounts=list(dict.fromkeys(folders)),
            cwd=self._start_folder(self._cwd_inside),
            store=stores.path_of(Path(scratch).parents[1], self.owner, os.getuid()) if is_apart else None,
            search_path=(self.settings.environment | self._variables).get("PATH", ""),
            gpus=tuple(match.gpus or ()),
            ports=tuple(match.ports or ()),
            cpus=match.cpus,
            network=self.text("DockerNetworkType") or ("host" if match.hosts else ""),
            pull_policy=self.text("DockerPullPolicy"),
            overrides_entrypoint=self.flag("DockerOverrideEntrypoint"),
            has_terminal=terminal_size(self._order) is not None,
        )

    def made(self) -> dict[str, os.stat_result]:
        """What the job made or changed in its scratch folder, but for its streams."""
        executable = os.path.basename(self.executable) if self.copies_executable else ""
        ours = (*SCRATCH_STREAMS.values(), executable)
        return {name: status for name, status in self.scratch.made().items() if name not in ours}

    def made_names(self) -> list[str]:
        """The same, by the names at the top of the folder."""
        return sorted({name.partition("/")[0] for name in self.made()})

    def spawn_order(
        self, inherited: dict[str, str], first_start: bool, bounds: Bounds | None = None
    ) -> dict[str, Any]:
        """What the keeper needs. A resumed run keeps the output that its checkpoint had."""
        kept = list(self._checkpointed_bytes)
        if self.first_checkpoint:
            kept = [self.stream_bytes(each) if self.is_transferred(each) else 0 for each in ("Out", "Err")]
        argv, variables = self._argv(), self._environment(inherited)
        if self.container:
            argv, variables = self.container.command(self.program_inside, argv[1:], variables, bounds)
        return {
            **({"has_strays": True} if self.uses_engine else {}),
            "argv": argv,
            "env": variables,
            "cwd": self._client_folder() if self.container else self._start_folder(self.cwd),
            "umask": self.umask,
            "limits": self.process_limits,
            "stdin": self.stream_path("In"),
            "stdout": self.stream_path("Out"),
            "stderr": self.stream_path("Err"),
            "stdout_keep": kept[0] if first_start else None,
            "stderr_keep": kept[1] if first_start else None,
        }

    def entry_order(
        self, inherited: dict[str, str], command: list[str], more: dict[str, str], has_terminal: bool
    ) -> dict[str, Any]:
        """What the keeper needs to start a command beside the job. It is looked for on the job's PATH."""
        argv, variables = ["/usr/bin/env", "--", *command], self._environment(inherited) | more
        if self.container:
            argv, variables = self.container.entry_command(command, variables, has_terminal)
        return {"argv": argv, "env": variables, "cwd": self._client_folder(), "umask": self.umask}

    def _client_folder(self) -> str:
        """An engine's client is not in the job's folder, where Podman would leave a file named `oom`."""
        if not self.uses_engine:
            return self.cwd
        os.makedirs(self.wish.spare_folder, 0o700, exist_ok=True)
        return self.wish.spare_folder

    def stream_bytes(self, stream: str) -> int:
        try:
            return os.path.getsize(self.stream_path(stream))
        except OSError:
            return 0

    def _argv(self) -> list[str]:
        if not self.is_java:
            return [self.executable, *self._arguments]
        jars = submit.file_list(self.text("JarFiles"))
        classpath = [os.path.basename(jar) if self.transfers else jar for jar in jars]
        classpath += [
            self.executable if self.executable.endswith(".jar") else os.path.dirname(self.executable),
            ".",
        ]
        java = shutil.which("java") or "java"
        return [
            java,
            *submit.java_options(self.job),
            "-classpath",
            ":".join(classpath),
            *self._arguments,
        ]

    def _environment(self, inherited: dict[str, str]) -> dict[str, str]:
        if self.image:
            # The submitter's say nothing about the image, which has its own.
            inherited = {name: value for name, value in inherited.items() if name not in ("PATH", "HOME")}
        threads = dict.fromkeys(_THREAD_VARIABLES, str(self.match.cpus)) if self.match.slot else {}
        found = {
            **({} if self.image else {"PATH": DEFAULT_PATH, "HOME": os.path.expanduser("~")}),
            **dict.fromkeys(("USER", "LOGNAME") if self.owner else (), self.owner),
            **threads,
            **self.settings.environment,
            **urls.for_program(inherited),
        }
        # The submitter's home, or the account's, may not exist on this machine.
        if not self.image and not os.access(found["HOME"], os.W_OK):
            found["HOME"] = self.scratch / HOME
            os.makedirs(found["HOME"], 0o700, exist_ok=True)
        found |= self._variables
        if proxy := self.text("X509UserProxy"):
            sent = f"{self._scratch_inside}/{os.path.basename(proxy)}"
            found["X509_USER_PROXY"] = sent if self.transfers else self.in_iwd(proxy)
        if self.has_chirp_config and "PATH" in found and RELAY_VARIABLE in found:
            found["PATH"] += f":{os.path.dirname(found[RELAY_VARIABLE])}/{CHIRP_PROGRAMS}"
        return found


# Each step of a run is a call of its own, and working the plan out costs more than most steps do.
@lru_cache(maxsize=64)
def _plan_again(pickled_parts: bytes) -> LocalPlan:
    order, pickled_machine, scratch, short_path, runtimes = pickle.loads(pickled_parts)
    machine, settings = _machine_again(pickled_machine)
    plan = LocalPlan(order, machine, scratch, settings, short_path)
    plan.runtimes = runtimes
    return plan


@lru_cache(maxsize=1)
def _machine_again(pickled: bytes) -> tuple[ClassAd, MachineSettings]:
    machine, settings = pickle.loads(pickled)
    return machine, MachineSettings.model_construct(**settings)
