"""A pool's settings: flags win over `ROOST_*` variables, which win over one TOML file."""

import difflib
import functools
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from roost.events.errors import RoostError
from roost.formats.errors import FormatError
from roost.formats.text import read_text
from roost.formats.units import Duration, Megabytes
from roost.services.model.settings.clouds import CloudName, CloudSettings, TypeSettings
from roost.services.model.settings.links import FlockName, FlockSettings, SlurmSettings
from roost.services.model.settings.machine import MachineName, MachineSettings
from roost.services.model.settings.operations import AlertSettings, LogSettings, MetricsSettings
from roost.services.model.settings.retention import Retention, retention_seconds
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.settings.spool import SpoolSettings
from roost.services.model.settings.table import AbsolutePath, Table


class NotifySettings(Table):
    file: AbsolutePath | None = Field(
        default=None,
        description="An mbox file to append to. With no channel set: `logs/notifications.mbox` in the pool.",
    )
    command: list[str] = Field(
        default=[],
        description='A command that reads the message on its standard input: `["sendmail", "-t"]`.',
    )
    smtp_host: str | None = Field(default=None, description="A mail server to send through.")
    smtp_port: int = Field(default=25, gt=0, lt=65536, description="The mail server's port.")
    smtp_starttls: bool = Field(default=False, description="Whether to require STARTTLS.")
    smtp_user: str | None = Field(default=None, description="The user name for the mail server.")
    smtp_password: str = Field(default="", repr=False, description="That user's password.")
    sender: str | None = Field(
        default=None, description="The From address. Default: `roost@` and the domain."
    )
    domain: str | None = Field(
        default=None, description="Added to a bare user name. Default: the host's name."
    )
    administrator: str | None = Field(
        default=None, description="An address that gets a copy of each message."
    )


class Settings(BaseSettings, MachineSettings):
    model_config = SettingsConfigDict(
        env_prefix="ROOST_",
        env_prefix_target="all",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
    )

    lease: Duration = Field(40 * 60, description="How long runs go on with no word from the scheduler.")
    object_store: Megabytes | None = Field(
        None,
        description="Room for checkpoints and transfers. Default: half of what is first found free.",
    )
    retention: Retention | None = Field(
        None,
        description="History older than this is [deleted for good](history.md#pruning). Default: none is.",
    )
    sql_timeout: Duration = Field(120, description="The longest that a query may run.")
    sql_memory: Megabytes = Field(2048, description="The most memory that a query may take.")
    broker: AbsolutePath | None = Field(
        None, description="The `nats-server` to run. Default: the first that is new enough."
    )
    disk_reserve: Megabytes = Field(256, description="With less than this free, no new work is taken.")
    split_services: bool | None = Field(
        None,
        description="Whether each service has a [process](pool.md#processes) of its own. "
        "Default: only in a shared pool.",
    )
    alerts: AlertSettings = AlertSettings()
    logs: LogSettings = LogSettings()
    metrics: MetricsSettings = MetricsSettings()
    notify: NotifySettings = NotifySettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    spool: SpoolSettings = SpoolSettings()
    machines: dict[MachineName, MachineSettings] = Field(
        {}, description="A table for each further worker, with any of the keys from `cpus` to `hooks`."
    )
    clouds: dict[CloudName, CloudSettings] = Field(
        {}, description="A table for each [cloud](clouds.md#settings) on which VMs may be started."
    )
    flock: dict[FlockName, FlockSettings] = Field(
        {},
        description="A table for each pool to [flock](flocking.md) to. See also [`[slurm]`](slurm.md).",
    )
    slurm: SlurmSettings = SlurmSettings()

    @field_validator("machines", mode="before")
    @classmethod
    def _inherit(cls, tables: Any, info: ValidationInfo) -> Any:
        """What a machine's table leaves out is as for the first machine."""
        if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
            return tables
        first = MachineSettings.model_construct(**info.data).model_dump()
        for name, table in tables.items():
            if name == first["machine"]:
                raise ValueError(f"{name} is already the name of the first machine")
            if table.get("machine", name) != name:
                raise ValueError(f"the name of machine {name} is that of its table; remove `machine`")
        return {name: _override(first | {"machine": name}, table) for name, table in tables.items()}

    @property
    def retention_s(self) -> float | None:
        return retention_seconds(self.retention) if self.retention else None

    def for_machine(self, name: str) -> "Settings":
        """As the worker of one of `machines` sees them."""
        return self.model_copy(update=dict(self.machines[name]))

    def for_link(self, machine: str) -> "Settings":
        """As a link sees them. It runs no program, so it has only the first machine's files and graces."""
        files = ("scratch", "shared_files", "input_cache", "keep_files", "transfer_plugins")
        kept = (*files, "trust_users", "spare_uids", "kill_grace", "checkpoint_grace", "shutdown_grace")
        # Without these, s3:// would mean another service. The other variables may be the head's credentials.
        of_s3 = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
        environment = {name: value for name, value in self.environment.items() if name in of_s3}
        own = MachineSettings.model_validate(
            {"machine": machine, "limits": "off", "gpus": 0, "environment": environment}
        )
        return self.model_copy(update={key: value for key, value in own if key not in kept})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load` has already put the variables in their place.
        return (init_settings,)


def every_key(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every key with its field. NAME stands for a name of the user's choice."""
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from every_key(type(field.default), f"{key}.")
            continue
        yield key, field
        for table in get_args(field.annotation):
            if isinstance(table, type) and issubclass(table, BaseModel) and table is not MachineSettings:
                yield from every_key(table, f"{key}.NAME.")


def written(file: Path | None) -> dict[str, Any]:
    """What the file and the variables say, unchecked."""
    return functools.reduce(_override, _sources(file).values())


def _sources(file: Path | None) -> dict[str, dict[str, Any]]:
    try:
        return {str(file): _read_file(file) if file else {}, "the environment": EnvSettingsSource(Settings)()}
    except SettingsError as error:
        raise RoostError(f"bad setting in the environment: {error}") from None


def load(file: Path | None, flags: dict[str, Any]) -> Settings:
    """Read the settings. A fault names the key, and where it was set."""
    sources = _sources(file)
    sources["the command line"] = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**functools.reduce(_override, sources.values()))
    except ValidationError as error:
        raise RoostError("\n".join(_describe(fault, sources) for fault in error.errors())) from None


def _override(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged, so that a password can come from a variable and the rest from the file."""
    tables = [
        name for name in stronger if isinstance(weaker.get(name), dict) and isinstance(stronger[name], dict)
    ]
    return weaker | stronger | {name: _override(weaker[name], stronger[name]) for name in tables}


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file, what=f"the settings in {file}"))
    except FormatError as error:
        raise RoostError(str(error)) from None
    except ValueError as error:
        raise RoostError(f"{file} is not valid TOML: {error}") from None


def _describe(fault: Any, sources: dict[str, dict[str, Any]]) -> str:
    table = fault["loc"][0]
    source = next((source for source, values in reversed(sources.items()) if table in values), "the defaults")
    # Pydantic goes on past the key, to the kind of value that it tried.
    path: list[str] = []
    value = functools.reduce(_override, sources.values())
    for part in fault["loc"]:
        if isinstance(value, dict) and part in value:
            path.append(part)
            value = value[part]
    name = ".".join(path) or table
    if fault["type"] == "missing":
        return f"the setting `{name}.{fault['loc'][-1]}` is missing in {source}"
    if fault["type"] != "extra_forbidden":
        return f"bad setting `{name}` in {source}: {fault['msg'].removeprefix('Value error, ')}"
    known = every_key(MachineSettings, f"machines.{path[1]}.") if table == "machines" else every_key()
    if table == "flock":
        known = every_key(FlockSettings, f"flock.{path[1]}.")
    if table == "clouds":
        owner = TypeSettings if len(path) > 3 else CloudSettings
        known = every_key(owner, ".".join(path[:-1]) + ".")
    close = difflib.get_close_matches(name, dict(known), n=1, cutoff=0.8 if path[1:] else 0.6)
    return f"unknown setting `{name}` in {source}" + (f"; did you mean `{close[0]}`?" if close else "")
