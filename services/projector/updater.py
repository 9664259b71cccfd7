"""Keeping one projection up to date with the log, as lazily as its readers allow.

Folding costs much the same for one event as for a thousand. So commits gather, undecoded, until someone asks,
the log goes quiet or there are a great many. In a lull the jobs are folded too, as most queries are of them.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from roost.events.commits import Message
from roost.events.log import Entry
from roost.projections.ingest import Arrivals
from roost.projections.projection import Projection
from roost.projections.snapshot import Needs
from roost.services.runtime.follower import Feed
from roost.services.runtime.service import Service

QUIET_S = 0.5
# Nobody asks a standby, so it can wait for a longer lull.
STANDBY_QUIET_S = 10
GATHER_BYTES = 16 * 1024 * 1024
# The upkeep of the segments leaves a start, or a burst of work, to itself at first.
UPKEEP_PAUSE_S = 5
RETRY_MERGE_S = 600

Result = TypeVar("Result")


class Updater:
    def __init__(self, service: Service, projection: Projection) -> None:
        self.projection = projection
        self._feed = Feed(projection.cursor.sequence)
        self._feed.unhurried = True
        self._service = service
        self._thread = ThreadPoolExecutor(1, "projection")
        # It names the last commit that was received, and has no position.
        self.received = projection.cursor
        self._at = projection.cursor.at
        self._gathered: list[Message] = []
        self._gathered_bytes = 0
        self._arrival = asyncio.Event()
        self._quiet: asyncio.TimerHandle | None = None
        self._ingesting: asyncio.Task[None] | None = None
        self._closed = False
        self._reading = self._service.spawn(service.host.follower.follow(self._feed, self._gather))
        self._has_ingested = asyncio.Event()
        self._upkeep = self._service.spawn(self._keep_segments())

    async def receive(self, sequence: int) -> None:
        """Wait until that commit has arrived, or this is closed."""
        while self.received.sequence < sequence and not self._closed:
            self._feed.hurry()
            await self._arrival.wait()

    async def catch_up(self, sequence: int) -> bool:
        """Bring the projection up to that commit or further. False if this was closed first."""
        await self.receive(sequence)
        if self.projection.cursor.sequence < sequence:
            # What gathers meanwhile then goes into one fold, for all who wait.
            await self._ingested()
        if self.projection.cursor.sequence < sequence:
            if self._gathered and self._gathered[0].sequence <= sequence:
                self._ingest_gathered()
            await self._ingested()
        return not self._closed

    async def call(self, work: Callable[[Projection], Result]) -> Result:
        """Use the projection, on its one thread."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, self.projection)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._reading.cancel()
        self._upkeep.cancel()
        # A cancelled task refers back to this, and would keep the projection until Python looks for cycles.
        del self._reading, self._upkeep
        self._arrival.set()
        if self._quiet:
            self._quiet.cancel()

    async def _gather(self, entries: list[Entry]) -> None:
        self.received = entries[-1].skip(self.received)
        # Only their bytes: the events that other services have decoded take several times the room.
        self._gathered += map(Message._make, entries)
        self._gathered_bytes += sum(len(entry.body) for entry in entries)
        self._arrival.set()
        self._arrival.clear()
        if self._quiet:
            self._quiet.cancel()
        if self._gathered_bytes >= GATHER_BYTES:
            # A batch is read and prepared while the one before is stored, and no more than that.
            earlier = self._ingesting
            self._ingest_gathered()
            if earlier:
                await asyncio.shield(earlier)
        else:
            self._await_quiet()

    def _await_quiet(self) -> None:
        quiet_s = STANDBY_QUIET_S if self._service.standing_by else QUIET_S
        self._quiet = asyncio.get_running_loop().call_later(quiet_s, self._went_quiet)

    def _went_quiet(self) -> None:
        # On a busy host, small folds would line up faster than they are done, and queries behind them.
        if self._is_ingesting:
            self._await_quiet()
        else:
            self._ingest_gathered(Needs.JOBS)

    @property
    def _is_ingesting(self) -> bool:
        return self._ingesting is not None and not self._ingesting.done()

    def _ingest_gathered(self, needs: Needs = Needs.NOTHING) -> None:
        if self._gathered and not self._closed:
            messages, self._gathered, self._gathered_bytes = self._gathered, [], 0
            self._ingesting = self._service.spawn(self._ingest(messages, self._at, needs, self._ingesting))
            self._at = max(self._at, *(message.stored_at for message in messages))

    async def _ingest(
        self, messages: list[Message], at: float, needs: Needs, earlier: asyncio.Task[None] | None
    ) -> None:
        arrivals = await asyncio.to_thread(Arrivals.of_messages, messages, at)
        if earlier:
            await earlier
        await self.call(lambda projection: projection.take(arrivals))
        await self.call(lambda projection: projection.fold(needs))
        self._has_ingested.set()

    async def _keep_segments(self) -> None:
        """Check the segments that were found at the start, and merge small ones, beside the queries."""
        await asyncio.sleep(UPKEEP_PAUSE_S)
        await asyncio.to_thread(self.projection.verify)
        while self.projection.is_intact():
            self._has_ingested.clear()
            if not (merges := await self.call(Projection.next_merges)):
                await self._has_ingested.wait()
                await asyncio.sleep(UPKEEP_PAUSE_S)
            elif merged := await asyncio.to_thread(self.projection.write_merged, merges):
                await self.call(partial(Projection.use_merged, merged=merged))
            else:
                await asyncio.sleep(RETRY_MERGE_S)

    async def _ingested(self) -> None:
        if self._ingesting:
            await asyncio.shield(self._ingesting)
