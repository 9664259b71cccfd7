"""The `[clouds.NAME]` tables: where VMs may be started, of what types, and how many."""

import importlib.util
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from roost.events.errors import RoostError
from roost.formats.units import Duration, DurationOrZero, Megabytes, matching
from roost.services.model.settings.machine import AttributeName, Attributes, MachineSettings, Text
from roost.services.model.settings.table import Table

MAX_VMS = 10_000
MAX_TYPES = 100
MAX_SETUP_BYTES = 8000

CloudName = Annotated[
    str, matching(r"[A-Za-z][A-Za-z0-9_-]{0,23}", "is not a name like `aws-west`, of 24 characters at most")
]
TypeName = Annotated[str, matching(r"[ -~]{1,100}", "is not a name like `m7i.large`")]
MetadataUrl = Annotated[str, matching(r"http://[]\w.:[-]+/?", "is not a URL like `http://[fd00:ec2::254]`")]
Price = Annotated[float, Field(ge=0, lt=1e9)]

_PACKAGES = {"ec2": "boto3", "openstack": "openstack"}
_PROVIDERS = ("ec2", "openstack")
# The keys that only some drivers read.
_DRIVERS_OF = {
    **dict.fromkeys(("region", "zone", "profile", "network", "security_groups"), _PROVIDERS),
    **dict.fromkeys(("key_name", "options"), _PROVIDERS),
    **dict.fromkeys(("endpoint", "access_key_id", "secret_access_key", "spot", "max_price"), ("ec2",)),
    "metadata_url": ("ec2",),
    "image": (*_PROVIDERS, "command"),
    **dict.fromkeys(("setup", "shutdown"), (*_PROVIDERS, "command", "slurm")),
    **dict.fromkeys(("time_limit", "assumed_run_time", "sbatch", "user"), ("slurm",)),
    "auth": ("openstack",),
    "command": ("command",),
}
_NEEDED = {"ec2": ("region",), "command": ("command",)}
_SET_BY_TYPE = ("cpus", "memory", "disk", "gpus", "attributes", "machine")


class TypeSettings(Table):
    type: TypeName | None = Field(
        default=None, description="The provider's instance type or flavor. Default: the table's name."
    )
    cpus: int | None = Field(default=None, ge=1, le=1_000_000, description="A VM's cpus. Required.")
    memory: Megabytes | None = Field(
        default=None, description="The memory that a VM offers to jobs; leave some for its system. Required."
    )
    disk: Megabytes | None = Field(
        default=None,
        description="A VM's scratch space. Its root volume grows by this. Default: what is free.",
    )
    gpus: Annotated[int, Field(ge=0, le=1024)] | list[Attributes] | None = Field(
        default=None, description="A number of GPUs, or a table of properties for each."
    )
    attributes: dict[AttributeName, bool | int | float | str] = Field(
        default={}, description="What jobs may require of it, such as `Arch` or `HasDocker`."
    )
    image: TypeName | None = Field(default=None, description="An AMI's id, or a Glance image's name or id.")
    price: Price | None = Field(default=None, description="What an hour costs. Default: nothing.")
    spot: bool | None = Field(default=None, description="Whether to ask EC2 for spot instances.")
    max_price: Annotated[Price, Field(gt=0.001)] | None = Field(
        default=None, description="The highest spot price to pay."
    )


class CloudSettings(TypeSettings):
    driver: Literal["local", "command", "slurm", "ec2", "openstack"] = Field(
        description="`local`, `command`, `slurm`, `ec2` or `openstack`. Required."
    )
    max_vms: int = Field(ge=0, le=MAX_VMS, description="The most VMs at a time. Required.")
    max_cpus: int | None = Field(default=None, ge=0, lt=2**40, description="A quota on all its VMs' cpus.")
    max_memory: Megabytes | None = Field(default=None, description="A quota on all its VMs' memory.")
    priority: int = Field(default=0, gt=-(2**31), lt=2**31, description="Clouds with a lower one come first.")
    aliases: list[CloudName] = Field(default=[], description="Further names by which jobs can target it.")
    types: dict[TypeName, TypeSettings] = Field(
        default={},
        max_length=MAX_TYPES,
        description="A table for each type, with any of the keys from `type` to `max_price`.",
    )
    worker: dict[str, JsonValue] = Field(
        default={}, repr=False, description="A table of further settings for each VM's worker."
    )
    boot_after: DurationOrZero = Field(default=0, description="How long a job waits before a VM is started.")
    boot_timeout: Duration = Field(
        default=900, description="How long a VM has to boot and join. A day for `slurm`."
    )
    idle_timeout: DurationOrZero = Field(default=300, description="A VM that is idle for this long retires.")
    back_off: Duration = Field(default=60, description="The pause after a failure. It doubles with each.")
    poll: Duration | None = Field(
        default=None, description="How often it is asked about its VMs. Default: 20 s; 1 s for `local`."
    )
    keep_on_down: bool = Field(default=False, description="Whether its VMs outlive `roost down`.")
    setup: Text = Field(default="", repr=False, description="Shell lines that a VM runs before its worker.")
    shutdown: Text | None = Field(
        default=None,
        description="A shell line to run when its worker ends. Default: `poweroff` on EC2 and OpenStack.",
    )
    command: list[Text] = Field(default=[], description="The program that starts, lists and stops VMs.")
    time_limit: Duration | None = Field(
        default=None, description="The time limit of each Slurm job. Default: a day."
    )
    assumed_run_time: Duration | None = Field(
        default=None,
        description="How long [a job with no limit](slurm.md#the-end-of-an-allocation) is assumed to run.",
    )
    sbatch: list[Text] = Field(default=[], description="Further options of `sbatch`.")
    user: Text | None = Field(
        default=None, description="The account that submits to Slurm. Required if the pool runs as root."
    )
    region: Text | None = Field(default=None, description="Required for EC2.")
    zone: Text | None = Field(
        default=None, description="The availability zone. Default: the provider's choice."
    )
    network: Text | None = Field(default=None, description="The id of an EC2 subnet or an OpenStack network.")
    security_groups: list[Text] = Field(default=[], description="Ids on EC2, names on OpenStack.")
    key_name: Text | None = Field(default=None, description="The key pair with which you can log in.")
    options: dict[str, JsonValue] = Field(
        default={}, repr=False, description="Further arguments of `run_instances` or `create_server`."
    )
    profile: Text | None = Field(default=None, description="An AWS profile, or an entry of `clouds.yaml`.")
    endpoint: Text | None = Field(default=None, description="EC2's URL. Default: that of the region.")
    metadata_url: MetadataUrl | None = Field(
        default=None, description="Where a spot instance asks for its notice. Default: EC2's IPv4 address."
    )
    access_key_id: Text | None = Field(
        default=None, repr=False, description="Default: boto3's usual sources."
    )
    secret_access_key: Text | None = Field(
        default=None, repr=False, description="The secret of that access key."
    )
    auth: dict[str, Text] = Field(default={}, repr=False, description="A table as `auth` in `clouds.yaml`.")

    @property
    def place(self) -> tuple[object, ...]:
        """Where its VMs are. Under other values, the driver may not find them."""
        account = {key: value for key, value in self.auth.items() if value not in self.secrets}
        account |= {"key": self.access_key_id or "", "user": self.user or ""}
        return self.driver, self.region, self.endpoint, self.profile, self.command[:1], account

    @property
    def poll_s(self) -> float:
        return self.poll or (1.0 if self.driver == "local" else 20.0)

    @property
    def secrets(self) -> list[str]:
        secret = [value for key, value in self.auth.items() if re.search("password|secret|token", key)]
        return list(filter(None, (self.access_key_id, self.secret_access_key, *secret)))

    def vm_types(self) -> dict[str, TypeSettings]:
        """What a type's table leaves out is as in the cloud's. With no such tables, that is the one type."""
        shared = TypeSettings(**{key: getattr(self, key) for key in TypeSettings.model_fields})
        return {
            name: shared.model_copy(
                update={key: value for key, value in own if value is not None}
                | {"type": own.type or name, "attributes": self.attributes | own.attributes}
            )
            for name, own in (self.types or {self.type or "default": TypeSettings()}).items()
        }

    @model_validator(mode="before")
    @classmethod
    def _allow_for_slurms_queue(cls, table: Any) -> Any:
        is_slurm = isinstance(table, dict) and table.get("driver") == "slurm"
        return {"boot_timeout": "1d"} | table if is_slurm else table

    @field_validator("driver")
    @classmethod
    def _check_installed(cls, driver: str) -> str:
        if driver in _PACKAGES and not importlib.util.find_spec(_PACKAGES[driver]):
            raise ValueError(f"this driver is an extra: install roost[{driver}]")
        return driver

    @field_validator("command")
    @classmethod
    def _anchor(cls, command: list[str]) -> list[str]:
        """The service runs in another folder than `roost up` did."""
        is_path = bool(command) and "/" in command[0]
        return [os.path.abspath(os.path.expanduser(command[0])), *command[1:]] if is_path else command

    @field_validator("setup")
    @classmethod
    def _check_length(cls, setup: str) -> str:
        if len(setup.encode()) > MAX_SETUP_BYTES:
            raise ValueError(f"it has more than {MAX_SETUP_BYTES} bytes; have it fetch a longer script")
        return setup.replace("\r\n", "\n")

    @field_validator("worker")
    @classmethod
    def _check_worker(cls, worker: dict[str, Any]) -> dict[str, Any]:
        if taken := worker.keys() & set(_SET_BY_TYPE):
            raise ValueError(f"`{min(taken)}` is set by the cloud or its type, and not here")
        try:
            MachineSettings(**worker)
        except ValidationError as error:
            fault = error.errors()[0]
            wrong = "a worker has no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
            raise ValueError(f"`{fault['loc'][0]}`: {wrong.removeprefix('Value error, ')}") from None
        return worker

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        tables = {"": self} | {f"types.{name}.": table for name, table in self.types.items()}
        for prefix, table in tables.items():
            for key, value in table:
                if self.driver not in _DRIVERS_OF.get(key, (self.driver,)) and value:
                    raise ValueError(f"the {self.driver} driver does not read `{prefix}{key}`")
        is_provider = self.driver in _PROVIDERS
        missing = [key for key in _NEEDED.get(self.driver, ()) if not getattr(self, key)]
        if is_provider and not self.types and not self.type:
            missing.append("type")
        if self.driver == "openstack" and not self.auth and not self.profile:
            missing.append("auth` or `profile")
        if self.access_key_id and not self.secret_access_key:
            missing.append("secret_access_key")
        if self.secret_access_key and not self.access_key_id:
            missing.append("access_key_id")
        for name, kind in self.vm_types().items():
            prefix = f"types.{name}." if self.types else ""
            needed = ("cpus", "memory", "image") if is_provider else ("cpus", "memory")
            missing += [prefix + key for key in needed if getattr(kind, key) is None]
            if kind.gpus:
                self._check_gpus(prefix, kind.gpus)
        if missing:
            raise ValueError(f"`{missing[0]}` is missing")
        if self.types and self.type:
            raise ValueError("`type` belongs in each table of `types`")
        if self.keep_on_down and self.driver == "local":
            raise ValueError("the local driver does not read `keep_on_down`")
        return self

    @staticmethod
    def _check_gpus(prefix: str, gpus: object) -> None:
        try:
            MachineSettings.model_validate({"gpus": gpus})
        except ValidationError as error:
            raise ValueError(
                f"`{prefix}gpus`: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
            ) from None


def require_reachable(clouds: dict[str, CloudSettings], heads: int) -> None:
    """A personal pool has no heads."""
    for name, cloud in clouds.items():
        if cloud.driver != "local" and not heads:
            wrong = "its VMs could not reach a personal pool. Start the pool with `roost up --shared HOST`"
        elif cloud.driver == "local" and heads > 1:
            wrong = "`local` needs a pool of one head, since another could not end its VMs"
        else:
            continue
        raise RoostError(f"bad setting `clouds.{name}.driver`: {wrong}")
