"""The Object Store: inputs, outputs, checkpoints and inherited environments.

Objects are in NATS's own format, but not moved by nats-py, which cannot pace or resume a transfer, and leaves
the chunks of an interrupted one with no name. Here a chunk's subject holds its object's name.
"""

import asyncio
import base64
import contextlib
import hashlib
import io
import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TypeVar

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from roost.events.jetstream import NO_MESSAGE_CODE, subjects_from
from roost.events.log import current_info
from roost.protocol.addresses import Address
from roost.services.runtime.bulk_link import (
    CHUNK_BYTES,
    MAX_PATIENCE_S,
    RETRY_PAUSE_S,
    BulkLink,
    InterruptedTransferError,
)

BUCKET = "roost"
STREAM = f"OBJ_{BUCKET}"
# A backup answers here for as long as it runs.
BACKUP_SUBJECT = "backup.running"
MAX_CACHED_ENVIRONMENTS = 64
DELETED_AT_ONCE = 32
STORE_FULL_CODES = (10023, 10077)
CONSUMER_IDLE_S = 60
PULL_EXPIRES_S = 5
# A broker counts a chunk that fails its checksum, and never sends it.
MAX_EMPTY_PULLS = 3
_CHUNKS, _DESCRIPTIONS = f"$O.{BUCKET}.C", f"$O.{BUCKET}.M"

T = TypeVar("T")


class ObjectError(Exception):
    """An object is missing or damaged, or there is no room for it. Trying again at once will not help."""


class StoreFullError(ObjectError):
    def __init__(self) -> None:
        super().__init__("the Object Store is full; raise the `object_store` setting")


class Room(NamedTuple):
    free_bytes: int
    total_bytes: int


def stored_size(size_bytes: int) -> int:
    """At most what an object takes, with its subjects, headers and description."""
    return size_bytes + size_bytes // 200 + 2048


async def create_bucket(
    connection: Nats, max_bytes: int | None, default_bytes: int, replicas: int = 1
) -> None:
    """The bucket has a limit of its own, so that it cannot fill the disk under the log."""
    streams = connection.jetstream()
    try:
        config = (await streams.stream_info(STREAM)).config
    except NotFoundError:
        await streams.create_object_store(BUCKET, max_bytes=max_bytes or default_bytes, replicas=replicas)
        return
    # A smaller limit than what is stored would make the broker drop the oldest chunks.
    wanted = max(max_bytes or 0, (await streams.stream_info(STREAM)).state.bytes)
    if max_bytes and wanted != config.max_bytes:
        await streams.update_stream(config, max_bytes=wanted)


class Objects:
    """Transfers wait out a broker that is away, and go on from where they were."""

    def __init__(self, address: Address) -> None:
        self._link = BulkLink(address)
        self._environments: dict[str, dict[str, str]] = {}

    async def close(self) -> None:
        await self._link.close()

    async def put(self, name: str, source: io.BufferedIOBase) -> None:
        size_bytes = source.seek(0, os.SEEK_END)
        if size_bytes > CHUNK_BYTES:
            await self._link.persist(partial(_purge_chunks, name))
            # Refused now, it does not first take the room that smaller ones could have used.
            if stored_size(size_bytes) > (await self.room()).free_bytes:
                raise StoreFullError
        digest = await _file_work(size_bytes, partial(sha256_of, source))
        try:
            while not await self._put_chunks(nuid := f"{_token(name)}.{os.urandom(8).hex()}", source):
                await self._link.persist(partial(_purge_chunks, name))
            info = api.ObjectInfo(
                name=name,
                bucket=BUCKET,
                nuid=nuid,
                size=size_bytes,
                chunks=-(-size_bytes // CHUNK_BYTES),
                digest=_digest_text(digest),
                mtime=datetime.now(UTC).isoformat(),
                options=api.ObjectMetaOptions(max_chunk_size=CHUNK_BYTES),
            )
            subject, body = f"{_DESCRIPTIONS}.{_token(name)}", json.dumps(info.as_dict()).encode()
            await self._link.persist(partial(_publish, subject, [(body, {api.Header.ROLLUP.value: "sub"})]))
        except StoreFullError:
            await self._link.persist(partial(_purge_chunks, name))
            raise

    async def get(self, name: str, target: io.BufferedIOBase) -> None:
        if (info := await self._link.persist(partial(_describe, name))) is None:
            raise ObjectError("it is not in the Object Store")
        target.seek(0)
        target.truncate()
        download, digest = _Download(info), hashlib.sha256()

        def keep(chunks: list[bytes]) -> None:
            for chunk in chunks:
                digest.update(chunk)
                target.write(chunk)
            target.flush()

        while download.chunks_left:
            try:
                async with self._link.window(max(1, (info.size or 0) - target.tell())) as count:
                    chunks = await self._link.attempt(partial(download.next_chunks, count))
            except InterruptedTransferError:
                continue
            await _file_work(info.size or 0, partial(keep, chunks))
        if _digest_text(digest.digest()) != info.digest:
            raise ObjectError("its checksum is wrong")
        target.seek(0)

    async def environment(self, name: str | None) -> dict[str, str]:
        """The inherited variables stored under a name. Many jobs share each, so they are cached."""
        if name is None:
            return {}
        if name not in self._environments:
            await self.get(name, text := io.BytesIO())
            if len(self._environments) >= MAX_CACHED_ENVIRONMENTS:
                del self._environments[next(iter(self._environments))]
            self._environments[name] = json.load(text)
        return self._environments[name]

    async def has(self, name: str) -> bool:
        return await self._link.persist(partial(_describe, name)) is not None

    async def names(self) -> set[str]:
        """Of every object, whole or not. Among very many, some may be missed while others are deleted."""
        subjects: set[str] = set()
        offset, total = 0, 1
        while offset < total:
            page, total = await self._link.persist(partial(_subjects, offset))
            subjects.update(page)
            offset = offset + len(page) if page else total
        parts = (subject.split(".") for subject in subjects)
        named = (each[3] for each in parts if each[2] == "M" or len(each) == 5)
        return {base64.urlsafe_b64decode(token).decode() for token in named}

    async def room(self) -> Room:
        info = await self._link.persist(partial(_stream_info, None))
        total_bytes = info.config.max_bytes or 0
        return Room(total_bytes - info.state.bytes, total_bytes)

    async def delete(self, *names: str) -> None:
        for first in range(0, len(names), DELETED_AT_ONCE):
            # A backup has copied the log as it was earlier, when an object may still have been needed.
            while await self._link.persist(_backup_runs):
                await asyncio.sleep(RETRY_PAUSE_S)
            await self._link.persist(partial(_purge_all, names[first : first + DELETED_AT_ONCE]))

    async def _put_chunks(self, nuid: str, source: io.BufferedIOBase) -> bool:
        """False if an interruption has left them with a gap or a repeat."""
        subject, size_bytes = f"{_CHUNKS}.{nuid}", source.seek(0, os.SEEK_END)
        sent, was_interrupted = 0, False

        def read(first: int, count: int) -> list[tuple[bytes, dict[str, str]]]:
            source.seek(first * CHUNK_BYTES)
            ids = (f"{nuid}.{number}" for number in range(first, first + count))
            return [(source.read(CHUNK_BYTES), {api.Header.MSG_ID.value: each}) for each in ids]

        while sent * CHUNK_BYTES < size_bytes:
            try:
                async with self._link.window(size_bytes - sent * CHUNK_BYTES) as count:
                    messages = await _file_work(size_bytes, partial(read, sent, count))
                    await self._link.attempt(partial(_publish, subject, messages))
                sent += count
            except InterruptedTransferError:
                if (stored := await self._link.persist(partial(_count_in_order, subject))) is None:
                    return False
                sent, was_interrupted = stored, True
        return not was_interrupted or await self._link.persist(partial(_count_in_order, subject)) == sent


class _Download:
    """Pulls an object's chunks in order, with a new consumer after any doubt."""

    def __init__(self, info: api.ObjectInfo) -> None:
        self._subject = f"{_CHUNKS}.{info.nuid}"
        self._chunks = self.chunks_left = info.chunks or 0
        self._consumer: str | None = None
        self._last_sequence = self._deliveries = self._empty_pulls = 0

    async def next_chunks(self, most: int, connection: Nats) -> list[bytes]:
        streams = _streams(connection)
        if self._chunks == 1:
            if (only := await _last_message(self._subject, connection)) is None:
                raise ObjectError("it is not in the Object Store")
            self.chunks_left = 0
            return [only.data or b""]
        consumer, self._consumer = self._consumer or await self._add_consumer(streams), None
        count = min(most, self.chunks_left)
        messages = await self._pull(connection, consumer, count)
        if len(messages) < count and await _count(self._subject, connection) < self._chunks:
            raise ObjectError("part of it is not in the Object Store")
        self._empty_pulls = 0 if messages else self._empty_pulls + 1
        if self._empty_pulls >= MAX_EMPTY_PULLS:
            raise ObjectError("part of it is damaged in the Object Store; run `roost doctor` on the head")
        if len(messages) == self.chunks_left:
            await connection.publish(f"$JS.API.CONSUMER.DELETE.{STREAM}.{consumer}")
        # Nothing is awaited from here on, so chunks are never counted and then lost.
        self._consumer = consumer if len(messages) == count else None
        self.chunks_left -= len(messages)
        self._last_sequence = messages[-1].metadata.sequence.stream if messages else self._last_sequence
        return [message.data for message in messages]

    async def _add_consumer(self, streams: JetStreamContext) -> str:
        self._deliveries = 0
        consumer = await streams.add_consumer(
            STREAM,
            filter_subject=self._subject,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._last_sequence + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=CONSUMER_IDLE_S,
            mem_storage=True,
        )
        return consumer.name

    async def _pull(self, connection: Nats, consumer: str, count: int) -> list[Msg]:
        messages: list[Msg] = []
        inbox = await connection.subscribe(connection.new_inbox())
        pull = json.dumps({"batch": count, "expires": PULL_EXPIRES_S * 10**9}).encode()
        try:
            await connection.publish(f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer}", pull, inbox.subject)
            while len(messages) < count:
                message = await inbox.next_msg(None)
                self._deliveries += 1
                if not message.reply or message.metadata.sequence.consumer != self._deliveries:
                    break
                messages.append(message)
        finally:
            if connection.is_connected:
                await inbox.unsubscribe()
        return messages


def sha256_of(file: io.BufferedIOBase) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()


async def _file_work(size_bytes: int, work: Callable[[], T]) -> T:
    """For a small object it is done on the spot, as a thread would cost more."""
    return work() if size_bytes <= CHUNK_BYTES else await asyncio.to_thread(work)


def _digest_text(digest: bytes) -> str:
    return f"SHA-256={base64.urlsafe_b64encode(digest).decode()}"


def _token(name: str) -> str:
    return base64.urlsafe_b64encode(name.encode()).decode()


def _streams(connection: Nats) -> JetStreamContext:
    """The link has a shorter patience of its own."""
    return connection.jetstream(timeout=2 * MAX_PATIENCE_S)


async def _publish(subject: str, messages: list[tuple[bytes, dict[str, str]]], connection: Nats) -> None:
    """In order, without waiting for each to be stored."""
    inbox = await connection.subscribe(connection.new_inbox())
    try:
        for body, headers in messages:
            await connection.publish(subject, body, inbox.subject, headers)
        answers = [await inbox.next_msg(None) for _ in messages]
    finally:
        if connection.is_connected:
            await inbox.unsubscribe()
    for answer in answers:
        if not answer.data:
            raise ConnectionError("the Object Store has no leader")
        if error := json.loads(answer.data).get("error"):
            raise StoreFullError if error.get("err_code") in STORE_FULL_CODES else ConnectionError(error)


async def _backup_runs(connection: Nats) -> bool:
    with contextlib.suppress(NoRespondersError):
        await connection.request(BACKUP_SUBJECT, timeout=2 * MAX_PATIENCE_S)
        return True
    return False


async def _stream_info(subjects: str | None, connection: Nats) -> api.StreamInfo:
    return await current_info(connection, STREAM, 2 * MAX_PATIENCE_S, subjects)


async def _subjects(offset: int, connection: Nats) -> tuple[list[str], int]:
    # This raises where the page could be stale.
    await _stream_info(None, connection)
    return await subjects_from(connection, STREAM, f"$O.{BUCKET}.>", offset, 2 * MAX_PATIENCE_S)


async def _last_message(subject: str, connection: Nats) -> api.RawStreamMsg | None:
    message = await _last_message_known(subject, connection)
    # A broker that is cut off from the others denies what they have stored since.
    if message is None and (await _stream_info(None, connection)).config.num_replicas != 1:
        return await _last_message_known(subject, connection)
    return message


async def _last_message_known(subject: str, connection: Nats) -> api.RawStreamMsg | None:
    try:
        return await _streams(connection).get_last_msg(STREAM, subject)
    except NotFoundError as error:
        # A broker that is starting does not know the stream yet.
        if error.err_code != NO_MESSAGE_CODE:
            raise
    return None


async def _describe(name: str, connection: Nats) -> api.ObjectInfo | None:
    message = await _last_message(f"{_DESCRIPTIONS}.{_token(name)}", connection)
    return api.ObjectInfo.from_response(json.loads(message.data)) if message and message.data else None


async def _count(subject: str, connection: Nats) -> int:
    return ((await _stream_info(subject, connection)).state.subjects or {}).get(subject, 0)


async def _count_in_order(subject: str, connection: Nats) -> int | None:
    """None unless the last chunk is the one that the count says."""
    count, last = await _count(subject, connection), await _last_message(subject, connection)
    number = int((last.headers or {})[api.Header.MSG_ID].rpartition(".")[2]) if last else -1
    return count if count == number + 1 else None


async def _purge_all(names: tuple[str, ...], connection: Nats) -> None:
    """nats-py's delete leaves a marker for ever, and needs room in a bucket that may be full."""

    async def purge(name: str) -> None:
        if info := await _describe(name, connection):
            await _streams(connection).purge_stream(STREAM, subject=f"{_DESCRIPTIONS}.{_token(name)}")
            if "." not in info.nuid:  # Another NATS client stored it.
                await _streams(connection).purge_stream(STREAM, subject=f"{_CHUNKS}.{info.nuid}")
        await _purge_chunks(name, connection)

    await asyncio.gather(*map(purge, names))


async def _purge_chunks(name: str, connection: Nats) -> None:
    await _streams(connection).purge_stream(STREAM, subject=f"{_CHUNKS}.{_token(name)}.*")
