"""Answering the projector's requests from an exported log or a user log, in this process and with no pool."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

from roost.events import commits, export
from roost.events.commits import Cursor, Message
from roost.events.errors import RoostError
from roost.projections import answers, paging, pruned, userlog
from roost.projections.log_files import htcondor_files
from roost.projections.projection import Projection
from roost.projections.sandbox import Sandbox, Task
from roost.protocol import calls, queries
from roost.protocol.rows import RebuildProgress

BATCH_BYTES = 32 * 1024 * 1024
BATCH_EVENTS = 100_000


class LogFile:
    """A source for `AsyncViews`: an exported log, HTCondor's files, or commits. "Now" is its last event."""

    def __init__(
        self, log: str | os.PathLike[str] | Iterable[Message], *more: str | os.PathLike[str]
    ) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="roost-log-"))
        self._remove_files = weakref.finalize(self, shutil.rmtree, self._root, ignore_errors=True)
        self._log = self._as_file(log) if isinstance(log, str | os.PathLike) else list(log)
        paths = [self._log, *map(self._as_file, more)] if isinstance(self._log, Path) else []
        self._user_logs = htcondor_files(paths)
        self._sandbox_in_use = asyncio.Lock()
        self._projection = self._project()

    def close(self) -> None:
        """Delete the temporary files now rather than when this is dropped."""
        self._remove_files()

    async def ask(self, request: calls.Request) -> bytes:
        return b"".join([page async for page in self.pages(request)])

    def pages(self, request: calls.Request) -> AsyncGenerator[bytes]:
        match request:
            case queries.AwaitEvents():
                raise RoostError("an exported log gets no new events, so it cannot be followed")
            case queries.ExportLog() if self._user_logs:
                raise RoostError("a user log cannot be exported, as it lacks much that a pool's log has")
            case queries.Rebuild():
                return self._rebuild()
            case queries.ExportLog():
                return self._export()
            case queries.Query() if request.at is not None or isinstance(request, queries.RunSql):
                return self._in_sandbox(request)
        return paging.snapshot_pages(self._projection.snapshot(0, answers.needs(request)), request)

    def _as_file(self, name: str | os.PathLike[str]) -> Path:
        """A pipe can be read only once, so it is copied."""
        path = Path(name)
        if not path.is_fifo():
            return path
        copy = Path(tempfile.mkdtemp(dir=self._root), path.name)
        with path.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy

    def _messages(self) -> Iterator[Message]:
        return export.read(self._log) if isinstance(self._log, Path) else iter(self._log)

    def _project(self) -> Projection:
        if self._user_logs:
            return self._project_user_logs()
        projection = Projection(self._root)
        batch: list[Message] = []
        size = 0
        for message in self._messages():
            # A file may have been changed by anyone, so no writer's commits are taken on trust.
            commits.decode(message, Cursor())
            batch.append(message)
            size += len(message.body)
            if size >= BATCH_BYTES:
                projection.ingest(batch)
                batch, size = [], 0
        projection.ingest(batch)
        return projection

    def _project_user_logs(self) -> Projection:
        projection = Projection(self._root)
        for _, batches in groupby(
            userlog.batches(self._user_logs), lambda batch: batch.end.position // BATCH_EVENTS
        ):
            projection.ingest_batches(batches)
        return projection

    @cached_property
    def _sandbox(self) -> Sandbox:
        return Sandbox(self._root, self._root / "spill")

    async def _in_sandbox(self, request: queries.Query) -> AsyncGenerator[bytes]:
        with contextlib.closing(self._projection.snapshot(0)) as snapshot:
            position = pruned.locate_kept(snapshot, request.at)
        copy = self._projection.copy()
        with tempfile.TemporaryDirectory(dir=self._root) as folder:
            task = Task(request, await asyncio.to_thread(copy.files), position, None, Path(folder, "answer"))
            async with self._sandbox_in_use:
                await paging.interruptible(lambda: self._sandbox.run(task), self._sandbox.interrupt)
            async for page in paging.file_pages(task.output):
                yield page

    async def _rebuild(self) -> AsyncGenerator[bytes]:
        self._projection = await asyncio.to_thread(self._project)
        cursor = self._projection.cursor
        yield calls.encode(RebuildProgress(cursor.sequence, cursor.sequence, cursor.position)) + b"\n"

    async def _export(self) -> AsyncGenerator[bytes]:
        writers = Counter(message.writer for message in self._messages())
        yield export.header(
            writers.total(), self._projection.cursor.position, commits.REMAINS_WRITER in writers
        )
        for page in paging.to_pages(map(export.line, self._messages())):
            yield page
