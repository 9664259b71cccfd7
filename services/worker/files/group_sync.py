"""Putting what runs have written on disk before they are reported. Runs that end together share one sync."""

import asyncio

from roost.events.deadline import Deadline
from roost.services.platform.system import System
from roost.services.runtime.deputies import Deputies


class _Group:
    syncing: asyncio.Task[None]

    def __init__(self) -> None:
        self.folders: set[str] = set()
        self.due = Deadline()


class GroupSync:
    def __init__(self, deputies: Deputies, system: System) -> None:
        self._deputies, self._system = deputies, system
        # For each owner, so that a hung mount stalls one person: who gathers, and whose turn it is.
        self._gathering: dict[str, _Group] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    async def wait(self, owner: str, folders: set[str], linger_s: float = 0) -> None:
        """Until a sync that began after this call is over. It may wait `linger_s` for company."""
        key = owner if self._deputies.are_processes else ""
        if (group := self._gathering.get(key)) is None:
            group = self._gathering[key] = _Group()
            group.syncing = asyncio.create_task(self._sync(key, group))
        group.folders |= folders
        group.due.set_within(linger_s)
        await asyncio.shield(group.syncing)

    async def _sync(self, key: str, group: _Group) -> None:
        await group.due.wait()
        async with self._turns.setdefault(key, asyncio.Lock()):
            del self._gathering[key]
            # A job may write anywhere, so the machine's own disks are synced as well as its folders.
            await self._deputies.call(key, self._system.sync_disks, group.folders)
