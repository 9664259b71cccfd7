"""The broker's files: each stream is a row of blocks, and each block a row of checksummed records.

A broker that starts after a crash cuts a block off at its first bad record, and says nothing. So the blocks
are checked before it sees them. Python cannot compute their checksum quickly: a second broker opens copies,
and where it cuts one shows the damage.
"""

import asyncio
import contextlib
import json
import os
import re
import secrets
import struct
import subprocess
import tempfile
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import NamedTuple

import nats
import nats.errors

from roost.events.errors import RoostError
from roost.services.platform import syncing
from roost.services.platform.forking import die_with_parent
from roost.services.supervisor.broker.find_broker import Broker

AT_ONCE_BYTES = 32 * 2**20
PATIENCE_S = 60
POLL_S = 0.005

# Its length, its sequence, its time and the length of its subject. The checksum comes last.
_HEAD = struct.Struct("<IQqH")
_CHECKSUM_BYTES = 8
_HAS_HEADERS = 1 << 31
# On the sequence of a record that says that a message is gone.
_DELETED = 3 << 62
_SUBJECT = re.compile(rb"log\.|\$O\.|\$KV\.|problems")


class CannotCheckError(RoostError):
    """Nothing is known about the blocks."""


class Record(NamedTuple):
    start: int
    end: int
    sequence: int
    is_deletion: bool


class Block(NamedTuple):
    path: Path
    data: bytes
    records: list[Record]
    """Those before the first that is bad."""

    @property
    def whole_bytes(self) -> int:
        return self.records[-1].end if self.records else 0

    @property
    def is_damaged(self) -> bool:
        return self.whole_bytes < len(self.data)

    def subject(self, record: Record) -> str:
        start, size_bytes = record.start + _HEAD.size, _HEAD.unpack_from(self.data, record.start)[-1]
        return self.data[start : start + size_bytes].decode(errors="replace")

    def next_record(self) -> int | None:
        """Where a record seems to begin again after the first bad one."""
        for found in _SUBJECT.finditer(self.data, self.whole_bytes + _HEAD.size + 1):
            record = _record_at(self.data, found.start() - _HEAD.size)
            if record and 0 < record.sequence < 2**48:
                return record.start
        return None


def streams(store: Path) -> dict[str, Path]:
    return {folder.name: folder for folder in sorted(store.glob("jetstream/SERVICES/streams/[!.]*"))}


def sizes(stream: Path) -> dict[Path, int]:
    """Of its blocks, the oldest first."""
    found = {}
    for path in sorted(stream.glob("msgs/[0-9]*.blk"), key=lambda each: (len(each.name), each.name)):
        # A broker that runs deletes those that it has emptied.
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat().st_size
    return found


def stored_bytes(store: Path, stream: str) -> int:
    folder = streams(store).get(stream)
    return sum(sizes(folder).values()) if folder else 0


def newest(stream: Path, about_bytes: float) -> list[Path]:
    """The oldest first."""
    chosen = []
    for path, size in reversed(sizes(stream).items()):
        if about_bytes > 0:
            chosen.append(path)
        about_bytes -= size
    return chosen[::-1]


def stream_of(block: Path) -> str:
    return block.parents[1].name


def forget_indexes(stream: Path) -> None:
    """Before a block is changed. The broker then learns the stream from its blocks."""
    for pattern in ("index.db", "*.idx", "*.fss"):
        for index in stream.glob(f"msgs/{pattern}"):
            index.unlink()
    syncing.sync([str(stream / "msgs")])


async def checked(paths: list[Path], broker: Broker) -> AsyncGenerator[Block]:
    """Changes nothing, so the pool's broker may be running."""
    unread = iter(paths)
    while batch := await asyncio.to_thread(_read_batch, unread):
        try:
            kept = await _bytes_kept(batch, broker) if any(each.records for each in batch) else {}
        except (OSError, nats.errors.Error) as error:
            raise CannotCheckError(f"cannot check copies of the broker's files: {error!r}") from None
        for block in batch:
            end = kept.get(block.path, 0)
            yield block._replace(records=[each for each in block.records if each.end <= end])


def _record_at(data: bytes, start: int) -> Record | None:
    if start + _HEAD.size > len(data):
        return None
    length, sequence, _, subject_bytes = _HEAD.unpack_from(data, start)
    body, end = start + _HEAD.size + subject_bytes, start + (length & ~_HAS_HEADERS)
    if length & _HAS_HEADERS:
        # The checksum does not cover the length of the headers.
        body += 4 + int.from_bytes(data[body : body + 4], "little")
        if data[body - 4 : body] != b"\r\n\r\n":
            return None
    if not body + _CHECKSUM_BYTES <= end <= len(data):
        return None
    return Record(start, end, sequence & ~_DELETED, bool(sequence & _DELETED))


def read(path: Path) -> Block:
    """No checksum is looked at."""
    data, records = path.read_bytes(), list[Record]()
    while record := _record_at(data, records[-1].end if records else 0):
        records.append(record)
    return Block(path, data, records)


def _read_batch(paths: Iterator[Path]) -> list[Block]:
    batch, size_bytes = [], 0
    while size_bytes < AT_ONCE_BYTES and (path := next(paths, None)):
        try:
            batch.append(read(path))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise RoostError(f"cannot read {path}: {error.strerror}") from None
        size_bytes += len(batch[-1].data)
    return batch


async def _bytes_kept(batch: list[Block], broker: Broker) -> dict[Path, int]:
    with tempfile.TemporaryDirectory(prefix="roost-check-") as name, contextlib.ExitStack() as files:
        folder, copies = Path(name), {}
        for block in batch:
            path = folder / "jetstream/$G/streams" / stream_of(block.path) / "msgs" / block.path.name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Kept open, since the broker deletes a block in which no message is left.
            copy = copies[block.path] = files.enter_context(path.open("wb"))
            await asyncio.to_thread(copy.write, block.data[: block.whole_bytes])
            copy.flush()
        async with asyncio.timeout(PATIENCE_S):
            await _open_streams(folder, {stream_of(path) for path in copies}, broker)
        return {path: os.fstat(copy.fileno()).st_size for path, copy in copies.items()}


async def _open_streams(folder: Path, names: set[str], broker: Broker) -> None:
    token = secrets.token_hex(16)
    config = {
        "listen": "127.0.0.1:-1",
        "ports_file_dir": ".",
        "jetstream": {"store_dir": ".", "max_file_store": 2**60},
        "authorization": {"token": token},
    }
    (folder / "broker.conf").write_text(json.dumps(config))
    with subprocess.Popen(
        [broker.path, "-c", "broker.conf"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=die_with_parent,
    ) as process:
        try:
            while (url := listening_url(folder, process.pid)) is None:
                if process.poll() is not None:
                    raise ChildProcessError(f"{broker.path} ended with status {process.returncode}")
                await asyncio.sleep(POLL_S)
            async with await nats.connect(url, token=token, allow_reconnect=False) as connection:
                for name in names:
                    await connection.jetstream(timeout=PATIENCE_S).add_stream(name=name)
        finally:
            process.kill()


def listening_url(folder: Path, pid: int | None) -> str | None:
    """What the broker with that process has written in its `ports_file_dir`."""
    try:
        url: str = json.loads(next(folder.glob(f"*_{pid}.ports")).read_bytes())["nats"][0]
    except (StopIteration, ValueError, OSError):
        return None
    return url
