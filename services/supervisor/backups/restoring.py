"""`roost restore` checks a backup and leaves it in the folder; the next `roost up` fills the streams from it.

So the new pool's address and number of heads are whatever that `up` says. The filling can be cut short at
any point and goes on from there. No head starts a service until it is done.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import tempfile
from collections import Counter
from pathlib import Path

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api

from roost.events import log
from roost.events.archive import catalog
from roost.events.archive.catalog import Catalog
from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.services.platform import syncing
from roost.services.runtime import objects, roster
from roost.services.runtime.heads import Head
from roost.services.supervisor import sharing
from roost.services.supervisor.backups import backup_file, incremental
from roost.services.supervisor.backups.backup_file import Header, Message
from roost.services.supervisor.health import watchdog
from roost.services.supervisor.history import trimming
from roost.services.supervisor.history.archive_folder import ArchiveFolder

DONE_KEY = "restored"
MESSAGES_AT_ONCE = 64
PATIENCE_S = 30
RETRY_PAUSE_S = 0.5
MAX_FAILURES = 20

logger = logging.getLogger(__name__)


def prepare(home: Home, source: Path) -> Header:
    """Nothing is changed unless the whole backup is sound."""
    _require_empty(home)
    try:
        source = incremental.BackupFolder(source).latest() if source.is_dir() else source
        header, messages = backup_file.read(source, source)
        sum(1 for _ in messages)
    except OSError as error:
        raise RoostError(f"cannot read {source}: {error.strerror}") from None
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=home.path, prefix=".restoring-") as copy:
        incremental.copy_whole(source, copy)
        copy.flush()
        os.fsync(copy.fileno())
        _require_empty(home)
        if header.settings is not None and not home.settings_file.exists():
            write_private(home.settings_file, header.settings.encode(errors="surrogateescape"))
        if header.head:
            write_private(
                home.head_file, header.head.model_copy(update={"number": 1}).model_dump_json().encode()
            )
        if header.roster:
            write_private(home.roster_file, header.roster.model_dump_json().encode())
        os.link(copy.name, home.restore_file)
    syncing.sync([str(home.path), str(home.path.parent)])
    return header


async def finish(home: Home, head: Head, connection: Nats) -> None:
    """Fill the streams if the backup is here, or else wait for the head that has it."""
    failures = 0
    while home.restore_file.exists() or (head.is_restored and head.replicas > 1):
        try:
            if not await _is_done(connection):
                if not home.restore_file.exists():
                    await asyncio.sleep(RETRY_PAUSE_S)
                    continue
                await _fill(home, connection)
                await watchdog.bucket(connection).put(DONE_KEY, b"")
        except nats.errors.Error as error:
            failures += home.restore_file.exists()
            if getattr(error, "err_code", None) in objects.STORE_FULL_CODES or failures >= MAX_FAILURES:
                raise RoostError(
                    f"cannot take the backup in: {error}. Make room on the disk or raise `object_store`; "
                    "`roost up` goes on from there."
                ) from None
            logger.info("the restore goes on after %r", error)
            await asyncio.sleep(RETRY_PAUSE_S)
        else:
            if home.restore_file.exists():
                write_private(home.restored_file, b"")
                home.restore_file.unlink()
            return


def _require_empty(home: Home) -> None:
    taken = (home.head_file, home.login_file, home.restore_file)
    if home.is_running() or sharing.has_log(home) or any(file.exists() for file in taken):
        raise RoostError(f"{home.path} holds a pool already. Set ROOST_HOME to a new folder.")


async def _is_done(connection: Nats) -> bool:
    with contextlib.suppress(nats.js.errors.KeyNotFoundError):
        await watchdog.bucket(connection).get(DONE_KEY)
        return True
    return False


async def _fill(home: Home, connection: Nats) -> None:
    streams, numbers = connection.jetstream(timeout=PATIENCE_S), Counter[str]()
    header, messages = backup_file.read(home.restore_file, home.restore_file)
    stored: dict[str, int] = {}
    await _fill_archive(home, connection, header.archive)
    numbers[log.STREAM] = header.archive.end
    messages = (message for message in messages if message.envelope.stream != backup_file.ARCHIVE)

    async def publish(message: Message, after: int) -> None:
        headers = message.envelope.headers | {api.Header.EXPECTED_LAST_SEQUENCE.value: str(after)}
        await streams.publish(message.envelope.subject, message.body, headers=headers)

    while batch := list(itertools.islice(messages, MESSAGES_AT_ONCE)):
        missing = []
        for message in batch:
            if (name := message.envelope.stream) not in stored:
                stored[name] = (await streams.stream_info(name)).state.last_seq
            if numbers[name] >= stored[name]:
                missing.append((message, numbers[name]))
            numbers[name] += 1
        for result in await asyncio.gather(*itertools.starmap(publish, missing), return_exceptions=True):
            if result:
                raise result
    if header.roster:
        await streams.publish(f"$KV.{roster.BUCKET}.{roster.KEY}", header.roster.model_dump_json().encode())


async def _fill_archive(home: Home, connection: Nats, archive: Catalog) -> None:
    if not archive.files:
        return
    folder, files = ArchiveFolder(home), {file.name: file for file in archive.files}
    _, messages = backup_file.read(home.restore_file, home.restore_file)
    of_files = itertools.takewhile(lambda message: message.envelope.stream == backup_file.ARCHIVE, messages)
    for name, pieces in itertools.groupby(of_files, lambda message: message.envelope.subject):
        await asyncio.to_thread(folder.write, files[name], b"".join(piece.body for piece in pieces))
    # The new stream has none of these commits, and this folder has never held a forgotten job.
    changes = {"trimmed": archive.end, "spoilt": {}, "is_converting": False, "erasures": []}
    folder.save(archive := archive.model_copy(update=changes))
    await catalog.replace(connection, archive, 0)
    await trimming.skip_to(connection, archive.end)
