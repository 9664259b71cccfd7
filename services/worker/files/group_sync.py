"""Putting what runs have written on disk before they are reported. Runs that end together share one sync."""

import asyncio
import os

import psutil

from roost.services.platform import syncing
from roost.services.runtime.deputies import Deputies


class _Group:
    def __init__(self) -> None:
        self.folders: set[str] = set()
        self.done: asyncio.Task[None] | None = None


class GroupSync:
    def __init__(self, deputies: Deputies) -> None:
        self._deputies = deputies
        # For each owner, so that a hung mount stalls one person: who gathers, and whose turn it is.
        self._gathering: dict[str, _Group] = {}
        self._turns: dict[str, asyncio.Lock] = {}

    async def wait(self, owner: str, folders: set[str], linger_s: float = 0) -> None:
        """Until a sync that began after this call is over. With `linger_s`, more runs may share it."""
        key = owner if self._deputies.are_processes else ""
        group = self._gathering.setdefault(key, _Group())
        group.folders |= folders
        group.done = group.done or asyncio.create_task(self._sync(key, linger_s))
        await asyncio.shield(group.done)

    async def _sync(self, key: str, linger_s: float) -> None:
        await asyncio.sleep(linger_s)
        async with self._turns.setdefault(key, asyncio.Lock()):
            await self._deputies.call(key, sync_disks, self._gathering.pop(key).folders)


def sync_disks(folders: set[str]) -> None:
    """A job may write anywhere, so the machine's own disks are synced as well as its folders."""
    disks = (each.mountpoint for each in psutil.disk_partitions() if each.opts.startswith("rw"))
    syncing.sync_file_systems([*folders, *(each for each in disks if os.access(each, os.R_OK))])
