"""Whether the log is the one that a journal was written for. After a restore, or in a new pool, it is not."""

import asyncio
import contextlib

from nats.aio.client import Client as Nats

from roost.events import log, writer
from roost.events.commits import Cursor
from roost.events.errors import NoPoolError
from roost.protocol import sharing
from roost.protocol.connection import Connection
from roost.protocol.orders import CommitId
from roost.services.worker.runs.records import Position

RETRY_PAUSE_S = 1.0


async def has_commit(connection: Nats, commit: CommitId) -> bool:
    return await log.may_agree_with(connection, Cursor(sequence=commit[0], commit_id=commit[1]))


async def stored_through(connection: Nats, position: Position) -> float | None:
    """The time of the last report in the log from the position's machine. None if this is another log."""
    if position.machine is None:
        return 0.0
    last = await writer.last_commit(connection, f"worker.{position.machine}")
    through = last.written.occurred_at if last else 0.0
    is_own = await has_commit(connection, position.commit) if position.commit else last is not None
    return through if is_own and through >= position.stored_through else None


async def until_whole(pool: Connection) -> None:
    """A log that lacks something may be half restored. No scheduler answers until that is done."""
    try:
        while True:
            with contextlib.suppress(NoPoolError):
                await pool.ask(sharing.ListReservations())
                return
            await asyncio.sleep(RETRY_PAUSE_S)
    finally:
        await pool.close()
