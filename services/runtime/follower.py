"""A process's one reader of the log, which feeds every service hosted there.

A service that is far behind, as one that replays or rebuilds, must not hold up the others. It is read for
apart until it has caught up with them.
"""

import asyncio
import bisect
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from roost.events.log import PULL_BYTES, Entry, LogReader
from roost.services.runtime.bus import Bus


class Follower:
    def __init__(self, bus: Bus, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self._bus, self._spawn = bus, spawn
        self._readers: dict[LogReader, list[Feed]] = {}
        self._has_room = asyncio.Event()
        bus.on_reconnect.append(self._reconnected)

    async def follow(self, feed: "Feed", take_in: Callable[[list[Entry]], Awaitable[None]]) -> None:
        """Hand over every commit after the feed's, in order, for ever. The lists grow when `take_in` lags."""
        try:
            while True:
                if feed.reader is None:
                    self._attach(feed)
                entries = await feed.take()
                self._has_room.set()
                await take_in(entries)
        finally:
            self._detach(feed)
            self._has_room.set()

    def _attach(self, feed: "Feed") -> None:
        feed.reader = next((each for each in self._readers if each.sequence == feed.sequence), None)
        if feed.reader is None:
            feed.reader = LogReader(self._bus.connection, feed.sequence)
            self._spawn(self._feed_from(feed.reader))
        self._readers.setdefault(feed.reader, []).append(feed)

    def _detach(self, feed: "Feed") -> None:
        if feed.reader:
            self._readers[feed.reader].remove(feed)
            feed.reader = None

    async def _feed_from(self, reader: LogReader) -> None:
        feeds = self._readers[reader]
        async with contextlib.aclosing(reader.read()) as arrivals:
            async for entries in arrivals:
                while feeds and all(feed.is_full for feed in feeds):
                    self._has_room.clear()
                    await self._has_room.wait()
                for feed in list(feeds):
                    if feed.is_full:
                        self._detach(feed)
                    else:
                        feed.put(entries)
                passed = range(entries[0].sequence - 1, entries[-1].sequence + 1)
                if met := next((r for r in self._readers if r is not reader and r.sequence in passed), None):
                    for feed in feeds:
                        feed.reader = met
                    self._readers[met] += feeds
                if met or not feeds:
                    del self._readers[reader]
                    return
                reader.unhurried = all(feed.unhurried for feed in feeds)

    def _reconnected(self) -> None:
        for reader in self._readers:
            reader.restart()


class Feed:
    """One service's place in the log, and what has arrived for it."""

    def __init__(self, after_sequence: int) -> None:
        self.sequence = after_sequence
        self.reader: LogReader | None = None
        # A reader lets a busy log gather if none of its services is in a hurry.
        self.unhurried = False
        self._waiting: list[Entry] = []
        self._waiting_bytes = 0
        self._has_news = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes >= PULL_BYTES

    def hurry(self) -> None:
        if self.reader:
            self.reader.hurry()

    def put(self, entries: list[Entry]) -> None:
        """It may have had some from another reader."""
        if new := entries[bisect.bisect(entries, self.sequence, key=lambda entry: entry.sequence) :]:
            self.sequence = new[-1].sequence
            self._waiting += new
            self._waiting_bytes += sum(len(entry.body) for entry in new)
            self._has_news.set()

    async def take(self) -> list[Entry]:
        await self._has_news.wait()
        self._has_news.clear()
        entries, self._waiting, self._waiting_bytes = self._waiting, [], 0
        return entries
