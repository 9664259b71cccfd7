"""Access's shell: it follows the log, and does on threads whatever touches a user's folder."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from roost.events import commands, log
from roost.events import models as ev
from roost.events.commits import Cursor, Message, decode
from roost.events.home import Address, Home
from roost.services import snapshots
from roost.services.access import landing, notifying, user_logs
from roost.services.access.notices import Notice
from roost.services.access.records import Recorder
from roost.services.answering import Caller
from roost.services.settings import Settings
from roost.services.shell import Service

GATHER_S = 0.05
MARK_AFTER_S = 1.0
WRITE_AGAIN_S = 5.0
STOP_PATIENCE_S = 10.0
MAX_LANDING_THREADS = 16
NOTIFY_AGAIN_S = (1, 10, 60)

logger = logging.getLogger(__name__)


class Access(Service):
    """Lands the outputs of accepted runs in users' folders, and writes their user logs."""

    name = "access"

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        super().__init__(home, settings, address)
        self._take_over_log = self.declare_writer(f"{self.name}.{settings.machine}")
        self.answer(commands.SyncUserLogs, self._sync)
        self._landing_threads = ThreadPoolExecutor(MAX_LANDING_THREADS)
        self._news = asyncio.Event()
        self._unmarked = asyncio.Event()
        self._notices_owed = asyncio.Event()
        self._failing_channels: set[str] = set()
        self._hurry = asyncio.Event()
        self._callers_waiting = 0
        self._progress = asyncio.Condition()
        # The files have been dealt with up to this commit, and hold every record up to this position.
        self._handled_sequence = 0
        self._written_through = 0

    async def start(self) -> None:
        # Files get the mode that their job's umask gives, not ours.
        os.umask(0)
        self._writer = await self._take_over_log()
        self._recorder: Recorder
        self._cursor: Cursor
        self._recorder, self._cursor = await snapshots.load(self.home, self.name, self.connection) or (
            Recorder(),
            Cursor(),
        )
        self._snapshot_position = self._cursor.position
        arrivals = self.reader(self._cursor.sequence).read()
        end = await log.last_sequence(self.connection)
        while self._cursor.sequence < end:
            self._take_in(await anext(arrivals))
        self._written_through = self._recorder.written_through
        for run in self._recorder.pool.runs.values():
            if run.exit and run.exit.outbox and run.landing is None:
                self.spawn(self._land(run.exit))
        self._news.set()
        for work in (
            self._follow(arrivals),
            self._write_user_logs(),
            self._mark_now_and_then(),
            self._notify(),
        ):
            self.spawn(work)

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._catch_up_files(), STOP_PATIENCE_S)
        await self._save_snapshot()

    def _take_in(self, messages: list[Message]) -> list[ev.ExitAccepted]:
        to_land = []
        for message in messages:
            batch = decode(message, self._cursor)
            self._cursor = batch.end
            for position, event in enumerate(batch.events, batch.first_position):
                self._recorder.apply(event, position, batch.end.at)
                if isinstance(event, ev.ExitAccepted) and event.outbox:
                    to_land.append(event)
        if self._recorder.notices.owed:
            self._notices_owed.set()
        return to_land

    async def _follow(self, arrivals: AsyncIterator[list[Message]]) -> None:
        async for messages in arrivals:
            for accepted in self._take_in(messages):
                self.spawn(self._land(accepted))
            self._news.set()
            if self._cursor.position - self._snapshot_position > snapshots.EVERY_EVENTS:
                await self._save_snapshot()

    async def _land(self, accepted: ev.ExitAccepted) -> None:
        loop = asyncio.get_running_loop()
        self._writer.append([await loop.run_in_executor(self._landing_threads, landing.land, accepted)])

    async def _notify(self) -> None:
        """A crash between sending and recording repeats a message, which is better than dropping one."""
        owed, sent = self._recorder.notices.owed, set[Notice]()
        while True:
            self._notices_owed.clear()
            sent &= set(owed.values())
            for notice in [each for each in owed.values() if each not in sent]:
                problems = [
                    await self._send(notice, channel) for channel in notifying.channels(self.settings.notify)
                ]
                sent.add(notice)
                event = ev.NotificationSent(
                    occurred_at=time.time(),
                    cluster=notice.cluster,
                    proc=notice.proc,
                    cause=notice.cause,
                    problem="; ".join(filter(None, problems)) or None,
                )
                self._writer.append([event])
            await self._notices_owed.wait()

    async def _send(self, notice: Notice, channel: str) -> str | None:
        default_file = self.home.logs / "notifications.mbox"
        # A channel that is down is not waited for again with every message behind this one.
        for pause_s in (0,) if channel in self._failing_channels else (0, *NOTIFY_AGAIN_S):
            await asyncio.sleep(pause_s)
            problem = await asyncio.to_thread(
                notifying.send, notice, channel, self.settings.notify, default_file
            )
            if problem is None:
                self._failing_channels.discard(channel)
                return None
            logger.warning("cannot notify of %s: %s", notice.subject[:80], problem)
        self._failing_channels.add(channel)
        return problem

    async def _write_user_logs(self) -> None:
        in_doubt = True
        while await self._news.wait():
            self._news.clear()
            cursor, backlog, through = self._cursor, self._recorder.backlog, self._written_through
            new = self._recorder.records_after(through)
            complete = not new or await asyncio.to_thread(
                user_logs.append, list(backlog) if in_doubt else new, through, in_doubt
            )
            in_doubt = not complete
            if new and complete:
                self._written_through = new[-1].position
                self._unmarked.set()
            elif new:
                asyncio.get_running_loop().call_later(WRITE_AGAIN_S, self._news.set)
            async with self._progress:
                self._handled_sequence = cursor.sequence
                self._progress.notify_all()
            # While events pour in, a write for each few would cost more than the jobs do.
            if new and not self._callers_waiting:
                self._hurry.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), GATHER_S)

    async def _mark_now_and_then(self) -> None:
        while await self._unmarked.wait():
            await asyncio.sleep(MARK_AFTER_S)
            self._mark()

    def _mark(self) -> None:
        if self._unmarked.is_set():
            self._unmarked.clear()
            self._writer.append([ev.UserLogsWritten(occurred_at=time.time(), through=self._written_through)])

    async def _sync(self, request: commands.SyncUserLogs, caller: Caller) -> bytes:
        await self._catch_up_files()
        return b"{}"

    async def _catch_up_files(self) -> None:
        end = await log.last_sequence(self.connection)
        self._callers_waiting += 1
        self._hurry.set()
        try:
            async with self._progress:
                await self._progress.wait_for(lambda: self._handled_sequence >= end)
        finally:
            self._callers_waiting -= 1
        # Marked at once, so that the log stands still when the caller's work is over.
        self._mark()
        await self._writer.flush()

    async def _save_snapshot(self) -> None:
        self._snapshot_position = self._cursor.position
        frozen = snapshots.freeze((self._recorder, self._cursor))
        await asyncio.to_thread(snapshots.save, self.home, self.name, frozen, self._cursor)
