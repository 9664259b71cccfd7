"""The keys of an app's file, what each may hold, and the defaults."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator

from roost.formats.errors import check_text
from roost.formats.units import APP_NAME_PATTERN, Duration, DurationOrZero, Expression, Megabytes, matching

WORD_PATTERN = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
ANY_PORT = "any"
MAX_INSTANCES = 1000
SHORTEST_S = 0.05


def _command(value: Any) -> str | list[str]:
    words = value if isinstance(value, list) else [value]
    if not words or not all(isinstance(word, str) for word in words) or not words[0].strip():
        raise ValueError('write a line for the shell, or a list of strings such as ["./serve", "--fast"]')
    for word in words:
        check_text(word, "it")
    return words if isinstance(value, list) else str(value)


def _port(value: Any) -> int | str:
    if value == ANY_PORT or (type(value) is int and 0 < value < 2**16):
        return int(value) if value != ANY_PORT else ANY_PORT
    raise ValueError(f'write a number from 1 to 65535, or "{ANY_PORT}"')


def _portion(value: Any) -> int | str:
    if type(value) is int and 0 <= value <= MAX_INSTANCES:
        return value
    if isinstance(value, str) and (found := re.fullmatch(r"\s*(100|[0-9]{1,2})\s*%\s*", value)):
        return f"{int(found[1])}%"
    raise ValueError('write a number of instances, or a percentage such as "50%"')


def _scalar(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError("write it as a string, in quotes")
    return check_text(str(value).lower() if isinstance(value, bool) else str(value), "it")


def _logs(value: Any) -> str | bool:
    if isinstance(value, bool) or (isinstance(value, str) and check_text(value, "it").strip()):
        return value
    raise ValueError("name a folder, or write false for no logs")


def _attributes(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) and re.fullmatch(WORD_PATTERN, name) for name in names):
        raise ValueError('name an attribute of machines, such as "Rack", or a list of them')
    return names


Word = Annotated[str, matching(WORD_PATTERN, "is not a name of letters, digits and _")]
Text = Annotated[str, AfterValidator(lambda text: check_text(text, "it"))]
Command = Annotated[str | list[str], PlainValidator(_command)]
Portion = Annotated[int | str, PlainValidator(_portion)]
Scalar = Annotated[str, PlainValidator(_scalar)]
Period = Annotated[Duration, Field(ge=SHORTEST_S)]
Times = Annotated[int, Field(ge=1, le=1_000_000)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Health(Table):
    http: Annotated[str, matching(r"/[!-~]{0,2000}", "is not a path such as /health")] | None = None
    tcp: bool = False
    command: Command | None = None
    port: str | None = None
    interval: Period = Field(default=10.0, serialization_alias="interval_s")
    timeout: Period = Field(default=5.0, serialization_alias="timeout_s")
    grace: DurationOrZero = Field(default=120.0, serialization_alias="grace_s")
    failures: Times = 3


class Placement(Table):
    one_per_host: bool = False
    max_per: dict[Word, Times] = {}
    spread: Annotated[list[str], PlainValidator(_attributes)] = ["Machine"]


class Restart(Table):
    delay: Period = Field(default=1.0, serialization_alias="delay_s")
    factor: Annotated[float, Field(ge=1, le=100)] = 2.0
    max_delay: Period = Field(default=300.0, serialization_alias="max_delay_s")
    reset_after: DurationOrZero = Field(default=60.0, serialization_alias="reset_after_s")
    lost_after: DurationOrZero = Field(default=0.0, serialization_alias="lost_after_s")


class Update(Table):
    min_healthy: Portion | None = None
    max_extra: Portion = "25%"
    healthy_for: DurationOrZero = Field(default=5.0, serialization_alias="healthy_for_s")
    stop_delay: DurationOrZero = Field(default=1.0, serialization_alias="stop_delay_s")
    max_failures: Times = 3
    timeout: Period = Field(default=600.0, serialization_alias="timeout_s")


class Keys(Table):
    name: Annotated[str, matching(APP_NAME_PATTERN, "is not a name like web or cache-2")]
    command: Command
    instances: Annotated[int, Field(ge=0, le=MAX_INSTANCES)] | None = None
    cpus: Times | None = None
    memory: Megabytes | None = None
    disk: Megabytes | None = None
    gpus: Annotated[int | float, Field(ge=0, le=1_000_000)] | None = None
    requirements: Annotated[Expression, AfterValidator(lambda text: check_text(text, "it"))] | None = None
    directory: Text = "."
    files: list[Text] | None = None
    logs: Annotated[str | bool, PlainValidator(_logs)] = True
    ports: dict[Word, Annotated[int | str, PlainValidator(_port)]] = {}
    environment: dict[Word, Scalar] = {}
    submit: dict[str, Scalar] = {}
    health: Health = Health()
    placement: Placement = Placement()
    restart: Restart = Restart()
    update: Update = Update()
