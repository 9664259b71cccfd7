"""Reading an app's file. Every fault names its key, and nothing is written until there is none."""

import difflib
import os
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from roost.formats.app import job
from roost.formats.app.job import KeyFaultError
from roost.formats.app.keys import ANY_PORT, Keys, Table
from roost.formats.errors import FormatError
from roost.formats.submit import Context
from roost.formats.text import read_text

MAX_FILE_BYTES = 64 * 1024
MAX_FAULTS = 20

_IN_PLAIN_WORDS = {
    "missing": "it is missing",
    "model_type": "it must be a table",
    "dict_type": "it must be a table",
    "list_type": 'it must be a list, such as ["a", "b"]',
    "int_type": "it must be a whole number, without quotes",
    "bool_type": "it must be true or false, without quotes",
    "string_type": "it must be a string, in quotes",
}


@dataclass(frozen=True)
class AppFile:
    path: str
    name: str
    instances: int | None
    spec: dict[str, Any]
    """An `AppSpec`."""
    warnings: tuple[str, ...]

    def make_logs_folder(self) -> None:
        if folder := self.spec["logs"]:
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                raise FormatError(f"{self.path}: `logs`: cannot make {folder}: {error.strerror}") from None


def load(file: str | os.PathLike[str], context: Context) -> AppFile:
    """Paths in it count from the file's own folder."""
    path = os.fspath(file)
    try:
        keys = Keys.model_validate(_read(path))
    except ValidationError as error:
        raise _faults(path, [_in_words(fault) for fault in error.errors()]) from None
    if faults := list(_contradictions(keys)):
        raise _faults(path, faults)
    folder = os.path.abspath(os.path.join(os.path.dirname(path), os.path.expanduser(keys.directory)))
    try:
        attributes, warnings = job.attributes(keys, folder, context)
    except KeyFaultError as fault:
        raise _faults(path, [(fault.key, str(fault))]) from None
    spec = {
        "command": keys.command if isinstance(keys.command, str) else shlex.join(keys.command),
        "job": attributes,
        "submit_host": context.host,
        "logs": job.logs_folder(keys, folder),
        "ports": job.port_names(keys),
        **_rules(keys),
    }
    return AppFile(path, keys.name, keys.instances, spec, tuple(f"{path}: {each}" for each in warnings))


def _read(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(Path(path), MAX_FILE_BYTES, "the file"))
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid TOML: {error}") from None


def _faults(path: str, faults: list[tuple[str, str]]) -> FormatError:
    return FormatError("\n".join(f"{path}: `{key[:200]}`: {problem}" for key, problem in faults[:MAX_FAULTS]))


def _in_words(fault: Any) -> tuple[str, str]:
    key = ".".join(str(part) for part in fault["loc"] if isinstance(part, str) and part != "[key]")
    if fault["type"] != "extra_forbidden":
        said = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        return key, _IN_PLAIN_WORDS.get(fault["type"], said)
    known = list(_every_key(Keys))
    # A key below a table's heading belongs to that table, which is easily overlooked.
    misplaced = [each for each in known if each.rpartition(".")[2] == key.rpartition(".")[2]]
    if len(misplaced) == 1 and "." not in misplaced[0]:
        return key, f"there is no such key; `{misplaced[0]}` goes above the first [table]"
    close = misplaced or difflib.get_close_matches(key[:100].lower(), known, n=1)
    return key, "there is no such key" + (f"; did you mean `{close[0]}`?" if close else "")


def _every_key(table: type[Table]) -> Iterator[str]:
    for name, field in table.model_fields.items():
        yield name
        if isinstance(field.default, Table):
            yield from (f"{name}.{inner}" for inner in _every_key(type(field.default)))


def _contradictions(keys: Keys) -> Iterator[tuple[str, str]]:
    health, ports, update = keys.health, keys.ports, keys.update
    kinds = [kind for kind in ("http", "tcp", "command") if getattr(health, kind)]
    if len(kinds) > 1:
        yield f"health.{kinds[1]}", f"it cannot go with health.{kinds[0]}; an app has one check"
    elif not kinds and health.model_fields_set - {"tcp"}:
        yield "health", 'say how to check: http = "/path", tcp = true or command = "..."'
    elif health.port is not None and health.port not in ports:
        yield "health.port", f"`ports` has no port called {health.port[:80]}"
    elif (health.http or health.tcp) and not ports:
        yield f"health.{kinds[0]}", f'it needs a port; add ports = {{ http = "{ANY_PORT}" }}'
    seen: dict[object, str] = {}
    for name, port in ports.items():
        for what in (name.upper(), *([] if port == ANY_PORT else [port])):
            if seen.setdefault(what, name) != name:
                yield f"ports.{name}", f"it is the same as ports.{seen[what]}"
    for name in sorted(keys.environment.keys() & job.own_variables(keys).keys()):
        yield f"environment.{name}", "Roost sets it"
    # These belong above the first table. Under one, they would pass for a variable or a port without a word.
    for table in ("environment", "ports"):
        for name in sorted(getattr(keys, table).keys() & {"instances", "cpus", "memory", "disk", "gpus"}):
            yield f"{table}.{name}", f"`{name}` goes above the first [table]"
    if keys.restart.max_delay < keys.restart.delay:
        yield "restart.max_delay", f"at {keys.restart.max_delay:g} s, it is shorter than restart.delay"
    if isinstance(update.min_healthy, int) and keys.instances and update.min_healthy > keys.instances:
        yield "update.min_healthy", f"it is more than the {keys.instances} instance(s) that there are"
    elif update.max_extra in (0, "0%") and _keeps_all(keys):
        yield "update.max_extra", "with no extra instance, one must stop first; lower update.min_healthy"


def _keeps_all(keys: Keys) -> bool:
    stated, instances = keys.update.min_healthy, keys.instances
    return stated == "100%" or (bool(instances) and instances == (1 if stated is None else stated))


def _rules(keys: Keys) -> dict[str, Any]:
    health, placement = keys.health, keys.placement
    checked = health.port or next(iter(keys.ports), "")
    return {
        "health": {
            "port": job.port_names(keys).index(checked) if health.http or health.tcp else None,
            "path": health.http,
            "command": ["/bin/sh", "-c", health.command]
            if isinstance(health.command, str)
            else health.command,
            **health.model_dump(by_alias=True, include={"interval", "timeout", "grace", "failures"}),
        },
        "placement": {
            "max_per": placement.max_per | ({"Machine": 1} if placement.one_per_host else {}),
            "spread": placement.spread,
        },
        "restart": keys.restart.model_dump(by_alias=True),
        "update": keys.update.model_dump(by_alias=True),
    }
