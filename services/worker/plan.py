"""How one run is to be carried out, worked out from the job's ad and its match."""

import os
import shutil
import signal
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from roost.events.facts import slot_name
from roost.formats import submit
from roost.formats.classad import ClassAd, format_long
from roost.protocol.orders import Start
from roost.protocol.transfers import Stream
from roost.services.model.settings.machine import MachineSettings
from roost.services.platform.processes import DEFAULT_PATH
from roost.services.worker.containers.launching import Container, ContainerError, Wish, container_for
from roost.services.worker.files.scratch import HOME, JOB_AD, MACHINE_AD, TEMPORARY, Scratch
from roost.services.worker.process.spawning import MARK_FD

SCRATCH_STREAMS = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
_STREAM_KINDS: tuple[Literal["output", "error"], ...] = ("output", "error")
HOSTFILE = ".hostfile"
JAVA_UNIVERSE = 10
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


class RunError(Exception):
    """The run cannot go on until its owner mends something; the job is held with this code and reason."""

    def __init__(
        self, reason: str, code: int, subcode: int | None = 0, checkpoint_unusable: bool = False
    ) -> None:
        super().__init__(reason)
        self.code = code
        self.subcode = subcode or 0
        self.checkpoint_unusable = checkpoint_unusable


class Plan:
    def __init__(self, order: Start, machine: ClassAd, scratch: Scratch, settings: MachineSettings) -> None:
        self._order, self._machine = order, machine
        self.match = match = order.match
        self.settings = settings
        self.scratch = scratch
        self._machine_has_gpus = bool(machine.get("TotalGPUs"))
        share = {"Cpus": match.cpus, "Memory": match.memory_mb, "Disk": match.disk_kb}
        place = {"Name": slot_name(match.machine, match.slot), "CondorScratchDir": self.scratch.path}
        self.slot = ClassAd({**place, **share, **self._assigned()}, machine)
        # A job's requests are what it was given, whatever expressions they were.
        given = {f"Request{name}": amount for name, amount in share.items() if match.slot}
        self.job = submit.substitute_match(ClassAd.from_stored(order.job | given), self.slot)
        self.owner = str(order.job.get("Owner", ""))
        self.iwd = self.text("Iwd") or "/"
        mode = self.text("ShouldTransferFiles").upper()
        shares_files = self.job.get("FileSystemDomain") == machine.get("FileSystemDomain")
        # A stored checkpoint is of a scratch folder, and so needs one.
        in_place = shares_files and not (match.checkpoint and match.checkpoint.object)
        self.transfers = bool(match.slot) and (mode == "YES" or (mode != "NO" and not in_place))
        self.is_remote = self.transfers and settings.shared_files is False
        # It could as well have run in place, and names no outputs, so all that it makes comes back.
        self.as_in_place = self.transfers and mode != "YES" and "TransferOutput" not in self.job
        self.cwd = self.scratch.path if self.transfers else self.iwd
        self.checkpoint_exit_code = self.number("SuccessCheckpointExitCode")
        self.saves_on_eviction = (
            self.transfers and self.text("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A deputy works the plan out again, with the machine's settings alone: the pool's hold passwords."""
        own = {name: getattr(self.settings, name) for name in MachineSettings.model_fields}
        return _plan_again, (self._order, self._machine.to_stored(), self.scratch, own)

    def work_ahead(self) -> None:
        """Work out what needs no file. A line's runs come together, and many in a row cost half as much."""
        _ = self.ad_texts, self.command, self.image, self._arguments, self._variables

    @cached_property
    def ad_texts(self) -> tuple[bytes, bytes]:
        return format_long(self.job).encode(), format_long(self.slot).encode()

    def _assigned(self) -> dict[str, int | str]:
        """What the slot has besides cpus, memory and disk."""
        match = self.match
        listed: dict[str, Sequence[object]] = {"GPUs": match.gpus or [], "Ports": match.ports or []}
        return {
            **(match.resources or {}),
            **{name: len(given) for name, given in listed.items()},
            **{f"Assigned{name}": ",".join(map(str, given)) for name, given in listed.items() if given},
        }

    def text(self, name: str) -> str:
        value = self.job.evaluate(name, self.slot)
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> float | None:
        value = self.job.evaluate(name, self.slot)
        return value if isinstance(value, int | float) else None

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.number(name)
        return default if value is None else bool(value)

    def in_iwd(self, path: str) -> str:
        return path if path.startswith("/") else os.path.join(self.iwd, path)

    @cached_property
    def command(self) -> str:
        return self.in_iwd(self.text("Cmd"))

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

    @property
    def first_checkpoint(self) -> str:
        """The user's file that stands in for a checkpoint until the job has one of its own."""
        return "" if self.match.checkpoint or not self.transfers else self.text("StartFromCheckpoint")

    @cached_property
    def image(self) -> str:
        """As the job names it."""
        if docker := self.text("DockerImage"):
            return f"docker://{docker.removeprefix('docker://')}"
        return self.text("ContainerImage") or self.text("SingularityImage")

    @property
    def sent_image(self) -> str:
        """Where the image is put on a machine that does not see it."""
        return f"{self.scratch.unpacked_image}/sent-{os.path.basename(self.image.rstrip('/'))}"

    @cached_property
    def container(self) -> Container | None:
        """Ask only once the inputs are in place, as the image may be among them."""
        if not self.image:
            return None
        image, scratch, match = self.image.removeprefix("file://"), self.scratch.path, self.match
        if "://" not in image:
            places = [os.path.join(self.cwd, image), self.in_iwd(image)]
            image = next(filter(os.path.exists, [self.sent_image, *places]), places[-1])
        folders = [(scratch, scratch), (self.cwd, self.cwd), (scratch, self._scratch_inside)]
        otherwise = "any" if self.flag("WantContainer") else "apptainer"
        wish = Wish(
            image=image,
            runtime="engine" if self.flag("WantDocker") else otherwise,
            may_use_engine=bool(self._machine.get("HasDocker")),
            scratch=scratch,
            spare_folder=self.scratch.unpacked_image,
            mounts=list(dict.fromkeys(folders)),
            cwd=self._cwd_inside,
            gpus=match.gpus or [],
            ports=match.ports or [],
            cpus=match.cpus,
            memory_limit_mb=match.memory_mb if self._limits_memory else None,
            network=self.text("DockerNetworkType") or ("host" if match.hosts else ""),
            pull_policy=self.text("DockerPullPolicy"),
            overrides_entrypoint=self.flag("DockerOverrideEntrypoint"),
        )
        try:
            return container_for(wish)
        except ContainerError as error:
            raise RunError(str(error), error.code) from None

    @property
    def _limits_memory(self) -> bool:
        is_stated = "RequestMemory" not in self.text("DefaultRequests")
        return self.settings.limits != "off" and (is_stated or self.settings.limit_defaults)

    @property
    def _scratch_inside(self) -> str:
        """The scratch folder as the job sees it."""
        return (self.image and self.text("ContainerTargetDir")) or self.scratch.path

    @property
    def _cwd_inside(self) -> str:
        return self._scratch_inside if self.transfers else self.cwd

    @property
    def program_inside(self) -> str:
        """The executable as a container sees it. A bare name that is not here is the image's to find."""
        name = self.text("Cmd")
        is_here = self.flag("TransferExecutable", True) or os.path.isfile(self.executable)
        return self.executable if name and is_here else name

    @property
    def is_java(self) -> bool:
        return self.number("JobUniverse") == JAVA_UNIVERSE

    @cached_property
    def executable(self) -> str:
        if self.copies_executable:
            return self.scratch / os.path.basename(self.command)
        # With no transfer of it, a relative name is looked for where the job runs.
        return os.path.join(self.cwd, self.text("Cmd"))

    def destination(self, stream: str) -> str:
        """The file named by `input`, `output` or `error`, which are "In", "Out" and "Err" in the ad."""
        return self.in_iwd(self.text(stream) or os.devnull)

    def is_transferred(self, stream: str) -> bool:
        is_streamed = self.flag(f"Stream{stream}") and not (stream == "In" and self.is_remote)
        return self._is_sent(stream) and not is_streamed

    def is_relayed(self, stream: str) -> bool:
        """Whether it is streamed, but by way of the scratch folder and access."""
        return self.is_remote and self._is_sent(stream) and not self.is_transferred(stream)

    def _is_sent(self, stream: str) -> bool:
        wanted = self.transfers and self.flag(f"Transfer{stream}", True)
        return wanted and self.destination(stream) != os.devnull

    def stream_path(self, stream: str) -> str:
        """The file that the job's process has open."""
        if not self.transfers:
            return self.destination(stream)
        is_sent_alike = self.is_relayed if self.is_relayed(stream) else self.is_transferred
        if not is_sent_alike(stream):
            return self.destination(stream)
        if stream == "In":
            return self.scratch / os.path.basename(self.destination(stream))
        joined = self.destination("Out") == self.destination("Err") and is_sent_alike("Out")
        return self.scratch / SCRATCH_STREAMS["Out" if joined else stream]

    def made(self) -> dict[str, os.stat_result]:
        """What the job made or changed in its scratch folder, but for its streams."""
        executable = os.path.basename(self.executable) if self.copies_executable else ""
        ours = (*SCRATCH_STREAMS.values(), executable)
        return {name: status for name, status in self.scratch.made().items() if name not in ours}

    def made_names(self) -> list[str]:
        """The same, by the names at the top of the folder."""
        return sorted({name.partition("/")[0] for name in self.made()})

    def streams(self) -> dict[str, Stream]:
        """Those that are sent, by the file in the scratch folder that stands in for each."""
        checkpoint, found = self.match.checkpoint, dict[str, Stream]()
        kept = (checkpoint.stdout_bytes, checkpoint.stderr_bytes) if checkpoint else (0, 0)
        for name, kind, keep_bytes in zip(("Out", "Err"), _STREAM_KINDS, kept, strict=True):
            if (is_live := self.is_relayed(name)) or self.is_transferred(name):
                stream = Stream(kind, self.destination(name), keep_bytes, 0o666 & ~self.umask, is_live)
                found.setdefault(self.stream_path(name), stream)
        return found

    @property
    def umask(self) -> int:
        umask = self.number("JobUmask")
        return 0o022 if umask is None else int(umask) & 0o777

    @property
    def folders_written(self) -> set[str]:
        """Where the job is known to write on this machine."""
        streams = {self.stream_path("Out"), self.stream_path("Err")} - {os.devnull}
        return {self.cwd, *map(os.path.dirname, streams)}

    def soft_signal(self, cause: str) -> int:
        specific = {"removed": "RemoveKillSig", "held": "HoldKillSig"}.get(cause, "KillSig")
        for value in (self.job.evaluate(specific), self.job.evaluate("KillSig")):
            if isinstance(value, int | str):
                try:
                    return submit.signal_number(value)
                except ValueError:
                    continue
        return signal.SIGTERM

    def spawn_order(self, inherited: dict[str, str], first_start: bool) -> dict[str, Any]:
        """What the keeper needs. A resumed run keeps the output that its checkpoint had."""
        checkpoint = self.match.checkpoint
        kept = (checkpoint.stdout_bytes, checkpoint.stderr_bytes) if checkpoint else (0, 0)
        if self.first_checkpoint:
            kept = (self._size_in_scratch("Out"), self._size_in_scratch("Err"))
        argv, variables = self._argv(), self._environment(inherited)
        if self.container:
            argv, variables = self.container.command(self.program_inside, argv[1:], variables)
        return {
            "argv": argv,
            "env": variables,
            "cwd": self.cwd,
            "umask": self.umask,
            "stdin": self.stream_path("In"),
            "stdout": self.stream_path("Out"),
            "stderr": self.stream_path("Err"),
            "stdout_keep": kept[0] if first_start else None,
            "stderr_keep": kept[1] if first_start else None,
        }

    def _size_in_scratch(self, stream: str) -> int:
        path = self.stream_path(stream)
        return os.path.getsize(path) if self.is_transferred(stream) and os.path.exists(path) else 0

    @cached_property
    def _arguments(self) -> list[str]:
        return submit.argv(self.job)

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
            **inherited,
        }
        # The submitter's home, or the account's, may not exist on this machine.
        if not self.image and not os.access(found["HOME"], os.W_OK):
            found["HOME"] = self.scratch / HOME
            os.makedirs(found["HOME"], 0o700, exist_ok=True)
        return found | self._variables

    @cached_property
    def _variables(self) -> dict[str, str]:
        scratch = self._scratch_inside
        return {
            **dict.fromkeys(
                ("TMPDIR", "TMP", "TEMP"), f"{scratch}/{TEMPORARY}" if self.as_in_place else scratch
            ),
            **submit.environment(self.job),
            "BATCH_SYSTEM": "HTCondor",
            "_CONDOR_SCRATCH_DIR": scratch,
            "_CONDOR_JOB_IWD": self._cwd_inside,
            "_CONDOR_JOB_AD": f"{scratch}/{JOB_AD}",
            "_CONDOR_MACHINE_AD": f"{scratch}/{MACHINE_AD}",
            "_CONDOR_SLOT": f"slot1_{self.match.slot}",
            "ROOST_MARK_FD": str(MARK_FD),
            **self._share_variables(),
        }

    def _share_variables(self) -> dict[str, str]:
        """They win over the job's own, so that `getenv` cannot hand it another run's GPU or port."""
        match = self.match
        found = {f"ROOST_RESOURCE_{name.upper()}": str(n) for name, n in (match.resources or {}).items()}
        if match.gpus or self._machine_has_gpus:
            found |= dict.fromkeys(
                ("CUDA_VISIBLE_DEVICES", "_CONDOR_AssignedGPUs"), ",".join(match.gpus or [])
            )
        if match.ports:
            found["ROOST_JOB_PORTS"] = ",".join(map(str, match.ports))
            found |= {f"PORT{index}": str(port) for index, port in enumerate(match.ports)}
        if match.hosts:
            found |= dict.fromkeys(("_CONDOR_PROCNO", "ROOST_JOB_RANK"), str(match.proc))
            found["_CONDOR_NPROCS"] = str(len(match.hosts))
            found["ROOST_HOSTS"] = ",".join(match.hosts)
            found["ROOST_HOSTFILE"] = f"{self._scratch_inside}/{HOSTFILE}"
            found["ROOST_PARALLEL_RUN"] = f"{match.cluster}.{match.run}"
        return found


def _plan_again(order: Start, machine: dict[str, Any], scratch: Scratch, settings: dict[str, Any]) -> Plan:
    return Plan(order, ClassAd.from_stored(machine), scratch, MachineSettings.model_construct(**settings))
