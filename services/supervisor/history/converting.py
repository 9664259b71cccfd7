"""Replacing a stream of format 1, which forbids purges for good, with a copy that allows them.

The stream is closed to writers, archived to its end on every head, saved as the broker's own snapshot,
deleted and restored. Sequences, times and fences stay as they were. Only the first head does this, so no late
deletion can meet the new stream.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from roost.events import jetstream, log
from roost.events.errors import RoostError
from roost.services.platform import disks, syncing
from roost.services.supervisor.broker import blocks
from roost.services.supervisor.history.archive_folder import ArchiveFolder

# While the stream listens on this, a writer gets no answer, and tries again.
CLOSED = "closed-log"
SNAPSHOT_NAME = "stream.snapshot"
CHUNK_BYTES = 2**19
SPARE_MB = 16
PATIENCE_S, LOOK_S = 30, 0.2
# For the broker to unpack the snapshot. Commits wait meanwhile, so a lost answer is soon given up.
UNPACK_S, UNPACK_BYTES_PER_S = 120, 2 * 2**20


class PutOffError(RoostError):
    """The stream is as it was, and takes commits."""


async def is_needed(connection: Nats) -> bool:
    return bool((await log.current_info(connection, log.STREAM, PATIENCE_S)).config.deny_purge)


async def convert(
    connection: Nats, folder: ArchiveFolder, replicas: int, archive_all: Callable[[], Awaitable[int]]
) -> None:
    """Goes on from wherever it was cut short. `archive_all` returns the last sequence that every head has."""
    streams, snapshot = connection.jetstream(timeout=PATIENCE_S), folder.path / SNAPSHOT_NAME
    while True:
        archived = folder.archived_through()
        try:
            info = await log.current_info(connection, log.STREAM, PATIENCE_S)
        except NotFoundError:
            await _restore(connection, snapshot, _closed(log.stream_config(replicas)), archived)
            continue
        if not info.config.deny_purge and info.state.last_seq >= archived:
            break
        if not info.config.deny_purge:
            # The restore was cut short.
            await streams.delete_stream(log.STREAM)
            continue
        try:
            _delete(snapshot)
            _require_room(folder, info.state.bytes)
            await streams.update_stream(_closed(info.config))
            archived = await archive_all()
            await _save(connection, snapshot)
        except Exception as error:
            # First, since it may have filled the disk.
            _delete(snapshot)
            await streams.update_stream(_opened(info.config))
            raise PutOffError(
                f"the log's stream cannot be replaced yet: {str(error) or repr(error)}"
            ) from None
        # A commit that was on its way among the brokers may have been stored after all.
        if await log.last_sequence(connection) == archived:
            await streams.delete_stream(log.STREAM)
    await asyncio.to_thread(_sync_stream, folder.home.store)
    await streams.update_stream(_opened(info.config))
    _delete(snapshot)


def _require_room(folder: ArchiveFolder, stream_bytes: int) -> None:
    """For the snapshot and the broker's own copy of it, each of which is compressed to less than half."""
    needed_mb = stream_bytes // 2**20 + SPARE_MB
    if (free_mb := disks.free_mb(folder.home.store)) < needed_mb:
        raise RoostError(f"that needs {needed_mb:,} MB free in {folder.home.store}, which has {free_mb:,}")


def _delete(snapshot: Path) -> None:
    for path in (snapshot, snapshot.with_suffix(".new")):
        path.unlink(missing_ok=True)


def _closed(config: api.StreamConfig) -> api.StreamConfig:
    return config.evolve(subjects=[CLOSED])


def _opened(config: api.StreamConfig) -> api.StreamConfig:
    return config.evolve(subjects=[log.SUBJECT_PREFIX + ">"])


async def _save(connection: Nats, snapshot: Path) -> None:
    inbox, unfinished = await connection.subscribe(connection.new_inbox()), snapshot.with_suffix(".new")
    try:
        asked = {"deliver_subject": inbox.subject, "no_consumers": True, "chunk_size": CHUNK_BYTES}
        await jetstream.ask(
            connection,
            f"{api.DEFAULT_PREFIX}.STREAM.SNAPSHOT.{log.STREAM}",
            json.dumps(asked).encode(),
            PATIENCE_S,
        )
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            while (chunk := await inbox.next_msg(PATIENCE_S)).data:
                await asyncio.to_thread(file.write, chunk.data)
                if chunk.reply:
                    await connection.publish(chunk.reply)
        if (chunk.headers or {}).get(api.Header.STATUS, "204") != "204":
            raise RoostError(f"the broker broke off its snapshot of the log: {chunk.headers}")
    finally:
        await inbox.unsubscribe()
    await asyncio.to_thread(syncing.sync, [str(unfinished)])
    unfinished.replace(snapshot)
    await asyncio.to_thread(syncing.sync, [str(snapshot.parent)])


async def _restore(connection: Nats, snapshot: Path, config: api.StreamConfig, archived: int) -> None:
    if not snapshot.exists():
        # No commit is lost with it, only the fences, so each writer starts again.
        await connection.jetstream(timeout=PATIENCE_S).add_stream(config.evolve(first_seq=archived + 1))
        return
    asked = json.dumps({"config": config.as_dict(), "state": {}}).encode()
    begun = await jetstream.ask(
        connection, f"{api.DEFAULT_PREFIX}.STREAM.RESTORE.{log.STREAM}", asked, PATIENCE_S
    )
    with snapshot.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            await connection.request(begun["deliver_subject"], chunk, PATIENCE_S)
    try:
        await _finish(connection, begun["deliver_subject"], snapshot.stat().st_size)
    except APIError:
        # The pool must not stay without a log for the sake of a snapshot that the broker refuses.
        snapshot.unlink()
        raise


async def _finish(connection: Nats, subject: str, size_bytes: int) -> None:
    """A broker that has started again will never answer."""
    reconnects = connection.stats["reconnects"]
    patience_s = UNPACK_S + size_bytes / UNPACK_BYTES_PER_S
    asking = asyncio.create_task(jetstream.ask(connection, subject, b"", patience_s))
    try:
        while not (await asyncio.wait([asking], timeout=LOOK_S))[0]:
            if connection.stats["reconnects"] != reconnects:
                raise nats.errors.TimeoutError
        asking.result()
    finally:
        asking.cancel()


def _sync_stream(store: Path) -> None:
    """The broker does not sync what it restores."""
    if stream := blocks.streams(store).get(log.STREAM):
        syncing.sync(map(str, [*stream.rglob("*"), stream, stream.parent]))
        syncing.make_renames_safe([stream / "msgs", stream])
