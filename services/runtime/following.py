"""The shell of a service that folds the log into a state of its own, and may stand by for another."""

import asyncio
import contextlib
from abc import abstractmethod

from roost.events import log
from roost.events.commits import Cursor, Message
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.model.settings import Settings
from roost.services.runtime.service import Service
from roost.services.runtime.snapshots import Snapshots


class FollowingService(Service):
    def __init__(self, home: Home, settings: Settings, address: Address, writes_as: str) -> None:
        super().__init__(home, settings, address)
        self.snapshots = Snapshots(home, self.name)
        self._take_over_log = self.declare_writer(writes_as)
        self._arrival = asyncio.Event()

    @property
    @abstractmethod
    def cursor(self) -> Cursor:
        """How far its state has come."""

    @abstractmethod
    async def take_in(self, messages: list[Message]) -> None:
        """Fold the commits that follow the cursor."""

    @abstractmethod
    async def save_snapshot(self) -> None: ...

    async def follow_and_lead(self) -> None:
        """Returns with the state at the end of the log, once this instance leads and has its `writer`."""
        self.log_reader = self.reader(self.cursor.sequence)
        self.spawn(self._follow())
        await self.reach_end_of_log()
        self.spawn(self.snapshots.keep(self.save_snapshot))
        self.log_reader.unhurried = True
        await self.take_lead()
        self.log_reader.unhurried = False
        # The fence is read first: if another process writes after that, our first commit is refused.
        self.writer = await self._take_over_log()
        await self.reach_end_of_log()

    async def reach_end_of_log(self) -> None:
        end = await log.last_sequence(self.connection)
        while self.cursor.sequence < end:
            await self.next_arrival(None)

    async def next_arrival(self, patience_s: float | None) -> None:
        self.log_reader.hurry()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._arrival.wait(), patience_s)

    async def _follow(self) -> None:
        async for messages in self.log_reader.read():
            await self.take_in(messages)
            self._arrival.set()
            self._arrival = asyncio.Event()
            self.snapshots.are_behind.set()
