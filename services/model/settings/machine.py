"""A worker's settings: what its machine offers, and on what terms."""

import os
import socket
from typing import Annotated, Literal

import psutil
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from roost.formats.units import Duration, Expression, Megabytes, matching
from roost.services.model.settings.table import AbsolutePath, Table

MAX_GPUS = 1024
_BUILT_IN_RESOURCES = ("cpus", "memory", "disk", "gpus", "ports", "memory_mb", "disk_kb", "milligpus")


MachineName = Annotated[
    str, matching(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*", "is not a name like `b` or `node-1.example.org`")
]
AttributeName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a name like `Cameras`")]
VariableName = Annotated[str, matching(r"[^=\0]+", "is not a variable's name")]
Text = Annotated[str, matching(r"[^\0]*", "holds a NUL")]
Attributes = dict[str, bool | int | float | str]
Port = Annotated[int, Field(gt=0, lt=65536)]
Uid = Annotated[int, Field(gt=0, lt=2**31)]


class HookSettings(Table):
    before_run: list[Text] = Field(default=[], description="A command to run before each run starts.")
    after_run: list[Text] = Field(default=[], description="A command to run when a run's processes are gone.")
    before_eviction: list[Text] = Field(
        default=[], description="A command to run before a run's soft signal."
    )
    timeout: Duration = Field(default=60, description="How long a hook may take.")


class MachineSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    cpus: int = Field(
        default_factory=lambda: len(os.sched_getaffinity(0)),
        ge=0,
        le=1_000_000,
        description="Cpus that the worker offers. Default: all that it may use.",
    )
    memory: Megabytes = Field(
        default_factory=lambda: psutil.virtual_memory().total // 2**20,
        description="Memory that the worker offers. Default: all of it.",
    )
    disk: Megabytes | None = Field(
        None,
        description="Scratch space to offer. Default: what is free at the start, or once that doubles.",
    )
    scratch: AbsolutePath | None = Field(
        None,
        description="Where runs work. Default: the pool's folder; `/var/lib/roost-scratch` if shared.",
    )
    gpus: list[Attributes] | None = Field(
        None, description="A number of GPUs, or a table of properties for each. Default: what NVML finds."
    )
    ports: tuple[Port, Port] | None = Field(
        None, description="The first and last port to give to jobs. Default: 1,000 from 20000 on."
    )
    resources: dict[AttributeName, Annotated[int, Field(ge=0, lt=2**31)]] = Field(
        {}, description="A table of how much of each custom resource the machine has."
    )
    machine: MachineName = Field(
        default_factory=socket.gethostname, description="The machine's name. Default: the host's."
    )
    shared_files: bool | None = Field(
        None,
        description="Whether the machine sees the users' folders. Default: only on a head.",
    )
    trust_users: bool = Field(
        False, description="In a shared pool: run everyone's work as the account that runs Roost."
    )
    spare_uids: tuple[Uid, Uid] = Field(
        (2_010_000_000, 2_109_999_999),
        description="In a shared pool: the first and last of some ids that no account or group has.",
    )
    input_cache: Megabytes = Field(
        default=10240,
        description="Room for inputs that are kept for later jobs, on a machine without `shared_files`.",
    )
    keep_files: Duration = Field(
        default=7 * 86400, description="How long a machine keeps files that a job made and did not send back."
    )
    transfer_plugins: list[AbsolutePath] = Field(
        [], description="HTCondor's file transfer plug-ins, for more kinds of [URL](urls.md)."
    )
    attributes: Attributes = Field({}, description="A table of further attributes for the machine's ad.")
    attribute_script: list[Text] = Field(
        [], description="A command that prints machine attributes, as `Name = value`."
    )
    attribute_script_every: Duration = Field(
        60, description="How often that command runs, and how long it may take."
    )
    environment: dict[VariableName, Text] = Field({}, description="A table of variables for every job.")
    limits: Literal["auto", "sampling", "off"] = Field(
        "auto", description="How limits are enforced: `auto` (by cgroups if it can), `sampling` or `off`."
    )
    container_runtimes: list[Literal["apptainer", "podman", "docker"]] = Field(
        ["apptainer", "podman", "docker"],
        description="The runtimes to try. Of Podman and Docker, the first that works is used.",
    )
    limit_defaults: bool = Field(
        False, description="Whether memory and disk are also limited for a job that did not request them."
    )
    start: Expression = Field(
        "true", description="The machine's requirements of a job, as a ClassAd expression."
    )
    suspend: Expression | None = Field(None, description="An expression that says when to suspend a run.")
    continue_: Expression | None = Field(
        None,
        alias="continue",
        description="When to let a suspended run go on. Default: once `suspend` is not true.",
    )
    preempt: Expression | None = Field(None, description="An expression that says when to evict a run.")
    rank: Expression | None = Field(
        None, description="Which jobs the machine prefers. A higher rank evicts a lower."
    )
    console_devices: list[Text] = Field(
        ["/dev/console", "/dev/tty[0-9]*"], description="Input on these resets ConsoleIdle and KeyboardIdle."
    )
    terminal_devices: list[Text] = Field(
        ["/dev/pts/[0-9]*"], description="Input on these resets KeyboardIdle."
    )
    ignored_users: list[str] = Field([], description="Devices that belong to these users do not count.")
    kill_grace: Duration = Field(10, description="The time from a job's soft signal until it is killed.")
    checkpoint_grace: Duration = Field(
        10 * 60, description="That time for a job that checkpoints, unless it is being removed."
    )
    shutdown_grace: Duration = Field(30, description="The most that `roost down` lets any job take to stop.")
    leave_after: Duration | None = Field(
        None, description="End the worker once the scheduler has been silent for the lease and this long."
    )
    hooks: HookSettings = HookSettings()

    @field_validator("gpus", mode="before")
    @classmethod
    def _count_gpus(cls, value: object) -> object:
        if isinstance(value, int):
            if not 0 <= value <= MAX_GPUS:
                raise ValueError(f"a machine has from 0 to {MAX_GPUS} GPUs")
            return [{}] * value
        return value

    @field_validator("gpus")
    @classmethod
    def _name_gpus(cls, gpus: list[Attributes] | None) -> list[Attributes] | None:
        if gpus is None:
            return None
        named = [{**gpu, "Id": str(gpu.get("Id", index))} for index, gpu in enumerate(gpus)]
        if len({gpu["Id"] for gpu in named}) < len(named):
            raise ValueError("two GPUs have the same Id")
        return named

    @field_validator("ports", "spare_uids")
    @classmethod
    def _check_range(cls, ends: tuple[int, int] | None, info: ValidationInfo) -> tuple[int, int] | None:
        if ends and ends[0] > ends[1]:
            raise ValueError(f"the first {'port' if info.field_name == 'ports' else 'uid'} is above the last")
        return ends

    @field_validator("resources")
    @classmethod
    def _check_resources(cls, resources: dict[str, int]) -> dict[str, int]:
        for name in resources:
            if name.lower() in _BUILT_IN_RESOURCES:
                raise ValueError(f"{name} is not a custom resource; it has a setting of its own")
        return resources
