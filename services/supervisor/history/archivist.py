"""Moving commits from the stream to the archive. Each head has an archivist, and any of them may do any step.

A segment is written on most heads, then listed in the catalog, and trimmed from the stream once every
head has it.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client as Nats

from roost.events import log
from roost.events.archive import catalog as catalogs
from roost.events.archive import segments
from roost.events.archive.catalog import Catalog
from roost.events.commits import Entry
from roost.events.errors import RoostError
from roost.services.supervisor.history import converting, trimming
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.copies import LOOK_S, Copies

# With more than this in the stream, or a commit this old, commits are archived. Age spares the last hour.
MAX_STREAM_BYTES = 3 * segments.FULL_BYTES
MAX_AGE_S, KEPT_S = 86400.0, 3600.0
# A smaller segment is written anew with the next commits, so that there are few files.
SMALL_BYTES = 2**20
# With more than this many after the index, a new index is written.
MAX_UNINDEXED = 16
# Without progress.
PATIENCE_S = 60.0
RETRY_PAUSE_S = 1.0

FORESEEN = (nats.errors.Error, RoostError, OSError)

logger = logging.getLogger(__name__)


class Archivist:
    def __init__(
        self,
        connection: Nats,
        folder: ArchiveFolder,
        number: int,
        heads: int,
        max_unindexed: int = MAX_UNINDEXED,
    ) -> None:
        self.connection, self.folder, self._max_unindexed = connection, folder, max_unindexed
        self.copies = Copies(connection, folder, number, heads)
        self.sealing, self._trimming = asyncio.Lock(), asyncio.Lock()

    async def start(self) -> None:
        """Returns once this head's services can read the log. With several heads it waits for that."""
        await self.copies.serve()
        while True:
            try:
                catalog = await self.copies.note_catalog()
                if catalog.is_converting:
                    await self._convert()
                else:
                    await trimming.skip_to(self.connection, catalog.end)
                return
            except converting.PutOffError:
                # The old stream serves, and the upkeep tries again.
                return
            except FORESEEN as error:
                if self.copies.heads == 1 and not isinstance(error, nats.errors.Error):
                    raise
                logger.info("waiting for the archive: %s", error)
                await asyncio.sleep(RETRY_PAUSE_S)

    async def archive_what_is_due(self, catalog: Catalog) -> None:
        if catalog.is_converting:
            await self._convert()
            return
        state = (await log.current_info(self.connection, log.STREAM, log.REQUEST_TIMEOUT_S)).state
        commit_bytes = state.bytes / max(1, state.messages)
        through = state.last_seq - math.ceil(MAX_STREAM_BYTES / max(1, commit_bytes))
        if through > catalog.end:
            await self.seal(math.inf, through, only_full=True)
        elif state.last_seq > catalog.end:
            now = await log.time_now(self.connection)
            if await self._stored_at(catalog.end + 1) < now - MAX_AGE_S:
                await self.seal(now - KEPT_S, state.last_seq)
        await self.trim(self.copies.heads)

    async def seal(self, before: float, through: int, only_full: bool = False) -> Catalog:
        """Archive the commits that were stored by that time, through that sequence.

        With `only_full`, the last segment goes on past the sequence until it is full.
        """
        async with self.sealing:
            while (catalog := await self.copies.adopt()).end < through:
                last = await log.last_sequence(self.connection) if only_full else through
                if not (entries := await self._next_segment(catalog.end, before, last)):
                    break
                await self._add(catalog, entries)
            return catalog

    async def trim(self, heads: int) -> Catalog:
        """Trim the stream behind the archive if at least so many heads have all of it."""
        catalog = await self.copies.adopt()
        if catalog.trimmed == catalog.end and not catalog.spoilt:
            return catalog
        statuses = await self.copies.statuses(catalog)
        holders = sum(status.generation >= catalog.generation for status in statuses.values())
        if holders < heads:
            return catalog
        if catalog.is_converting or await converting.is_needed(self.connection):
            if holders == self.copies.heads:
                await self._convert()
            return await self.copies.adopt()
        async with self._trimming:
            for segment in catalog.segments:
                if segment.last > catalog.trimmed:
                    await trimming.trim(
                        self.connection, await asyncio.to_thread(self.folder.entries, segment)
                    )
            for name, through in catalog.spoilt.items():
                await trimming.trim_fence(self.connection, name, through)

        def trimmed(latest: Catalog) -> Catalog:
            spoilt = {name: last for name, last in latest.spoilt.items() if last != catalog.spoilt.get(name)}
            return latest.model_copy(update={"trimmed": max(latest.trimmed, catalog.end), "spoilt": spoilt})

        await self.change(trimmed)
        return await self.copies.adopt()

    async def trim_through(self, sequence: int, heads: int) -> bool:
        """Waits while enough heads answer, and have yet to fetch the files."""
        deadline = asyncio.get_running_loop().time() + PATIENCE_S
        while (catalog := await self.trim(heads)).trimmed < sequence or catalog.spoilt:
            now, answering = asyncio.get_running_loop().time(), len(await self.copies.statuses(catalog))
            if catalog.is_converting:
                deadline = now + PATIENCE_S
            elif await converting.is_needed(self.connection):
                heads = self.copies.heads
            if answering < heads or now > deadline:
                return False
            await asyncio.sleep(LOOK_S)
        return True

    async def change(self, changed: Callable[[Catalog], Catalog | None]) -> Catalog | None:
        """Change the latest catalog, unless `changed` gives None for it."""
        while True:
            latest, revision = await self.copies.read_catalog()
            if (wanted := changed(latest)) is None:
                return None
            wanted = wanted.model_copy(update={"generation": latest.generation + 1})
            if wanted.segments != latest.segments:
                wanted = await self._with_index(wanted, latest)
            if await catalogs.replace(self.connection, wanted, revision):
                return wanted

    async def _with_index(self, wanted: Catalog, latest: Catalog) -> Catalog:
        indexed = latest.indexed
        index = latest.index if wanted.segments[:-1][: len(indexed)] == indexed else None
        if len(wanted.segments) - (len(indexed) if index else 0) > self._max_unindexed:
            index = await asyncio.to_thread(self.folder.write_index, wanted)
            await self.copies.spread(latest, [index.file])
        return wanted.model_copy(update={"index": index})

    async def _stored_at(self, sequence: int) -> float:
        stored = await log.stored_message(self.connection, sequence)
        if stored is None or stored.time is None:
            return math.inf
        return log.first_stored_at(stored.time.timestamp(), stored.headers)

    async def _next_segment(self, after: int, before: float, through: int) -> list[Entry]:
        entries: list[Entry] = []
        size_bytes = 0
        async with contextlib.aclosing(log.LogReader(self.connection, after).read()) as arrivals:
            async for arrived in arrivals:
                for entry in arrived:
                    if entry.stored_at > before:
                        return entries
                    entries.append(entry)
                    size_bytes += len(entry.body)
                    if entry.sequence >= through or size_bytes >= segments.FULL_BYTES:
                        return entries
        raise AssertionError("a reader never ends")

    async def _add(self, catalog: Catalog, entries: list[Entry]) -> None:
        """Nothing is added if another head was quicker."""
        kept = catalog.segments
        if catalog.end > catalog.pruned_through and kept[-1].unpacked_bytes < SMALL_BYTES:
            entries = await asyncio.to_thread(self.folder.entries, kept[-1]) + entries
            kept = kept[:-1]
        segment = await asyncio.to_thread(self.folder.write_segment, entries, catalog.edition)
        await self.copies.spread(catalog, [segment.file])

        def added(latest: Catalog) -> Catalog | None:
            is_same = (latest.edition, latest.end) == (catalog.edition, catalog.end)
            return latest.model_copy(update={"segments": [*kept, segment]}) if is_same else None

        await self.change(added)

    async def _convert(self) -> None:
        if self.copies.number != 1:
            return
        async with self._trimming:
            catalog, _ = await self.copies.read_catalog()
            if not catalog.is_converting:
                if not await converting.is_needed(self.connection):
                    return
                await self.seal(math.inf, await log.last_sequence(self.connection))
                await self._note_converting(True)
            logger.info("commits wait while the log's stream is replaced with one that can be trimmed")
            try:
                await converting.convert(self.connection, self.folder, self.copies.heads, self._archive_all)
            except converting.PutOffError:
                await self._note_converting(False)
                raise
            await self._note_converting(False)

    async def _note_converting(self, is_converting: bool) -> None:
        await self.change(lambda latest: latest.model_copy(update={"is_converting": is_converting}))
        await self.copies.adopt()

    async def _archive_all(self) -> int:
        catalog = await self.seal(math.inf, await log.last_sequence(self.connection))
        async with asyncio.timeout(PATIENCE_S):
            while len(statuses := await self.copies.statuses(catalog)) == self.copies.heads:
                if all(status.generation >= catalog.generation for status in statuses.values()):
                    return catalog.end
                await asyncio.sleep(LOOK_S)
        raise RoostError("a head is down")
