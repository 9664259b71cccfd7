"""`roost backup`: copying a pool while it runs.

First the archive's files are copied, then the log is read on up to one commit, and then the Object Store.
Nothing is deleted from the store meanwhile, so it holds every object that the pool needed as of that commit.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, BinaryIO, TypeVar

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import ServiceUnavailableError

from roost.events import log
from roost.events.archive import reading
from roost.events.archive.catalog import Catalog, File
from roost.events.errors import ArchiveDamagedError, NoPoolError, RoostError
from roost.events.retrying import RETRY_PAUSE_S, insist
from roost.events.writer import LastCommit, last_commit
from roost.protocol.addresses import read_address
from roost.protocol.home import Home
from roost.protocol.loop_transport import connect_once
from roost.services.runtime import launch, objects, roster
from roost.services.runtime.heads import read_head
from roost.services.supervisor.backups import backup_file
from roost.services.supervisor.backups.backup_file import Header, Writer
from roost.services.supervisor.backups.incremental import BackupFolder
from roost.services.supervisor.broker import damage, find_broker
from roost.services.supervisor.settings_sources import Sources

MESSAGES_AT_ONCE = 64
PATIENCE_S = 30
# For the other heads' brokers to learn that a backup runs.
SPREAD_S = 0.5

T = TypeVar("T")


async def write(home: Home, file: BinaryIO, folder: BackupFolder | None = None) -> int:
    """Returns the bytes of the stored files. With a `folder`, the archive goes there, unless it is there."""
    if not home.is_running() or not home.supervisor_address_file.exists():
        raise NoPoolError(f"{home.why_not_running()} A backup is made on a head, while it is up.")
    await _require_whole(home)
    _, connection = await connect_once(read_address(home.supervisor_address_file))
    try:
        return await _write(home, connection, file, folder)
    except (nats.errors.Error, TimeoutError) as error:
        raise RoostError(f"the broker did not see the backup through ({error!r}); try again") from None
    finally:
        with contextlib.suppress(nats.errors.Error, OSError):
            await connection.close()


async def _require_whole(home: Home) -> None:
    """The broker passes over a bad record in silence."""
    broker = find_broker.find(launch.settings_in_use(home).broker, lambda text: None)
    if faults := (await damage.find(home, broker)).beyond_writes_under_way():
        raise RoostError(f"{'; '.join(faults)}. {damage.remedy(home, read_head(home).replicas)}")


async def _write(home: Home, connection: Nats, file: BinaryIO, folder: BackupFolder | None) -> int:
    async def say_so(message: Msg) -> None:
        await connection.publish(message.reply)

    head, streams, settings_file = read_head(home), connection.jetstream(), Sources.read(home).file
    await connection.subscribe(objects.BACKUP_SUBJECT, cb=say_so)
    await asyncio.sleep(SPREAD_S * (head.replicas > 1))
    archive = await asyncio.wait_for(reading.whole_catalog(connection), PATIENCE_S)
    fences = await _patiently(lambda: _archived_fences(connection, archive))
    end = await asyncio.wait_for(log.last_sequence(connection), PATIENCE_S)
    admitted = (await _patiently(lambda: roster.read(connection)))[0] if head.authority else None
    try:
        settings = settings_file.read_text("utf-8-sig", "surrogateescape") if settings_file else None
    except OSError as error:
        raise RoostError(f"cannot read the settings in {settings_file}: {error.strerror}") from None
    header = Header(
        format="roost-backup",
        version=backup_file.VERSION if archive.files else 1,
        made_at=time.time(),
        settings=settings,
        head=head if head.authority else None,
        roster=admitted,
        archive=archive,
        is_incremental=folder is not None,
    )
    writer, object_bytes = Writer(file, header), 0
    for listed in archive.files:
        if folder is None:
            writer.add_file(listed.name, await _archive_file(connection, listed))
        elif not await asyncio.to_thread(folder.has, listed):
            folder.keep(listed, await _archive_file(connection, listed))
    async for entry in _commits(connection, archive.end, end):
        headers = {api.Header.MSG_ID.value: entry.commit_id} if entry.commit_id else {}
        fences.pop(entry.writer, None)
        headers[log.STORED_AT_HEADER] = repr(entry.stored_at)
        writer.add(log.STREAM, log.SUBJECT_PREFIX + entry.writer, headers, entry.body)
    for name, fence in fences.items():
        body, headers = fence.renewal(name)
        writer.add(log.STREAM, log.SUBJECT_PREFIX + name, _lasting(headers), body)
    for name in [each.config.name or "" for each in await _patiently(streams.streams_info)]:
        if name.startswith("OBJ_"):
            async for message in _messages(connection, name):
                object_bytes += len(message.data)
                headers = _lasting(message.headers or {})
                # An interrupted upload may have stored a chunk twice, and a restore would drop the second.
                headers.pop(api.Header.MSG_ID, None)
                writer.add(name, message.subject, headers, message.data)
    writer.finish()
    return object_bytes


async def _archived_fences(connection: Nats, archive: Catalog) -> dict[str, LastCommit]:
    """The writers' last commits that are archived. A restored stream lacks them, and gets renewals."""
    if not archive.end:
        return {}
    state = (await log.current_info(connection, log.STREAM, PATIENCE_S, log.SUBJECT_PREFIX + ">")).state
    names = [subject.removeprefix(log.SUBJECT_PREFIX) for subject in state.subjects or ()]
    found = {name: await last_commit(connection, name) for name in names}
    return {name: last for name, last in found.items() if last and last.sequence <= archive.end}


async def _archive_file(connection: Nats, file: File) -> bytes:
    try:
        return await asyncio.wait_for(reading.fetch(connection, file), PATIENCE_S)
    except ArchiveDamagedError:
        if file in (await reading.whole_catalog(connection)).files:
            raise
        raise RoostError("the archive was changed while it was being copied; try again") from None


async def _commits(connection: Nats, after: int, end: int) -> AsyncIterator[log.Entry]:
    reader = log.LogReader(connection, after)
    async with contextlib.aclosing(reader.read()) as arrivals:
        while reader.sequence < end:
            async with asyncio.timeout(PATIENCE_S):
                entries = await anext(arrivals)
            for entry in entries:
                if entry.sequence <= end:
                    yield entry


async def _patiently(ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """The brokers may be electing a leader."""
    return await asyncio.wait_for(insist(ask), PATIENCE_S)


def _lasting(headers: dict[str, str]) -> dict[str, str]:
    """Without the conditions on which it was stored."""
    return {key: value for key, value in headers.items() if "Nats-Expected" not in key}


async def _messages(connection: Nats, stream: str) -> AsyncIterator[Msg]:
    """What the stream holds now."""
    streams = connection.jetstream(timeout=PATIENCE_S)
    state = (await _patiently(lambda: log.current_info(connection, stream, PATIENCE_S))).state
    end = state.last_seq
    if not state.messages:
        return
    config = api.ConsumerConfig(
        ack_policy=api.AckPolicy.NONE, inactive_threshold=log.CONSUMER_IDLE_S, mem_storage=True
    )
    consumer = await _patiently(lambda: streams.add_consumer(stream, config))
    inbox = connection.new_inbox().encode()
    puller, count = await streams.pull_subscribe_bind(consumer.name, stream, inbox_prefix=inbox + b"."), 0
    while True:
        for message in await _fetch(puller, max(1, min(MESSAGES_AT_ONCE, state.messages - count))):
            place, count = message.metadata, count + 1
            if place.sequence.consumer != count:
                raise RoostError("the broker dropped a message on its way to the backup; try again")
            if place.sequence.stream <= end:
                yield message
            # An upload that fails takes its chunks away, and they may have been the last.
            if place.sequence.stream >= end or not place.num_pending:
                return


async def _fetch(puller: JetStreamContext.PullSubscription, most: int) -> list[Msg]:
    """A consumer that is on another head may not be known here yet."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with contextlib.suppress(ServiceUnavailableError):
                return await puller.fetch(most, PATIENCE_S)
            await asyncio.sleep(RETRY_PAUSE_S)
