"""The exported log: a line of JSON that names the format, then one for each commit.

A commit's body is kept as a string, byte for byte, so that a reader counts the same positions as the pool
did, also where a worker wrote something unreadable.
"""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from roost.events.commits import MAX_COMMIT_BYTES, Message
from roost.events.errors import RoostError

FORMAT = "roost-log"
# Only a pruned log needs it, and any other is written as version 1.
VERSION = 2

_MAX_HEADER_BYTES = 4096
# No message is larger than the broker's 16 commits' worth, and JSON spends at most six bytes on one.
_MAX_LINE_BYTES = 16 * 6 * MAX_COMMIT_BYTES + 4096
_LAST_TIME = 1e11


def header(commits: int, events: int, is_pruned: bool = False) -> bytes:
    return _encode(
        {"format": FORMAT, "version": VERSION if is_pruned else 1, "commits": commits, "events": events}
    )


def line(message: Message) -> bytes:
    return _encode(message._asdict() | {"body": message.body.decode(errors="surrogateescape")})


def read(path: Path) -> Iterator[Message]:
    """The commits in a file, which is gzipped if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            expected = _commits_announced(path, file.readline(_MAX_HEADER_BYTES))
            yield from _messages(path, iter(lambda: file.readline(_MAX_LINE_BYTES), b""), expected)
    except EOFError:
        raise RoostError(f"{path} is cut short; export the log again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise RoostError(f"{path} cannot be unpacked: {error}") from None
    except OSError as error:
        raise RoostError(f"cannot read {path}: {error.strerror}") from None


def _encode(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _decode(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _commits_announced(path: Path, text: bytes) -> int:
    match _decode(text):
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise RoostError(
                f"{path} has format version {version}, and this Roost reads {VERSION}; upgrade it"
            )
        case {"format": name, "version": int(), "commits": int(commits)} if name == FORMAT:
            return commits
    raise RoostError(f"{path} is not a log written by `roost export`, nor a user log in HTCondor's text form")


def _messages(path: Path, lines: Iterable[bytes], expected: int) -> Iterator[Message]:
    count = 0
    for number, text in enumerate(lines, 2):
        if text.isspace():
            continue
        message = _message(text)
        if message is None and not text.endswith(b"\n"):
            break
        if message is None or count == expected:
            raise RoostError(f"{path}, line {number}: this is not one of the log's {expected:,} commits")
        count += 1
        yield message
    if count < expected:
        raise RoostError(f"{path} is cut short: it holds {count:,} of {expected:,} commits")


def _message(text: bytes) -> Message | None:
    match _decode(text):
        case {
            "sequence": int(sequence),
            "stored_at": int() | float() as at,
            "writer": str(writer),
            "body": str(body),
        }:
            with contextlib.suppress(UnicodeError):
                message = Message(sequence, at, writer, body.encode(errors="surrogateescape"))
                return message if 0 <= at < _LAST_TIME and writer.isprintable() else None
    return None
