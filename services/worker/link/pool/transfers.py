"""Moving archives to and from a spool of another pool. The link opens no path that either side names."""

import asyncio
import base64
import io
import json
import os
import tarfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roost.events.errors import NotNowError
from roost.protocol.connection import Connection
from roost.protocol.spool.pacing import Pace
from roost.protocol.spool.requests import (
    ENTRY_BYTES,
    MAX_FILES_AT_ONCE,
    Entry,
    PutInSpool,
    ReadSpool,
    Stored,
    to_wire,
)

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


class _Content(NamedTuple):
    """A file of the spool, and where its bytes are in an archive."""

    entry: Entry
    archive_fd: int
    at: int


async def put(connection: Connection, spool: str, archive: io.BufferedIOBase) -> str:
    """Returns the spool's folder there."""
    contents, pace = await asyncio.to_thread(_contents, archive), Pace(connection)
    left_bytes = sum(each.entry.size_bytes + ENTRY_BYTES for each in contents)
    for pieces, is_last in _cut(contents, pace):
        parts = [
            (
                each.entry,
                offset,
                base64.b64encode(os.pread(each.archive_fd, length, each.at + offset)).decode(),
            )
            for each, offset, length in pieces
        ]
        stored = Stored(**json.loads(await pace.ask(PutInSpool(spool, parts, left_bytes, is_last))))
        left_bytes -= sum(length + (0 if offset else ENTRY_BYTES) for _, offset, length in pieces)
    return stored.root


def _contents(archive: io.BufferedIOBase) -> list[_Content]:
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        return [_Content(_entry(member), archive.fileno(), member.offset_data) for member in tar]


def _entry(member: tarfile.TarInfo) -> Entry:
    path, modified_ns = to_wire(f"/{member.name}"), int(member.mtime) * 10**9
    return Entry("folder" if member.isdir() else "file", path, member.size, member.mode & 0o777, modified_ns)


async def get(
    connection: Connection, spool: str, wanted: Iterable[tuple[io.BufferedIOBase, dict[str, Entry]]]
) -> None:
    """Write an archive of each set of entries, under the names that are their keys."""
    contents = [
        each for archive, entries in wanted for each in _lay_out(archive, entries) if each.entry.size_bytes
    ]
    for pieces, _ in _cut(contents, pace := Pace(connection)):
        parts = [
            (to_wire(each.entry.path), each.entry.stamp, offset, length) for each, offset, length in pieces
        ]
        data = io.BytesIO(await pace.ask(ReadSpool(spool, parts)))
        for each, offset, length in pieces:
            if os.pwrite(each.archive_fd, data.read(length), each.at + offset) != length:
                raise NotNowError("a part of the outputs is missing, or the disk is full")


def _lay_out(archive: io.BufferedIOBase, entries: dict[str, Entry]) -> Iterator[_Content]:
    """Write all of it but the files' bytes."""
    at = 0
    for name, entry in entries.items():
        member = tarfile.TarInfo(name)
        member.type, member.linkname, member.mode = _TYPES[entry.kind], entry.link, entry.mode
        member.size = entry.size_bytes if entry.kind == "file" else 0
        member.mtime = entry.modified_ns // 10**9
        at += os.pwrite(archive.fileno(), member.tobuf(tarfile.GNU_FORMAT), at)
        yield _Content(entry._replace(size_bytes=member.size), archive.fileno(), at)
        at += member.size + -member.size % tarfile.BLOCKSIZE
    os.ftruncate(archive.fileno(), at + tarfile.RECORDSIZE)


def _cut(contents: list[_Content], pace: Pace) -> Iterator[tuple[list[tuple[_Content, int, int]], bool]]:
    """The pieces of each request, with their offsets and lengths, and whether it is the last."""
    pieces: list[tuple[_Content, int, int]] = []
    room_bytes = pace.part_bytes
    for each in contents:
        offset = 0
        while True:
            if room_bytes <= 0 or len(pieces) == MAX_FILES_AT_ONCE:
                yield pieces, False
                pieces, room_bytes = [], pace.part_bytes
            pieces.append((each, offset, length := min(room_bytes, each.entry.size_bytes - offset)))
            offset, room_bytes = offset + length, room_bytes - length - len(each.entry.path)
            if offset == each.entry.size_bytes:
                break
    if pieces:
        yield pieces, True
