"""What a user asks of access about their own spools. Each request is safe to send twice.

A path is its submitter's, and is spelled by `to_wire`, since a file's name need not be UTF-8.
"""

import os
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from roost.events.errors import RefusedError
from roost.protocol.calls import Request

MAX_PART_BYTES = 2 * 1024 * 1024
MAX_FILES_AT_ONCE = 500
# What a file or folder counts for against the limit, besides its content.
ENTRY_BYTES = 4096
PROBE_PREFIX = ".roost-probe-"

Kind = Literal["file", "folder", "link"]


class SpoolGoneError(RefusedError):
    """The pool has deleted the spool, or never had it."""


class Entry(NamedTuple):
    kind: Kind
    path: str
    size_bytes: int = 0
    mode: int = 0
    modified_ns: int = 0
    link: str = ""
    stamp: str = ""
    """Of the spool's file. When sending: that of the result which this may replace."""


@dataclass
class Probe(Request):
    """Say whether the caller has, on the head, the very file that it has. The answer is true or false."""

    subject: ClassVar[str] = "roost.access.spool.probe"
    path: str
    stamp: str | None = None
    """None for a file that was just made, under a random name."""


@dataclass
class PutInSpool(Request):
    """Write parts of files to a spool, which is made if need be. The answer is `Stored`."""

    subject: ClassVar[str] = "roost.access.spool.put"
    spool: str
    parts: list[tuple[Entry, int, str]]
    """Each with its offset and its bytes in base64."""
    left_bytes: int
    """Of this request and those to come, so that too much is refused at once."""
    is_last: bool


@dataclass
class Stored:
    root: str
    keep_s: float
    is_new: bool
    passed_over: list[str]
    """They would have replaced results that the caller has not seen."""


@dataclass
class ListResults(Request):
    """List what has changed in a spool since it was sent: a line of `Listed`, then an `Entry` a line."""

    subject: ClassVar[str] = "roost.access.spool.results"
    spool: str
    under: str = "/"


@dataclass
class Listed:
    exists: bool
    is_in_use: bool = False
    digest: str = ""


@dataclass
class ReadSpool(Request):
    """Read parts of a spool's files. The answer is their bytes, end to end."""

    subject: ClassVar[str] = "roost.access.spool.read"
    spool: str
    parts: list[tuple[str, str, int, int]]
    """Each one's path, stamp, offset and length. A file that was replaced or cut is `NotNowError`."""


@dataclass
class MarkFetched(Request):
    """Let a spool go as soon as its owner needs the room, unless its results change."""

    subject: ClassVar[str] = "roost.access.spool.fetched"
    spool: str
    digest: str


@dataclass
class DropSpool(Request):
    """Delete a spool that no job needs."""

    subject: ClassVar[str] = "roost.access.spool.drop"
    spool: str
    owner: str | None = None
    """An administrator may name another than the caller."""


@dataclass
class ListSpools(Request):
    """The answer has the caller's `spools`, each a `SpoolState`."""

    subject: ClassVar[str] = "roost.access.spool.list"
    only: str | None = None


@dataclass
class SpoolState:
    id: str
    size_bytes: int
    is_fetched: bool
    until: float | None
    """None while a job needs it."""


def to_wire(path: str) -> str:
    return os.fsencode(path).decode("latin-1")


def from_wire(path: str) -> str:
    return os.fsdecode(path.encode("latin-1"))


def is_plain(path: str) -> bool:
    """Whether it is a full path with no detour."""
    return "\0" not in path and path == "/" + os.path.normpath("/" + path).lstrip("/")


def stamp_of(status: os.stat_result) -> str:
    """Any change to a file changes it. The inode comes first."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
