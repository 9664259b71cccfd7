"""`roost report`: what a bug report needs, and no secret.

The log's events and the Object Store, which holds inherited environments, are left out whole. What goes in
is scrubbed twice: of every secret that the folder knows, and of whatever has the shape of one.
"""

import asyncio
import contextlib
import io
import json
import os
import platform
import re
import tarfile
import time
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from roost.events.errors import RoostError
from roost.formats.text import read_text
from roost.protocol.calls import Request
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.operations import Examine, ReadProblems
from roost.services.supervisor.health import doctor
from roost.services.supervisor.settings_sources import Sources

HIDDEN = "[hidden]"
LOG_TAIL_BYTES = 2**20
PROBLEMS = 1000
# Shorter values are hidden where they are set, but not looked for in logs, of which little would be left.
MIN_SECRET_CHARS = 4

_SECRET_NAME = re.compile(r"passw|secret|token|credential|webhook|environment|(?<![a-z])key|smtp_user", re.I)
_COMMANDS = ("command", "attribute_script", "before_run", "after_run", "before_eviction", "setup")
_SHAPES = re.compile(
    r"roost1-[\w-]+"
    r"|-----BEGIN [A-Z ]*KEY-----.*?(?:-----END [A-Z ]*KEY-----|\Z)"
    r"|\$2[aby]\$\d\d\$[\w./]{53}"
    r"|\b[0-9a-f]{48,}\b"
    r"|(?<=://)[^\s/@\"]+(?=@)"
    r"|(?:(?<=http://)|(?<=https://))[^\s\"'\\]+",
    re.DOTALL,
)


async def write(home: Home, file: BinaryIO) -> list[str]:
    """The names of what the archive holds."""
    homes = {"": home} | {f"joined/{each.name}/": Home(each) for each in sorted(home.joined.glob("*"))}
    secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    parts: dict[str, Any] = {"versions.json": _versions(), "doctor.json": await doctor.examine(home)}
    for prefix, each in homes.items():
        for name, tree in _settings(each):
            parts[prefix + name] = _redacted(tree, secrets)
        for path in (each.head_file, each.login_file, *each.run.glob("*.json")):
            _redacted(_json(path), secrets)
        parts |= {f"{prefix}logs/{log.name}": _tail(log) for log in sorted(each.logs.glob("*.log*"))}
    parts["pool.json"], parts["problems.json"] = await asyncio.gather(
        _ask(home, Examine()), _ask(home, ReadProblems(None, PROBLEMS))
    )
    known = _spellings(secrets)
    with tarfile.open("", "w:gz", file) as archive:
        for name, part in parts.items():
            text = part if isinstance(part, str) else json.dumps(part, indent=1, default=_plain) + "\n"
            for secret in known:
                text = text.replace(secret, HIDDEN)
            body = _SHAPES.sub(HIDDEN, text).encode(errors="replace")
            entry = tarfile.TarInfo(f"roost-report/{name}")
            entry.size, entry.mtime = len(body), time.time()
            archive.addfile(entry, io.BytesIO(body))
    return list(parts)


def _redacted(value: Any, secrets: set[str], name: str = "", is_secret: bool = False) -> Any:
    """The same tree with no secret in it. Those that it had are added to `secrets`."""
    is_secret = is_secret or bool(_SECRET_NAME.search(name))
    if isinstance(value, dict):
        return {key: _redacted(each, secrets, key, is_secret) for key, each in value.items()}
    if isinstance(value, list):
        # A command's arguments may hold a token.
        return [
            _redacted(each, secrets, "", is_secret or (name in _COMMANDS and number > 0))
            for number, each in enumerate(value)
        ]
    if not value or not (is_secret or name in _COMMANDS):
        return value
    secrets.add(str(value))
    if name == "webhook":
        with contextlib.suppress(ValueError):
            secrets.update(urlsplit(str(value))[2:])
    return HIDDEN


def _spellings(secrets: set[str]) -> list[str]:
    """As they are, and as JSON and `repr` write them, also one inside the other. The longest come first."""
    found = {each for each in secrets if len(each) >= MIN_SECRET_CHARS}
    for _ in range(2):
        found |= {spell(each)[1:-1] for each in found for spell in (json.dumps, repr)}
    return sorted(found, key=len, reverse=True)


def _settings(home: Home) -> Iterator[tuple[str, Any]]:
    if in_use := _json(home.settings_in_use_file):
        yield "settings-in-use.json", in_use
    file: Path | None = home.settings_file
    with contextlib.suppress(OSError, ValueError):
        file = Sources.read(home).file
    # Never as text: in a file that does not parse, nobody can tell what is secret.
    with contextlib.suppress(OSError, ValueError):
        if file:
            yield "settings-file.json", tomllib.loads(read_text(file))


def _versions() -> dict[str, str]:
    needed = [
        re.split(r"[^\w-]", each)[0] for each in metadata.requires("roost") or () if "extra ==" not in each
    ]
    found = {"system": platform.platform(), "python": platform.python_version()}
    return found | {name: metadata.version(name) for name in ("roost", *needed)}


async def _ask(home: Home, request: Request) -> Any:
    connection = Connection(home)
    try:
        async with asyncio.timeout(doctor.PATIENCE_S):
            return json.loads(await connection.ask(request))
    except (RoostError, TimeoutError, ValueError, TypeError) as error:
        return {"unavailable": str(error) or "no answer"}
    finally:
        await connection.close()


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        text = file.read(LOG_TAIL_BYTES).decode(errors="replace")
    # A line that was cut may begin with the end of a secret.
    return text.partition("\n")[2] if start else text


def _plain(value: object) -> object:
    return vars(value) if hasattr(value, "__dict__") else str(value)
