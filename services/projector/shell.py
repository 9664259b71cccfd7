"""The projector's shell."""

import asyncio
import contextlib
import gc
import logging
import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path

import duckdb

from roost.events import export, log
from roost.events.archive import catalog
from roost.events.commits import REMAINS_WRITER, Cursor, Message
from roost.events.errors import PrunedError, RoostError
from roost.projections import answers, editions, paging, pruned
from roost.projections.censoring import LogCensor
from roost.projections.projection import Projection
from roost.projections.sandbox import Task
from roost.projections.snapshot import Snapshot
from roost.protocol import calls, diagnosis, queries
from roost.protocol.calls import Caller
from roost.protocol.rows import RebuildProgress
from roost.services.projector import run_store_answers
from roost.services.projector.children import Children
from roost.services.projector.turns import Turns
from roost.services.projector.updater import Updater
from roost.services.runtime import topics
from roost.services.runtime.host import Host
from roost.services.runtime.service import Service

# Lets a burst of events reach a client that follows the log as one answer.
FOLLOW_PAUSE_S = 0.05
PROGRESS_EVERY_S = 0.2


logger = logging.getLogger(__name__)


class Projector(Service):
    """Folds the log into DuckDB tables, and answers queries from them. It writes no events."""

    name = "projector"

    _updater: Updater

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._children = Children(self.home.projections, self.settings)
        self._listing_turns, self._sql_turns = Turns(), Turns()
        self._copying = asyncio.Lock()
        self._successor: Updater | None = None
        self._rebuilding: asyncio.Task[None] | None = None
        self._verifying: asyncio.Task[None] | None = None
        for kind in answers.NEEDS:
            if kind is not queries.AwaitEvents:
                self.answer(kind, self._query)
        self.answer(queries.AwaitEvents, self._await_events)
        self.answer(queries.Rebuild, self._rebuild_with_progress)
        self.listen(topics.EDITIONS, self._hear_of_edition)
        self.answer(queries.ExportLog, self._export)
        self.answer(diagnosis.ReadTails, lambda *call: run_store_answers.pages(self.connection, *call))
        self.answer(diagnosis.ReadSamples, lambda *call: run_store_answers.pages(self.connection, *call))

    async def start(self) -> None:
        self._updater = Updater(self, await self._resume())
        self.on_reconnect.append(self._broker_returned)
        await self.start_listening()
        await self.take_lead()

    async def stop(self) -> None:
        self._children.close()
        self._updater.close()
        if self._updater.projection.is_intact():
            await self._updater.call(Projection.save)

    async def _query(self, request: calls.Request, caller: Caller) -> AsyncGenerator[bytes]:
        updater, begun = await self._caught_up(), False
        try:
            async with contextlib.aclosing(self._answer(updater, request, caller)) as pages:
                async for page in pages:
                    begun = True
                    yield page
        except (duckdb.Error, OSError, RoostError):
            # Files may be deleted at any moment, also just after they were checked.
            if begun or updater.projection.is_intact():
                raise
            async for page in self._answer(await self._caught_up(), request, caller):
                yield page

    async def _answer(
        self, updater: Updater, request: calls.Request, caller: Caller
    ) -> AsyncGenerator[bytes]:
        viewer = self._viewer(caller)
        if snapshot := await updater.call(
            lambda each: _snapshot_for(each, request, viewer, self.system.time())
        ):
            pages, most_s = paging.snapshot_pages(snapshot, request), self.settings.sql_timeout
        else:
            assert isinstance(request, queries.Query)
            pages, most_s = self._answer_in_child(updater, request, viewer), None
        if self.address.authority:
            turns = self._sql_turns if isinstance(request, queries.RunSql) else self._listing_turns
            pages = turns.taken_by(caller.user, pages, most_s)
        async with contextlib.aclosing(pages):
            async for page in pages:
                yield page

    def _viewer(self, caller: Caller) -> str | None:
        """The user from whom others' environments are hidden; None for one who may see everything."""
        return caller.user if self.address.authority and not caller.is_administrator else None

    async def _answer_in_child(
        self, updater: Updater, request: queries.Query, viewer: str | None
    ) -> AsyncGenerator[bytes]:
        snapshot, copy = await updater.call(
            lambda projection: (projection.snapshot(self.system.time()), projection.copy())
        )
        with contextlib.closing(snapshot):
            # One at a time, so that the threads which answer other queries are never all taken.
            async with self._copying:
                files = await asyncio.to_thread(copy.files)
            position = await paging.interruptible(
                lambda: pruned.locate_kept(snapshot, request.at), snapshot.connection.interrupt
            )
        with tempfile.TemporaryDirectory(prefix="answer-", dir=self.home.projections) as folder:
            now = snapshot.now if request.at is None else None
            task = Task(request, files, position, now, Path(folder, "answer"), viewer)
            await self._children.run(task)
            async for page in paging.file_pages(task.output):
                yield page

    async def _await_events(self, request: queries.AwaitEvents, caller: Caller) -> bytes:
        while True:
            updater = await self._caught_up()
            cursor = updater.projection.cursor
            if cursor.position != request.after:
                break
            await updater.receive(cursor.sequence + 1)
            await asyncio.sleep(FOLLOW_PAUSE_S)
        return b"".join([page async for page in self._query(request, caller)])

    async def _export(self, request: queries.ExportLog, caller: Caller) -> AsyncGenerator[bytes]:
        end = (await self._caught_up()).projection.cursor
        if end.sequence == 0:
            yield export.header(0, 0)
            return
        has_begun = False
        censor = None if (viewer := self._viewer(caller)) is None else LogCensor(viewer)
        async with contextlib.aclosing(log.LogReader(self.connection).read()) as arrivals:
            async for messages in arrivals:
                if not has_begun:
                    first, has_begun = messages[0], True
                    if (is_pruned := first.writer == REMAINS_WRITER) and not await self._log_agrees_with(end):
                        raise PrunedError
                    yield export.header(end.sequence - first.sequence + 1, end.position, is_pruned)
                shown: list[Message] = [message for message in messages if message.sequence <= end.sequence]
                if censor:
                    shown = await asyncio.to_thread(list, map(censor.censor, shown))
                for page in paging.to_pages(map(export.line, shown)):
                    yield page
                if messages[-1].sequence >= end.sequence:
                    return

    async def _rebuild_with_progress(self, request: queries.Rebuild, caller: Caller) -> AsyncGenerator[bytes]:
        caller.require_administrator()
        total, rebuilding = await log.last_sequence(self.connection), self._rebuild()
        done = False
        while not done:
            done = bool((await asyncio.wait([rebuilding], timeout=PROGRESS_EVERY_S))[0])
            updater = await self._caught_up() if done else self._successor
            cursor = updater.projection.cursor if updater else Cursor()
            total = max(total, cursor.sequence)
            yield calls.encode(RebuildProgress(cursor.sequence, total, cursor.position)) + b"\n"

    async def _caught_up(self) -> Updater:
        """A sound projection that holds all that the log did when this was called."""
        while True:
            end = await log.last_sequence(self.connection)
            if self._verifying:
                await asyncio.shield(self._verifying)
            updater = self._updater
            if not updater.projection.is_intact():
                logger.warning("files under %s were deleted or changed", self.home.projections)
                await asyncio.shield(self._rebuild())
            elif await updater.catch_up(end):
                return updater

    def _rebuild(self) -> asyncio.Task[None]:
        """Start a rebuild, or join the one under way. It goes on if nobody waits for it."""
        if self._rebuilding is None or self._rebuilding.done():
            self._rebuilding = self.spawn(self._replace_projection())
        return self._rebuilding

    async def _replace_projection(self) -> None:
        successor = self._successor = Updater(self, await self._new_projection())
        await successor.catch_up(await log.last_sequence(self.connection))
        await successor.call(Projection.save)
        old, self._updater, self._successor = self._updater, successor, None
        old.close()
        old.projection.discard()
        logger.info("rebuilt the projections from %d events", successor.projection.cursor.position)

    async def _resume(self) -> Projection:
        projection = await asyncio.to_thread(Projection.resume, self.home.projections)
        if not projection.cursor.sequence:
            await self._mark_edition(projection)
        elif not await self._can_go_on_from(projection):
            projection.discard()
            return await self._new_projection()
        return projection

    async def _new_projection(self) -> Projection:
        await self._mark_edition(projection := await asyncio.to_thread(Projection, self.home.projections))
        return projection

    async def _mark_edition(self, projection: Projection) -> None:
        """Before it reads anything."""
        editions.mark(projection.folder, (await catalog.read(self.connection)).edition)

    async def _can_go_on_from(self, projection: Projection) -> bool:
        """One of several heads may have been down while jobs were forgotten, and must not show them again."""
        erasures = (await catalog.read(self.connection)).erasures
        if self.address.other_urls and erasures and erasures[-1].edition > editions.of(projection.folder):
            return False
        return await self._log_agrees_with(projection.cursor)

    async def _hear_of_edition(self, edition: int) -> None:
        if edition > editions.of(self._updater.projection.folder):
            self._rebuild()
        else:
            # The files of a discarded projection go when nothing refers to it.
            gc.collect()

    def _broker_returned(self) -> None:
        self._verifying = self.spawn(self._verify(self._updater.received, self._verifying))

    async def _verify(self, last: Cursor, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        if not await self._log_agrees_with(last):
            await self._rebuild()

    async def _log_agrees_with(self, cursor: Cursor) -> bool:
        if not (agrees := await log.agrees_with(self.connection, cursor)):
            logger.warning("the log no longer holds commit %d as it was projected", cursor.sequence)
        return agrees


def _snapshot_for(
    projection: Projection, request: calls.Request, viewer: str | None, now: float
) -> Snapshot | None:
    """None if the request is SQL or about the past, which a child answers."""
    at = request.at if isinstance(request, queries.Query) else None
    if isinstance(request, queries.RunSql) or at not in (None, projection.cursor.position):
        return None
    return projection.snapshot(now if at is None else projection.cursor.at, answers.needs(request), viewer)
