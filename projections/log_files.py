"""Which files `--from` names, and which of them HTCondor wrote."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from roost.events import export
from roost.events.errors import RoostError

FileKind = Literal["user log", "ads"]

_SNIFFED_BYTES = 64 * 1024
_RECORD_START = re.compile(rb"^(?:\xef\xbb\xbf)?\d{3} \(\d+\.-?\d+\.-?\d+\) \d", re.MULTILINE)
# A heading, a line of -long, or the opening of -json or -long:new.
_ADS_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:-- |\*\*\*|[\[{\s]*+"?[A-Za-z_][\w.]*"?\s*[=:])')
_JOB_NAMES = [
    re.compile(rb'(?:^|[{\[;,])[ \t]*"?%s"?\s*[=:]\s*\d' % name, re.MULTILINE | re.IGNORECASE)
    for name in (b"ClusterId", b"JobStatus")
]
_EXPORT_START = re.compile(rb'\s*\{\s*"format"')


def htcondor_files(named: list[Path]) -> dict[Path, FileKind]:
    """Empty for an exported log, which is a pool's whole history and so is read alone."""
    paths = list({os.path.realpath(path): path for name in named for path in _matching(name)}.values())
    found: dict[Path, FileKind] = {}
    for path in paths:
        if path.is_dir():
            found |= _in_folder(path)
        elif kind := _kind(path):
            found[path] = kind
        elif paths == named and len(paths) == 1:
            return {}
        elif path.is_file() and path.stat().st_size == 0:
            # A user log that has no record yet.
            found[path] = "user log"
        else:
            next(export.read(path), None)
            raise RoostError(f"{path} is an exported log, which is read alone. Only user logs can be joined")
    return dict({os.path.realpath(path): (path, kind) for path, kind in found.items()}.values())


def _matching(name: Path) -> list[Path]:
    """A pattern that no shell has expanded, as from Python."""
    matches = [] if os.path.lexists(name) else sorted(glob.glob(str(name), recursive=True))
    return list(map(Path, matches)) or [name]


def _in_folder(folder: Path) -> dict[Path, FileKind]:
    found = {path: kind for path in _visible_files(folder) if (kind := _kind(path, is_named=False))}
    if not found:
        raise RoostError(f"{folder} holds no user log and no output of `condor_history -long`")
    return found


def _visible_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise RoostError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _kind(path: Path, is_named: bool = True) -> FileKind | None:
    """In a folder a file must begin as a log does, or a job's output that quotes one would count."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError as error:
        raise RoostError(f"cannot read {path}: {error.strerror}") from None
    if _RECORD_START.search(start) if is_named else _RECORD_START.match(start.lstrip(b". \r\n")):
        return "user log"
    if _ADS_START.match(start) and not _EXPORT_START.match(start):
        # An environment can fill the start of an ad, but only a file that was named gets that doubt.
        is_long = is_named and len(start) == _SNIFFED_BYTES
        names_job = any if is_named else all
        return "ads" if is_long or names_job(name.search(start) for name in _JOB_NAMES) else None
    return None
