"""Putting what runs have written on disk before they are reported. Runs that end together share one sync."""

import asyncio

from roost.services.platform.system import System
from roost.services.runtime.deputies import Deputies


class GroupSync:
    def __init__(self, deputies: Deputies, system: System) -> None:
        self._deputies, self._system = deputies, system
        # For each owner, so that a hung mount stalls one person: who gathers, and whose turn it is.
        self._gathering: dict[str, tuple[set[str], asyncio.Task[None]]] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    async def wait(self, owner: str, folders: set[str], linger_s: float = 0) -> None:
        """Until a sync that began after this call is over. With `linger_s`, more runs may share it."""
        key = owner if self._deputies.are_processes else ""
        if key not in self._gathering:
            self._gathering[key] = set(), asyncio.create_task(self._sync(key, linger_s))
        gathered, syncing = self._gathering[key]
        gathered |= folders
        await asyncio.shield(syncing)

    async def _sync(self, key: str, linger_s: float) -> None:
        await asyncio.sleep(linger_s)
        async with self._turns.setdefault(key, asyncio.Lock()):
            # A job may write anywhere, so the machine's own disks are synced as well as its folders.
            await self._deputies.call(key, self._system.sync_disks, self._gathering.pop(key)[0])
