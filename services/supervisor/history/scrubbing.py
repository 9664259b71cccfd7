"""Getting forgotten jobs out of a broker's files.

A broker only marks a message as deleted, and its bytes stay in a block. So the messages are deleted, and
then, while the broker is stopped, their records are cut out of the blocks, and of the logs by which several
brokers agree.
"""

import asyncio
import base64
import contextlib
import secrets
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api
from nats.js.errors import NotFoundError

from roost.events import commits, jetstream, log
from roost.events.archive.catalog import Catalog
from roost.events.retrying import ANSWER_PATIENCE_S
from roost.protocol import object_names
from roost.protocol.calls import encode
from roost.protocol.home import write_private
from roost.protocol.operations import Line
from roost.services.platform import syncing
from roost.services.runtime import objects, problems, run_store
from roost.services.supervisor.broker import blocks
from roost.services.supervisor.broker.blocks import Block, Record
from roost.services.supervisor.history import raft_logs
from roost.services.supervisor.history.mentions import Mentions

COPY_PATIENCE_S, LOOK_S = 60, 0.2
SNAPSHOT_PATIENCE_S, NUDGE_S = 600, 2

_OBJECTS = f"$O.{objects.BUCKET}"
# A stream's last record says where its sequences have come to, so it must be one that can stay.
_FILLERS = {
    log.STREAM: log.SUBJECT_PREFIX + commits.ARCHIVE_WRITER,
    objects.STREAM: f"{_OBJECTS}.C.{base64.urlsafe_b64encode(b'filler').decode()}.0",
    run_store.TAILS.stream: run_store.TAILS.subject((0, 0, 0)),
    problems.STREAM: problems.SUBJECT,
}

IsDead = Callable[[Block, Record], bool]


class Scrubber:
    def __init__(self, connection: Nats, store: Path, mentions: Mentions) -> None:
        self._connection, self._store, self._mentions = connection, store, mentions
        self._streams = connection.jetstream(timeout=ANSWER_PATIENCE_S)
        self._fences: set[int] = set()
        self._trimmed = 0
        self._mark = f"filler-{secrets.token_hex(8)}"
        self._fillers: dict[str, int] = {}
        self._live_objects: set[str] = set()
        self._object_blocks: list[Path] = []

    async def delete_messages(self, catalog: Catalog) -> None:
        """While the broker runs. The log's commits are trimmed already."""
        for stream, subjects in ((objects.STREAM, f"{_OBJECTS}.>"), (run_store.TAILS.stream, "tails.>")):
            for subject in await self._subjects(stream, subjects):
                if self._is_of_forgotten(subject):
                    await self._streams.purge_stream(stream, subject=subject)
        await self._delete_problems()
        self._trimmed = catalog.trimmed
        for subject in await self._subjects(log.STREAM, log.SUBJECT_PREFIX + ">"):
            if last := await log.stored_message(self._connection, subject=subject):
                self._fences.add(last.seq or 0)
        for stream, subject in _FILLERS.items():
            self._fillers[stream] = await self._publish_filler(stream, subject, f"{self._mark}-{stream}")
        async with asyncio.timeout(COPY_PATIENCE_S):
            while not await asyncio.to_thread(self._has_fillers):
                await asyncio.sleep(LOOK_S)
        self._live_objects = set(await self._subjects(objects.STREAM, f"{_OBJECTS}.>"))
        await self._await_snapshots()
        # They can be many, and the broker is not kept waiting for those that have nothing.
        self._object_blocks = await asyncio.to_thread(self._find_object_blocks)

    def cut_records(self) -> None:
        """While the broker is stopped."""
        for name, folder in blocks.streams(self._store).items():
            if name in _FILLERS:
                paths = self._object_blocks if name == objects.STREAM else list(blocks.sizes(folder))
                _cut(folder, paths, self._is_dead)
        for group in raft_logs.groups(self._store):
            _cut_through(group, raft_logs.snapshot_at(group))

    async def _subjects(self, stream: str, pattern: str) -> list[str]:
        found: list[str] = []
        while True:
            page, total = await jetstream.subjects_from(
                self._connection, stream, pattern, len(found), ANSWER_PATIENCE_S
            )
            found += page
            if not page or len(found) >= total:
                return found

    async def _delete_problems(self) -> None:
        state = (await log.current_info(self._connection, problems.STREAM, ANSWER_PATIENCE_S)).state
        for sequence in range(max(1, state.first_seq), state.last_seq + 1):
            with contextlib.suppress(NotFoundError):
                if self._mentions.are_in(
                    (await self._streams.get_msg(problems.STREAM, sequence)).data or b""
                ):
                    await self._streams.delete_msg(problems.STREAM, sequence)

    async def _await_snapshots(self) -> None:
        """Each broker takes one every three minutes or so, and version 2.10 also after a refused message."""
        async with asyncio.timeout(SNAPSHOT_PATIENCE_S):
            while await asyncio.to_thread(raft_logs.needs_entry_with, self._store, self._mark.encode()):
                for stream, subject in _FILLERS.items():
                    with contextlib.suppress(nats.errors.Error):
                        await self._publish_filler(stream, subject, secrets.token_hex(8), after_id="never")
                await asyncio.sleep(NUDGE_S)

    async def _publish_filler(self, stream: str, subject: str, commit_id: str, after_id: str = "") -> int:
        body = {
            log.STREAM: commits.encode_commit(commit_id, commits.ARCHIVE_WRITER, 1, []),
            problems.STREAM: encode(Line(time.time(), "info", "supervisor", "", None, "jobs were forgotten")),
        }.get(stream, zlib.compress(b"null"))
        headers = {api.Header.MSG_ID.value: commit_id}
        if after_id:
            headers[api.Header.EXPECTED_LAST_MSG_ID.value] = after_id
        return (await self._streams.publish(subject, body, headers=headers)).seq

    def _has_fillers(self) -> bool:
        """A head that is catching up may yet be sent what is to go."""
        folders = blocks.streams(self._store)
        return all(
            name in folders and _last_sequence(folders[name]) >= last for name, last in self._fillers.items()
        )

    def _find_object_blocks(self) -> list[Path]:
        found = []
        for path in blocks.sizes(blocks.streams(self._store)[objects.STREAM]):
            with contextlib.suppress(FileNotFoundError):
                block = blocks.read(path)
                if any(self._is_dead(block, record) for record in block.records):
                    found.append(path)
        return found

    def _is_dead(self, block: Block, record: Record) -> bool:
        stream = blocks.stream_of(block.path)
        if record.is_deletion or record.sequence >= self._fillers[stream]:
            return False
        if stream == log.STREAM:
            return record.sequence <= self._trimmed and record.sequence not in self._fences
        if stream == problems.STREAM:
            return self._mentions.are_in(block.data[record.start : record.end])
        if _object_name(subject := block.subject(record)).startswith("input/"):
            # Jobs share these, and nothing says whose a deleted one was.
            return subject not in self._live_objects
        return self._is_of_forgotten(subject)

    def _is_of_forgotten(self, subject: str) -> bool:
        match subject.split("."):
            case ["tails", cluster, proc, _] if cluster.isdecimal() and proc.isdecimal():
                return self._mentions.has_job(int(cluster), int(proc))
        match object_names.parse_name(_object_name(subject)):
            case "environment", [number, _]:
                return self._mentions.has_cluster(number)
            case "checkpoint" | "outputs" | "sources", [number, job, *_]:
                return self._mentions.has_job(number, job)
        return False


def _object_name(subject: str) -> str:
    """Empty if the subject is not that of an object's part."""
    with contextlib.suppress(ValueError):
        if subject.startswith(_OBJECTS):
            return base64.urlsafe_b64decode(subject.split(".")[3]).decode()
    return ""


def _last_sequence(stream: Path) -> int:
    for path in reversed(blocks.sizes(stream)):
        with contextlib.suppress(FileNotFoundError):
            if stored := [record.sequence for record in blocks.read(path).records if not record.is_deletion]:
                return max(stored)
    return 0


def _cut_through(group: Path, sequence: int) -> None:
    last = _last_sequence(group)
    _cut(
        group,
        list(blocks.sizes(group)),
        lambda _, record: not record.is_deletion and record.sequence <= sequence and record.sequence < last,
    )


def _cut(stream: Path, paths: list[Path], is_dead: IsDead) -> None:
    """Each block is replaced in one step, so a power cut leaves the stream whole."""
    for path in filter(Path.exists, paths):
        block = blocks.read(path)
        kept = [record for record in block.records if not is_dead(block, record)]
        if len(kept) == len(block.records):
            continue
        blocks.forget_indexes(stream)
        if (
            data := b"".join(block.data[each.start : each.end] for each in kept)
            + block.data[block.whole_bytes :]
        ):
            # Not beside the block, where the broker would take a file that was left over for the block.
            write_private(scrubbed := stream / "scrubbed", data)
            scrubbed.replace(path)
        else:
            path.unlink()
        syncing.sync([str(path.parent)])
