"""A backup: gzip of lines of JSON. The first names the format, the last counts the messages between them.

A message's line is followed by its body. Nothing depends on how a broker keeps its files, so any version,
with any number of heads, can take it in. gzip's checksum covers all of it.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from roost.events.archive.catalog import Catalog
from roost.events.archive.reading import PIECE_BYTES
from roost.events.errors import RoostError
from roost.protocol.calls import MAX_MESSAGE_BYTES
from roost.services.runtime.heads import Head
from roost.services.runtime.roster import Roster

FORMAT, VERSION = "roost-backup", 2
# In place of a stream's name, on the pieces of the archive's files. They come first. The subject is the name.
ARCHIVE = "archive"
MAX_LINE_BYTES = 32 * 2**20

M = TypeVar("M", bound=BaseModel)


class Identity(BaseModel):
    format: Literal["roost-backup"]
    version: int


class Header(Identity):
    made_at: float
    settings: str | None
    """The text of the settings file."""
    head: Head | None
    roster: Roster | None
    archive: Catalog = Catalog()
    is_incremental: bool = False
    """Whether the archive's files are beside it, and not in it."""


class Envelope(BaseModel):
    stream: str
    subject: str
    headers: dict[str, str]
    size: int = Field(ge=0, le=MAX_MESSAGE_BYTES)


class Trailer(BaseModel):
    messages: int


class Message(NamedTuple):
    envelope: Envelope
    body: bytes


class Writer:
    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._file = gzip.GzipFile("", "wb", 1, file)
        self._count = 0
        self._write(header)

    def add(self, stream: str, subject: str, headers: dict[str, str], body: bytes) -> None:
        self._write(Envelope(stream=stream, subject=subject, headers=headers, size=len(body)), body)
        self._count += 1

    def add_file(self, name: str, data: bytes) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            self.add(ARCHIVE, name, {}, data[start : start + PIECE_BYTES])

    def finish(self) -> None:
        self._write(Trailer(messages=self._count))
        self._file.close()

    def _write(self, line: BaseModel, body: bytes = b"") -> None:
        self._file.write(json.dumps(line.model_dump(mode="json")).encode() + b"\n" + body)


def read(path: Path, name: object) -> tuple[Header, Iterator[Message]]:
    """Only when the messages have ended with no error is the backup known to be whole."""
    parts = _parts(path, name)
    header = next(parts)
    assert isinstance(header, Header)
    return header, (part for part in parts if isinstance(part, Message))


def _parts(path: Path, name: object) -> Iterator[Header | Message]:
    damaged = f"{name} is not a backup that `roost backup` wrote"
    try:
        with gzip.open(path) as file:
            line = file.readline(MAX_LINE_BYTES)
            if (version := _parse(Identity, line).version) > VERSION:
                raise RoostError(
                    f"{name} has format version {version}, and this Roost reads {VERSION}; upgrade it"
                )
            damaged, count = f"{name} is damaged", 0
            yield _parse(Header, line)
            while (line := file.readline(MAX_LINE_BYTES)).startswith(b'{"stream"'):
                envelope, count = _parse(Envelope, line), count + 1
                yield Message(envelope, file.read(envelope.size))
            if _parse(Trailer, line).messages != count or file.read(1):
                raise RoostError(damaged)
    except EOFError:
        raise RoostError(f"{name} is cut short or damaged") from None
    except (gzip.BadGzipFile, zlib.error, ValidationError, ValueError, RecursionError):
        raise RoostError(damaged) from None


def _parse(kind: type[M], line: bytes) -> M:
    return kind.model_validate(json.loads(line), strict=False)
