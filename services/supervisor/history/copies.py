"""Keeping a head's copy of the archive whole, and handing its files to readers and to the other heads."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.events.archive import catalog as catalogs
from roost.events.archive.catalog import Catalog, File, Index, Summary
from roost.events.archive.reading import PIECE_BYTES, READ_SUBJECT, PieceAsked, ask_piece, put_together
from roost.events.errors import ArchiveDamagedError, RoostError
from roost.events.models import Model
from roost.services.runtime.tasks import Tasks
from roost.services.supervisor.history.archive_folder import ArchiveFolder

STATUS_SUBJECT = "archive.status"
ANSWER_S = 3.0
PIECE_PATIENCE_S = 10.0
LOOK_S = 0.2
SPREAD_PATIENCE_S = 120.0

logger = logging.getLogger(__name__)


class StatusAsked(Model):
    generation: int
    """That of the catalog that the asker has seen."""
    files: list[File]
    """Those that the next catalog is to list. The head fetches them."""


class Status(Model):
    generation: int
    """That of the last catalog of which the head has every file, on disk."""
    cleared: int
    """The last edition of whose pruned and forgotten history the head's folder is clear."""
    has_files: bool
    trouble: str | None


class Copies:
    def __init__(self, connection: Nats, folder: ArchiveFolder, number: int, heads: int) -> None:
        self._connection, self._folder = connection, folder
        self.number, self.heads = number, heads
        self.generation = self.cleared = 0
        self.trouble: str | None = None
        self.has_news = asyncio.Event()
        self._adopting, self._fetching = asyncio.Lock(), asyncio.Lock()
        self._tasks = Tasks(lambda error: logger.warning("cannot copy a file of the archive: %s", error))

    @property
    def most(self) -> int:
        return self.heads // 2 + 1

    async def serve(self) -> None:
        subscribe = self._connection.subscribe
        await subscribe(READ_SUBJECT, queue="heads", cb=self._answering(self._piece_from_any_head))
        await subscribe(f"{READ_SUBJECT}.{self.number}", cb=self._answering(self._own_piece))
        await subscribe(f"{STATUS_SUBJECT}.{self.number}", cb=self._answering(self._status))

    async def read_catalog(self) -> tuple[Catalog, int]:
        """With its revision. If the brokers have lost it, this head's copy is put back."""
        while True:
            saved = await asyncio.to_thread(self._folder.catalog)
            summary, revision = await catalogs.read_for_change(self._connection)
            if summary.generation < saved.generation:
                await catalogs.replace(self._connection, saved, revision)
                continue
            try:
                return await self._complete(summary, saved), revision
            except ArchiveDamagedError:
                # The index may just have been replaced.
                if summary.index == (await catalogs.read(self._connection)).index:
                    raise

    async def _complete(self, summary: Summary, saved: Catalog) -> Catalog:
        if not summary.index:
            return summary.completed([])
        if summary.index == saved.index:
            return summary.completed(saved.indexed)
        await self.ensure(summary.index.file)
        return summary.completed(Index.unpack(await asyncio.to_thread(self._folder.read, summary.index.file)))

    async def adopt(self) -> Catalog:
        """Bring this head's folder up to the catalog."""
        async with self._adopting:
            catalog = await self._note_catalog()
            lacking = await asyncio.to_thread(list, (f for f in catalog.files if not self._folder.has(f)))
            if lacking:
                self.generation = 0
            for file in lacking:
                await self.ensure(file)
            await asyncio.to_thread(self._folder.sweep, catalog)
            if catalog.generation != self.generation:
                self.generation = catalog.generation
                if catalog.edition != self.cleared:
                    self.has_news.set()
            return catalog

    async def note_catalog(self) -> Catalog:
        """Take as much of it as the services need to start."""
        async with self._adopting:
            return await self._note_catalog()

    async def _note_catalog(self) -> Catalog:
        catalog, _ = await self.read_catalog()
        if catalog.generation > (await asyncio.to_thread(self._folder.catalog)).generation:
            await asyncio.to_thread(self._folder.save, catalog)
        await asyncio.to_thread(self._folder.mend_index, catalog)
        if catalog.end:
            await asyncio.to_thread(self._folder.keep_out_first_release)
        is_new = catalog.generation != self.generation or not self._folder.home.beginning_file.exists()
        if catalog.state and is_new:
            await self.ensure(catalog.state)
            await asyncio.to_thread(self._folder.begin_with, catalog.state)
        return catalog

    async def ensure(self, file: File) -> None:
        """Raises `ArchiveDamagedError` if neither this head nor another that answers has a sound copy."""
        if await asyncio.to_thread(self._folder.is_sound, file):
            return None
        async with self._fetching:
            if await asyncio.to_thread(self._folder.is_sound, file):
                return None
            was_there = (path := self._folder.path / file.name).exists()
            for other in self._numbers - {self.number}:
                if data := await self._fetch(file, other):
                    if was_there:
                        logger.warning("%s was damaged, and is copied from head %d", path, other)
                    return await asyncio.to_thread(self._folder.write, file, data)
            raise ArchiveDamagedError(path)

    async def statuses(self, catalog: Catalog, files: list[File] | None = None) -> dict[int, Status]:
        """Of the heads that answer, by number."""
        asked = StatusAsked(generation=catalog.generation, files=files or []).model_dump_json().encode()
        found = {}

        async def ask(number: int) -> None:
            with contextlib.suppress(nats.errors.Error):
                reply = await self._connection.request(f"{STATUS_SUBJECT}.{number}", asked, ANSWER_S)
                found[number] = Status.model_validate_json(reply.data)

        await asyncio.gather(*map(ask, self._numbers))
        return found

    async def spread(self, catalog: Catalog, files: list[File]) -> None:
        """Returns once most heads have these on disk, which is as safe as a commit is."""
        for file in files:
            deadline = asyncio.get_running_loop().time() + SPREAD_PATIENCE_S
            while True:
                statuses = await self.statuses(catalog, [file])
                if sum(status.has_files for status in statuses.values()) >= self.most:
                    break
                if len(statuses) < self.most or asyncio.get_running_loop().time() > deadline:
                    raise RoostError(
                        f"fewer than {self.most} of the {self.heads} heads can store the archive"
                    )
                await asyncio.sleep(LOOK_S)

    @property
    def _numbers(self) -> set[int]:
        return set(range(1, self.heads + 1))

    async def _fetch(self, file: File, head: int) -> bytes | None:
        ask = partial(ask_piece, self._connection, f"{READ_SUBJECT}.{head}", PIECE_PATIENCE_S)
        with contextlib.suppress(nats.errors.Error):
            return await put_together(file, ask)
        return None

    def _answering(self, answer: Callable[[bytes], Awaitable[bytes]]) -> Callable[[Msg], Awaitable[None]]:
        async def reply(message: Msg) -> None:
            await self._connection.publish(message.reply, await answer(message.data))

        async def receive(message: Msg) -> None:
            self._tasks.spawn(reply(message))

        return receive

    async def _piece_from_any_head(self, body: bytes) -> bytes:
        if not (asked := PieceAsked.model_validate_json(body)).offset or not self._folder.has(asked.file):
            try:
                await self.ensure(asked.file)
            except ArchiveDamagedError:
                return b""
        return await self._own_piece(body)

    async def _own_piece(self, body: bytes) -> bytes:
        asked = PieceAsked.model_validate_json(body)

        def read() -> bytes:
            with contextlib.suppress(OSError), (self._folder.path / asked.file.name).open("rb") as file:
                file.seek(asked.offset)
                return file.read(PIECE_BYTES)
            return b""

        return await asyncio.to_thread(read)

    async def _status(self, body: bytes) -> bytes:
        asked = StatusAsked.model_validate_json(body)
        if asked.generation > self.generation:
            self.has_news.set()
        lacking = [file for file in asked.files if not self._folder.has(file)]
        # A file has its name a moment before that name is on disk.
        is_busy = self._fetching.locked()
        if lacking and not is_busy:
            self._tasks.spawn(self.ensure(lacking[0]))
        status = Status(
            generation=self.generation,
            cleared=self.cleared,
            has_files=not lacking and not is_busy,
            trouble=self.trouble,
        )
        return status.model_dump_json().encode()
