"""How one run is to be carried out, worked out from the job's ad and its match."""

import contextlib
import posixpath
import signal
from functools import cached_property
from typing import Literal

from roost.events.models import Checkpoint
from roost.formats.classad import ClassAd, format_long
from roost.formats.submit import launch
from roost.formats.submit.paths import SCHEMES_ATTRIBUTE, SEES_SPOOLS_ATTRIBUTE, SPOOL_ID_ATTRIBUTE
from roost.formats.submit.values import signal_number
from roost.protocol.chirp import wire
from roost.protocol.orders import Start
from roost.protocol.sessions import ATTACHED_ATTRIBUTE
from roost.protocol.transfers import Stream
from roost.services.model.settings.machine import MachineSettings
from roost.services.model.slots import job_attributes, slot_attributes

JOB_AD, MACHINE_AD = ".job.ad", ".machine.ad"
# A job's home and temporary folder, where it needs them. What it puts there is not sent back.
HOME, TEMPORARY = ".roost-home", ".roost-tmp"
# The keeper gives each job a pipe with this number, on which it can mark the start of its work.
MARK_FD = 3
SCRATCH_STREAMS = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
_STREAM_NAMES = ("In", "Out", "Err")
_STREAM_KINDS: tuple[Literal["output", "error"], ...] = ("output", "error")
# Added to the path of the scratch folders, it gives that of the folder with the relay's socket.
RELAY_SUFFIX = ".relay"
# Where a container sees a scratch folder whose path is too long for sockets.
SHORT_INSIDE = "/roost-scratch"
# In that folder. It has `condor_chirp`.
CHIRP_PROGRAMS = "bin"
HOSTFILE = ".hostfile"
_PARTS_OF_CHIRP = ("WantRemoteUpdates", "WantDelayedUpdates")
JAVA_UNIVERSE = 10
NO_FILE = "/dev/null"


class RunError(Exception):
    """The run cannot go on until its owner mends something; the job is held with this code and reason."""

    def __init__(
        self, reason: str, code: int, subcode: int | None = 0, checkpoint_unusable: bool = False
    ) -> None:
        super().__init__(reason)
        self.code = code
        self.subcode = subcode or 0
        self.checkpoint_unusable = checkpoint_unusable


class UploadError(RunError):
    """With a checkpoint of all that the program made, the job's next run only uploads."""

    checkpoint: Checkpoint | None = None


class IncompleteCheckpointError(Exception):
    """The job did not write the files that it says make up a checkpoint."""


class _MachineText:
    """Most of a slot's ad is its machine's, and is the same from one run to the next."""

    _last: tuple[ClassAd | None, list[str], bytes] = None, [], b""

    def under(self, own: dict[str, float | str], machine: ClassAd) -> bytes:
        known, names, text = self._last
        if known is not machine or names != list(own):
            hidden = set(map(str.lower, own))
            rest = ClassAd({name: value for name, value in machine.pairs() if name.lower() not in hidden})
            text = format_long(rest).encode()
            self._last = machine, list(own), text
        return text + format_long(ClassAd(own)).encode()


_MACHINE_TEXT = _MachineText()


class Plan:
    """It looks at no file. `LocalPlan` adds what does."""

    def __init__(
        self,
        order: Start,
        machine: ClassAd,
        scratch_path: str,
        settings: MachineSettings,
        short_path: str | None = None,
    ) -> None:
        """With a `short_path` to the scratch folder, that is the one which the job is told."""
        self._order, self._machine = order, machine
        self.match = match = order.match
        self.settings = settings
        self.scratch_path, self._short_path = scratch_path, short_path
        self._own_of_slot = {**slot_attributes(match), "CondorScratchDir": self.scratch_path}
        self.slot = ClassAd(self._own_of_slot, machine)
        self.job = launch.substitute_match(ClassAd.from_stored(order.job | job_attributes(match)), self.slot)
        self.owner = str(order.job.get("Owner", ""))
        self.iwd = self.text("Iwd") or "/"
        mode = self.text("ShouldTransferFiles").upper()
        shares_files = self.job.get("FileSystemDomain") == machine.get("FileSystemDomain")
        misses_spool = SPOOL_ID_ATTRIBUTE in order.job and machine.get(SEES_SPOOLS_ATTRIBUTE) is False
        shares_files &= not (misses_spool or SCHEMES_ATTRIBUTE in order.job)
        self.saves_process = bool(match.checkpoint and match.checkpoint.process) or (
            self.job.get("WantProcessCheckpoints") is True and self._can_be_frozen()
        )
        # A stored checkpoint is of a scratch folder, and so needs one.
        in_place = shares_files and not (self.saves_process or (match.checkpoint and match.checkpoint.object))
        self.transfers = bool(match.slot) and (mode == "YES" or (mode != "NO" and not in_place))
        self.is_remote = self.transfers and (settings.shared_files is False or misses_spool)
        # It could as well have run in place, and names no outputs, so all that it makes comes back.
        self.as_in_place = self.transfers and mode != "YES" and "TransferOutput" not in self.job
        self.cwd = self.scratch_path if self.transfers else self.iwd
        self.checkpoint_exit_code = None if self.saves_process else self.number("SuccessCheckpointExitCode")
        self.saves_on_eviction = (
            self.transfers
            and not self.saves_process
            and self.text("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"
        )
        self.saves_state = (
            self.saves_on_eviction or self.checkpoint_exit_code is not None or self.saves_process
        )

    def _can_be_frozen(self) -> bool:
        """Submit refuses most of the rest, but an ad can be edited."""
        is_alone = bool(self.match.slot) and not (self.match.hosts or self.image)
        return is_alone and ATTACHED_ATTRIBUTE not in self.job

    def work_ahead(self) -> None:
        """Work out what needs no file. A queue's runs come together, and many in a row cost half as much."""
        _ = self.ad_texts, self.command, self.image, self._arguments, self._variables
        if self.transfers:
            _ = self._streams, self._stream_paths

    @cached_property
    def ad_texts(self) -> tuple[bytes, bytes]:
        return format_long(self.job).encode(), _MACHINE_TEXT.under(self._own_of_slot, self._machine)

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
        return path if path.startswith("/") else posixpath.join(self.iwd, path)

    @cached_property
    def command(self) -> str:
        return self.in_iwd(self.text("Cmd"))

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
    def _scratch_inside(self) -> str:
        """The scratch folder as the job sees it."""
        if not self.image:
            return self._short_path or self.scratch_path
        return self.text("ContainerTargetDir") or (SHORT_INSIDE if self._short_path else self.scratch_path)

    @property
    def _cwd_inside(self) -> str:
        return self._scratch_inside if self.transfers else self.cwd

    @cached_property
    def uses_engine(self) -> bool:
        """Whether it runs under Podman or Docker. Its main process is then the engine's client."""
        if not self.image.startswith("docker://"):
            return False
        return self.flag("WantDocker") or (
            self.flag("WantContainer") and bool(self._machine.get("HasDocker"))
        )

    @property
    def wants_chirp(self) -> bool:
        """All of it, as a parallel job does unasked."""
        return self.flag("WantIOProxy") if "WantIOProxy" in self.job else bool(self.match.hosts)

    @cached_property
    def has_chirp_config(self) -> bool:
        return self.wants_chirp or any(name in self.job and self.flag(name) for name in _PARTS_OF_CHIRP)

    @property
    def waits_for_callers(self) -> bool:
        return "RoostAppInstance" in self.job or self.flag("InteractiveJob")

    @property
    def success_exit_code(self) -> float:
        return (self.number("JobSuccessExitCode") or 0) if "JobSuccessExitCode" in self.job else 0

    @property
    def has_streams(self) -> bool:
        return self.destination("Out") != NO_FILE or self.destination("Err") != NO_FILE

    @property
    def is_java(self) -> bool:
        return self.number("JobUniverse") == JAVA_UNIVERSE

    def destination(self, stream: str) -> str:
        """The file named by `input`, `output` or `error`, which are "In", "Out" and "Err" in the ad."""
        return self._destinations[stream]

    @cached_property
    def _destinations(self) -> dict[str, str]:
        return {stream: self.in_iwd(self.text(stream) or NO_FILE) for stream in _STREAM_NAMES}

    def is_transferred(self, stream: str) -> bool:
        is_streamed = self.flag(f"Stream{stream}") and not (stream == "In" and self.is_remote)
        return self._is_sent(stream) and not is_streamed

    def is_relayed(self, stream: str) -> bool:
        """Whether it is streamed, but by way of the scratch folder and access."""
        return self.is_remote and self._is_sent(stream) and not self.is_transferred(stream)

    def _is_sent(self, stream: str) -> bool:
        wanted = self.transfers and self.flag(f"Transfer{stream}", True)
        return wanted and self.destination(stream) != NO_FILE

    def stream_path(self, stream: str) -> str:
        """The file that the job's process has open."""
        return self._stream_paths[stream] if self.transfers else self.destination(stream)

    @cached_property
    def _stream_paths(self) -> dict[str, str]:
        return {stream: self._path_with_transfer(stream) for stream in _STREAM_NAMES}

    def _path_with_transfer(self, stream: str) -> str:
        is_sent_alike = self.is_relayed if self.is_relayed(stream) else self.is_transferred
        if not is_sent_alike(stream):
            return self.destination(stream)
        if stream == "In":
            return posixpath.join(self.scratch_path, posixpath.basename(self.destination(stream)))
        joined = self.destination("Out") == self.destination("Err") and is_sent_alike("Out")
        return posixpath.join(self.scratch_path, SCRATCH_STREAMS["Out" if joined else stream])

    def streams(self) -> dict[str, Stream]:
        """Those that are sent, by the file in the scratch folder that stands in for each."""
        return self._streams

    @cached_property
    def _streams(self) -> dict[str, Stream]:
        found: dict[str, Stream] = {}
        for name, kind, keep_bytes in zip(
            ("Out", "Err"), _STREAM_KINDS, self._checkpointed_bytes, strict=True
        ):
            if (is_live := self.is_relayed(name)) or self.is_transferred(name):
                stream = Stream(kind, self.destination(name), keep_bytes, 0o666 & ~self.umask, is_live)
                found.setdefault(self.stream_path(name), stream)
        return found

    @property
    def _checkpointed_bytes(self) -> tuple[int, int]:
        checkpoint = self.match.checkpoint
        return (checkpoint.stdout_bytes, checkpoint.stderr_bytes) if checkpoint else (0, 0)

    @property
    def umask(self) -> int:
        umask = self.number("JobUmask")
        return 0o022 if umask is None else int(umask) & 0o777

    @property
    def process_limits(self) -> dict[str, int]:
        """Those that the job asks for, in bytes."""
        if "StackSize" not in self.job and "CoreSize" not in self.job:
            return {}
        asked = {"stack": self.number("StackSize") or None, "core": self.number("CoreSize")}
        return {name: int(size) for name, size in asked.items() if size is not None and abs(size) < 2**63}

    @property
    def folders_written(self) -> set[str]:
        """Where the job is known to write on this machine."""
        streams = {self.stream_path("Out"), self.stream_path("Err")} - {NO_FILE}
        return {self.cwd, *map(posixpath.dirname, streams)}

    def soft_signal(self, cause: str) -> int:
        specific = {"removed": "RemoveKillSig", "held": "HoldKillSig"}.get(cause, "KillSig")
        return next(
            (each for each in map(self._signal, (specific, "KillSig")) if each is not None), signal.SIGTERM
        )

    @cached_property
    def checkpoint_signal(self) -> int | None:
        """None for a job that could not answer it with a checkpoint exit."""
        return None if self.checkpoint_exit_code is None else self._signal("CheckpointSig")

    def _signal(self, name: str) -> int | None:
        with contextlib.suppress(ValueError):
            if isinstance(value := self.job.evaluate(name), int | str):
                return signal_number(value)
        return None

    @cached_property
    def _arguments(self) -> list[str]:
        return launch.argv(self.job)

    @cached_property
    def _variables(self) -> dict[str, str]:
        scratch = self._scratch_inside
        return {
            **dict.fromkeys(
                ("TMPDIR", "TMP", "TEMP"), f"{scratch}/{TEMPORARY}" if self.as_in_place else scratch
            ),
            **launch.environment(self.job),
            # A shell then calls its folder by the same name.
            **({"PWD": scratch} if self._short_path and self.transfers else {}),
            "BATCH_SYSTEM": "HTCondor",
            "_CONDOR_SCRATCH_DIR": scratch,
            "_CONDOR_JOB_IWD": self._cwd_inside,
            "_CONDOR_JOB_AD": f"{scratch}/{JOB_AD}",
            "_CONDOR_MACHINE_AD": f"{scratch}/{MACHINE_AD}",
            "_CONDOR_SLOT": f"slot1_{self.match.slot}",
            **({wire.CONFIG_VARIABLE: f"{scratch}/{wire.CONFIG_NAME}"} if self.has_chirp_config else {}),
            "ROOST_MARK_FD": str(MARK_FD),
            **self._share_variables(),
        }

    def _share_variables(self) -> dict[str, str]:
        """They win over the job's own, so that `getenv` cannot hand it another run's GPU or port."""
        match = self.match
        found = {f"ROOST_RESOURCE_{name.upper()}": str(n) for name, n in (match.resources or {}).items()}
        # Also where none is offered, since the machine may have GPUs that are not the worker's.
        gpus = ",".join(match.gpus or ())
        found |= {"CUDA_VISIBLE_DEVICES": gpus, "NVIDIA_VISIBLE_DEVICES": gpus or "void"}
        if gpus or self._machine.get("TotalGPUs"):
            found["_CONDOR_AssignedGPUs"] = gpus
        if match.gpus:
            found["ROOST_GPU_SHARE"] = str(match.gpu_share or 1)
            # So that an index means the same GPU to CUDA as to NVML and the container engines.
            found["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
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
