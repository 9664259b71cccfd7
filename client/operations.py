"""Looking at how the pool itself is doing."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import datetime

from roost.client.answers import from_service
from roost.client.blocking import Blocking, blocking, blocking_iterator
from roost.client.views import AsyncViews
from roost.events.errors import NotNowError, RefusedError
from roost.protocol import history, operations
from roost.protocol.cancelling import end_tasks
from roost.protocol.connection import Connection
from roost.protocol.rows import LoggedEvent
from roost.protocol.selection import JobRange

RETRY_PAUSE_S = 1.0
# Lines about a job's end follow its last event closely.
LINGER_S = 0.3
_MAY_END = ("job_completed", "jobs_left_queue", "jobs_removed", "run_closed")


@dataclass(frozen=True)
class LogLine:
    """Something that one of the pool's processes logged."""

    at: datetime
    level: operations.Level
    service: str
    machine: str
    job: str | None
    text: str


class AsyncOperations:
    """`client.operations`."""

    def __init__(self, connection: Connection, views: AsyncViews) -> None:
        self._connection = connection
        self._views = views

    async def problems(self, *, last: int = 100, follow: bool = False) -> AsyncIterator[LogLine]:
        """The pool's alerts, warnings and errors, oldest first. For administrators."""
        request = operations.ReadProblems(None, last)
        while True:
            try:
                answer = json.loads(await self._connection.ask(request))
            except NotNowError:
                if not follow:
                    raise
                await asyncio.sleep(RETRY_PAUSE_S)
                continue
            for row in answer["lines"]:
                yield from_service(LogLine, row)
            if not follow and answer["through"] >= answer["end"]:
                return
            request = operations.ReadProblems(answer["through"])

    async def trace(self, job: str | int, *, follow: bool = True) -> AsyncIterator[LoggedEvent | LogLine]:
        """A job's events, and what services logged about it. `follow` goes on while it is in the queue."""
        jobs = JobRange.parse(str(job))
        async with contextlib.aclosing(self._lines(jobs)) as lines:  # type: ignore[type-var]
            past: list[LoggedEvent | LogLine] = [*await anext(lines)]
            position = await self._views.position()
            past += [event async for event in self._views.events(jobs, until=position)]
            for each in sorted(past, key=lambda each: each.at):
                yield each
            if follow:
                async for each in self._follow(jobs, position, lines):
                    yield each

    async def metrics(self) -> str:
        """In Prometheus's text format."""
        return (await self._connection.ask(operations.ReadMetrics())).decode()

    async def archive(self, before: datetime | None = None) -> history.Archived:
        """Move the commits before a time, or all, out of the broker into files. For administrators."""
        answer = await self._connection.ask(history.Archive(before.timestamp() if before else None))
        return history.Archived(**json.loads(answer))

    async def prune(self, before: datetime | None, *, trial: bool = False) -> history.Pruned:
        """Delete for good what had ended by a time, or with None by now. A `trial` only counts it."""
        answer = await self._connection.ask(history.Prune(before.timestamp() if before else None, trial))
        return history.Pruned(**json.loads(answer))

    async def forget(self, job: str | int, *, trial: bool = False) -> history.Forgotten:
        """Erase the text of ended jobs from the pool's folder, for good. A `trial` only checks and counts."""
        from roost.client import spool

        async def ask(is_trial: bool) -> history.Forgotten:
            answer = await self._connection.ask(history.Forget(JobRange.parse(str(job)), is_trial))
            return history.Forgotten(**json.loads(answer))

        home, planned = self._connection.home.folder, await ask(True)
        own = [name for name in planned.spools if spool.is_own_copy(home, name)]
        elsewhere = [name for name in planned.spools if "/" in name and name not in own]
        if not trial:
            # First, since a forgotten job no longer names its folder.
            await spool.delete_copies(own)
        return replace(
            planned if trial else await ask(False),
            spools=[name for name in planned.spools if name not in elsewhere],
            kept_spools=planned.kept_spools + elsewhere,
        )

    async def _follow(
        self, jobs: JobRange, position: int, lines: AsyncIterator[list[LogLine]]
    ) -> AsyncIterator[LoggedEvent | LogLine]:
        news: asyncio.Queue[LoggedEvent | LogLine | asyncio.Task[None]] = asyncio.Queue()

        async def pass_lines() -> None:
            async for some in lines:
                for line in some:
                    news.put_nowait(line)

        async def pass_events() -> None:
            seen = position
            if await self._views.queue(jobs, limit=1):
                async for event in self._views.events(jobs, after=seen, follow=True):
                    news.put_nowait(event)
                    seen = event.position
                    if event.type in _MAY_END and not await self._views.queue(jobs, limit=1):
                        break
            async for event in self._views.events(jobs, after=seen):
                news.put_nowait(event)
            await asyncio.sleep(LINGER_S)

        tasks = [asyncio.create_task(work) for work in (pass_lines(), pass_events())]
        for task in tasks:
            task.add_done_callback(news.put_nowait)
        try:
            while not isinstance(item := await news.get(), asyncio.Task):
                yield item
            item.result()
        finally:
            await end_tasks(tasks)

    async def _lines(self, jobs: JobRange) -> AsyncIterator[list[LogLine]]:
        """Each once, though a service that is asked anew tells all its past again."""
        seen: set[LogLine] = set()
        while True:
            has_begun = False
            try:
                async for page in self._connection.pages(operations.Trace(jobs)):
                    has_begun = True
                    lines = (from_service(LogLine, row) for row in json.loads(page))
                    yield (fresh := [line for line in lines if line not in seen])
                    seen.update(fresh)
            except RefusedError:
                # If it had begun, another head has taken the call.
                if not has_begun:
                    raise


class Operations(Blocking[AsyncOperations]):
    """`AsyncOperations` for code that is not asynchronous."""

    problems = blocking_iterator(AsyncOperations.problems)
    trace = blocking_iterator(AsyncOperations.trace)
    metrics = blocking(AsyncOperations.metrics)
    archive = blocking(AsyncOperations.archive)
    prune = blocking(AsyncOperations.prune)
    forget = blocking(AsyncOperations.forget)
