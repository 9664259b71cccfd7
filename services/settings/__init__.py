"""A pool's settings: flags win over `ROOST_*` variables, which win over one TOML file."""

import difflib
import functools
import os
import re
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any

import psutil
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from roost.events.errors import RoostError
from roost.services.settings.scheduler import SchedulerSettings
from roost.services.settings.units import AbsolutePath, Duration, Expression, Megabytes


class NotifySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    file: AbsolutePath | None = Field(
        default=None,
        description="An mbox file to append to. With no channel set: `logs/notifications.mbox` in the pool.",
    )
    command: list[str] = Field(
        default=[],
        description='A command that reads the message on its standard input: `["sendmail", "-t"]`.',
    )
    smtp_host: str | None = Field(default=None, description="A mail server to send through.")
    smtp_port: int = Field(default=25, gt=0, lt=65536, description="Its port.")
    smtp_starttls: bool = Field(default=False, description="Whether to require STARTTLS.")
    smtp_user: str | None = Field(default=None, description="Who to log in as.")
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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ROOST_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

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
        None, description="Scratch space that the worker offers. Default: what is free when it starts."
    )
    machine: str = Field(
        default_factory=socket.gethostname,
        pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$",
        description="The machine's name. Default: the host's.",
    )
    attributes: dict[str, bool | int | float | str] = Field(
        {}, description="A table of further attributes for the machine's ad."
    )
    start: Expression = Field(
        "true", description="The machine's requirements of a job, as a ClassAd expression."
    )
    lease: Duration = Field(40 * 60, description="How long runs go on with no word from the scheduler.")
    kill_grace: Duration = Field(10, description="From the soft signal to the kill.")
    checkpoint_grace: Duration = Field(
        10 * 60, description="The same for a job that checkpoints, unless it is being removed."
    )
    shutdown_grace: Duration = Field(30, description="The most that `roost down` lets any job take to stop.")
    object_store: Megabytes | None = Field(
        None,
        description="Room for checkpoints. Default: half of what is free when the pool is first started.",
    )
    sql_timeout: Duration = Field(120, description="The longest that a query may run.")
    sql_memory: Megabytes = Field(2048, description="The most memory that a query may take.")
    broker: AbsolutePath | None = Field(None, description="The `nats-server` to run. Default: the system's.")
    notify: NotifySettings = NotifySettings()
    scheduler: SchedulerSettings = SchedulerSettings()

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


def load(file: Path | None, flags: dict[str, Any]) -> Settings:
    """Read the settings. A fault names the key, and where it was set."""
    try:
        sources = {
            str(file): _read_file(file) if file else {},
            "the environment": EnvSettingsSource(Settings)(),
            "the command line": {name: value for name, value in flags.items() if value is not None},
        }
        return Settings(**functools.reduce(_override, sources.values()))
    except SettingsError as error:
        raise RoostError(f"bad setting in the environment: {error}") from None
    except ValidationError as error:
        raise RoostError("\n".join(_describe(fault, sources) for fault in error.errors())) from None


def _override(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged, so that a password can come from a variable and the rest from the file."""
    tables = [
        name for name in stronger if isinstance(weaker.get(name), dict) and isinstance(stronger[name], dict)
    ]
    return weaker | stronger | {name: weaker[name] | stronger[name] for name in tables}


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RoostError(f"cannot read the settings in {file}: {error.strerror}") from None
    except ValueError as error:
        raise RoostError(f"{file} is not valid TOML: {error}") from None


def _describe(fault: Any, sources: dict[str, dict[str, Any]]) -> str:
    table, *inner = fault["loc"][:2]
    name = ".".join(map(str, [table, *inner]))
    source = next((source for source, values in reversed(sources.items()) if table in values), "the defaults")
    if fault["type"] != "extra_forbidden":
        return f"bad setting `{name}` in {source}: {fault['msg'].removeprefix('Value error, ')}"
    known = [*Settings.model_fields, *(f"notify.{each}" for each in NotifySettings.model_fields)]
    close = difflib.get_close_matches(name, known, n=1)
    return f"unknown setting `{name}` in {source}" + (f"; did you mean `{close[0]}`?" if close else "")
