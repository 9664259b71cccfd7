"""What a supervisor does about history: by itself, and when it is asked."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import nats.errors

from roost.events import log
from roost.events.archive.catalog import Catalog
from roost.events.errors import RoostError
from roost.protocol import calls, history
from roost.protocol.calls import Caller
from roost.services.runtime.answering import Answer
from roost.services.supervisor.history.archivist import FORESEEN, RETRY_PAUSE_S, Archivist

LOOK_S = 10.0
MAX_TRIES = 30

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, archivist: Archivist) -> None:
        self._archivist, self._copies = archivist, archivist.copies
        self._looks = itertools.count()
        self.handlers: dict[type[calls.Request], Callable[[Any, Caller], Answer]] = {
            history.Archive: self.archive
        }

    async def run(self) -> None:
        complaint = None
        while True:
            self._copies.has_news.clear()
            try:
                await self._look()
                complaint = None
            except FORESEEN as error:
                if complaint != (complaint := str(error)):
                    logger.warning("cannot look after the history for now: %s", error)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._copies.has_news.wait(), LOOK_S)

    async def archive(self, request: history.Archive, caller: Caller) -> bytes:
        caller.require_administrator()
        archivist, earlier = self._archivist, await self._copies.adopt()
        before = math.inf if request.before is None else request.before
        end = await log.last_sequence(archivist.connection)
        catalog = await _persist(lambda: archivist.seal(before, end))
        archived = history.Archived(
            commits=sum(segment.commits for segment in catalog.segments),
            new_commits=catalog.end - earlier.end,
            files=len(catalog.files),
            size_bytes=sum(file.size_bytes for file in catalog.files),
            is_trimmed=await _persist(lambda: archivist.trim_through(catalog.end, self._copies.heads)),
        )
        return calls.encode(archived)

    async def _look(self) -> None:
        catalog = await self._copies.adopt()
        if await self._leads(catalog):
            await self._archivist.archive_what_is_due(catalog)
        # One file at each look, so that one which has rotted is found before it is needed.
        if files := (await self._copies.adopt()).files:
            await self._copies.ensure(files[next(self._looks) % len(files)])

    async def _leads(self, catalog: Catalog) -> bool:
        """It only saves work: two heads that both think so do no harm."""
        number = self._copies.number
        return number == 1 or number == min(await self._copies.statuses(catalog), default=None)


async def _persist(step: Callable[[], Awaitable[T]]) -> T:
    """The brokers may be starting, or electing a leader."""
    for _ in range(MAX_TRIES):
        try:
            return await step()
        except nats.errors.Error as error:
            cause = str(error)
            await asyncio.sleep(RETRY_PAUSE_S)
        except OSError as error:
            raise RoostError(f"cannot keep the archive: {str(error) or 'a head is too slow'}") from None
    raise RoostError(f"the brokers did not see it through ({cause}); try again")
