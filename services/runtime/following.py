"""The shell of a service that folds the log into a state of its own, and may stand by for another."""

import asyncio
from abc import abstractmethod

from roost.events import log
from roost.events.commits import REMAINS_WRITER, Cursor
from roost.events.errors import PrunedError
from roost.services.runtime.follower import Feed
from roost.services.runtime.host import Host
from roost.services.runtime.service import Service
from roost.services.runtime.snapshots import Snapshots


class FollowingService(Service):
    def __init__(self, host: Host, writes_as: str) -> None:
        super().__init__(host)
        self.snapshots = Snapshots(self.home, self.name, host.snapshot_after_s)
        self._take_over_log = self.declare_writer(writes_as)
        self._arrival = asyncio.Event()
        self._following: list[asyncio.Task[None]] = []

    @property
    @abstractmethod
    def cursor(self) -> Cursor:
        """How far its state has come."""

    @abstractmethod
    def take_in(self, entries: list[log.Entry]) -> None:
        """Fold the commits that follow the cursor."""

    @abstractmethod
    async def save_snapshot(self) -> None: ...

    async def follow_and_lead(self) -> None:
        """Returns with the state at the end of the log, once this instance leads and has its `writer`."""
        await self.follow()
        await self.lead()
        self.feed.unhurried = False
        await self.reach_end_of_log()

    async def follow(self) -> None:
        """Returns with the state at the end of the log. It goes on from there, with snapshots."""
        self.feed = Feed(self.cursor.sequence)
        self._following.append(self.spawn(self.host.follower.follow(self.feed, self._arrived)))
        await self.reach_end_of_log()
        self._following.append(self.spawn(self.snapshots.keep(self.save_snapshot)))
        self.feed.unhurried = True

    def stop_following(self) -> None:
        while self._following:
            self._following.pop().cancel()

    async def lead(self) -> None:
        """The fence is read here: if another process writes after this, our first commit is refused."""
        await self.take_lead()
        self.writer = await self._take_over_log()

    async def reach_end_of_log(self) -> None:
        end = await log.last_sequence(self.connection)
        while self.cursor.sequence < end:
            await self.next_arrival()

    async def next_arrival(self) -> None:
        self.feed.hurry()
        await self._arrival.wait()

    async def _arrived(self, entries: list[log.Entry]) -> None:
        if entries[0].writer == REMAINS_WRITER:
            # The next process starts from the state that the prune has left.
            raise PrunedError
        self.take_in(entries)
        self._arrival.set()
        self._arrival.clear()
        self.snapshots.are_behind.set()
