"""Keeping in the Object Store the inputs of runs on machines that do not see the users' folders.

An object is named after its owner and the state of its files, so jobs share it for as long as those are
unchanged. Only access stores and deletes inputs, so that nothing is deleted just as it is wanted again.
"""

import asyncio
import contextlib
import errno
import hashlib
import math
import threading
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from weakref import WeakValueDictionary

from roost.formats import holds
from roost.protocol.transfers import Source
from roost.services.access.transfers.temporary_files import TemporaryFiles
from roost.services.model.pool import Pool
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.objects import ObjectError, Objects, StoreFullError, stored_size
from roost.services.runtime.transfer import sources as reading
from roost.services.runtime.transfer.sources import Parcel, TransferError

PREFIX = "input/"
SWEEP_S = 3.0
LISTING_S = 300
# An input that no run is waiting for is kept for its owner's other jobs: for less time if room is short.
KEEP_S, KEEP_IF_SHORT_S = 3600, 30
SHORT_SHARE = 0.25
ROOM_LOOK_S = 1.0
ROOM_PATIENCE_S = 300
MAX_PACKS_OF_OWNER = 4


def prefix_for(owner: str) -> str:
    return f"{PREFIX}{hashlib.sha256(owner.encode()).hexdigest()[:16]}/"


class InputStore:
    def __init__(
        self,
        pool: Pool,
        objects: Objects,
        deputies: Deputies,
        files: TemporaryFiles,
        clock: Callable[[], float],
    ) -> None:
        self._pool, self._objects, self._deputies, self._files = pool, objects, deputies, files
        self._clock = clock
        self._last_used: dict[str, float] = {}
        self._pins: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._packing = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(MAX_PACKS_OF_OWNER))

    @contextlib.asynccontextmanager
    async def stored(
        self,
        owner: str,
        sources: list[Source],
        parcels: list[Parcel],
        cached: list[str],
        on_delay: Callable[[str], None],
    ) -> AsyncIterator[list[str]]:
        """The names of the objects, which are safe from deletion until the end of the block."""
        names = [prefix_for(owner) + parcel.fingerprint[:32] for parcel in parcels]
        wanted = {name: parcel for name, parcel in zip(names, parcels, strict=True) if name not in cached}
        with self._pinned(list(wanted)):
            last_free_bytes, changed_at = -1, 0.0
            while needed_bytes := await self._store_if_room(owner, sources, wanted):
                free_bytes, total_bytes = await self._objects.room()
                if free_bytes != last_free_bytes:
                    last_free_bytes, changed_at = free_bytes, self._clock()
                reason = f"Cannot transfer the inputs, of {needed_bytes / 2**20:,.1f} MB: {StoreFullError()}"
                is_hopeless = sum(stored_size(each.size_bytes) for each in wanted.values()) > total_bytes
                if is_hopeless or self._clock() - changed_at > ROOM_PATIENCE_S:
                    raise TransferError(reason, holds.TRANSFER_INPUT_ERROR, errno.ENOSPC)
                if not await self.make_room():
                    on_delay(reason)
                    await asyncio.sleep(ROOM_LOOK_S)
            yield names

    async def discard_if_damaged(self, name: str) -> None:
        """It may have been stored anew since a worker failed to fetch it."""
        async with self._lock(name):
            try:
                with self._files.for_download() as copy:
                    await self._objects.get(name, copy)
            except ObjectError:
                await self._objects.delete(name)

    async def make_room(self) -> bool:
        """Returns whether anything was deleted."""
        return await self._delete_unused(lambda _: 0)

    async def sweep(self) -> None:
        listed_at = -math.inf
        while True:
            await asyncio.sleep(SWEEP_S)
            if self._clock() - listed_at > LISTING_S:
                listed_at = self._clock()
                found = (name for name in await self._objects.names() if name.startswith(PREFIX))
                self._last_used = dict.fromkeys(found, listed_at) | self._last_used
            if self._last_used:
                await self._delete_old()

    async def _delete_old(self) -> None:
        free_bytes, total_bytes = await self._objects.room()
        keep_s = KEEP_IF_SHORT_S if free_bytes < SHORT_SHARE * total_bytes else KEEP_S
        queued = tuple(map(prefix_for, {cluster.owner for cluster in self._pool.clusters.values()}))
        await self._delete_unused(lambda name: keep_s if name.startswith(queued) else SWEEP_S)

    async def _delete_unused(self, keep_s: Callable[[str], float]) -> bool:
        began, has_deleted = self._clock(), False
        awaited = {name for run in self._pool.runs.values() for name in run.inputs}
        for name in self._last_used.keys() - awaited:
            if name in self._pins:
                continue
            async with self._lock(name):
                # One that a run has asked for meanwhile was last used after `began`.
                if name not in self._pins and began - self._last_used.get(name, math.inf) > keep_s(name):
                    del self._last_used[name]
                    await asyncio.shield(self._objects.delete(name))
                    has_deleted = True
        return has_deleted

    async def _store_if_room(self, owner: str, sources: list[Source], wanted: dict[str, Parcel]) -> int:
        """Returns the room that is needed, if there is too little."""
        missing: dict[str, Parcel] = {}
        for name, parcel in wanted.items():
            # Another run may be storing it.
            async with self._lock(name):
                if not await self._objects.has(name):
                    missing[name] = parcel
        needed_bytes = sum(stored_size(parcel.size_bytes) for parcel in missing.values())
        if missing and needed_bytes > (await self._objects.room()).free_bytes:
            # The room may be taken by what an interrupted attempt left.
            for name in missing:
                async with self._lock(name):
                    if not await self._objects.has(name):
                        await self._objects.delete(name)
            return needed_bytes
        try:
            for name, parcel in missing.items():
                async with self._lock(name):
                    if not await self._objects.has(name):
                        await self._store(owner, name, sources[parcel.first : parcel.end], parcel.size_bytes)
        except StoreFullError:
            return needed_bytes
        return 0

    async def _store(self, owner: str, name: str, sources: list[Source], size_bytes: int) -> None:
        async with self._packing[owner], self._files.for_deputy(size_bytes) as bundle:
            await self._deputies.call(owner, reading.pack, sources, bundle, threading.Event())
            await self._objects.put(name, bundle)

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    @contextlib.contextmanager
    def _pinned(self, names: list[str]) -> Iterator[None]:
        self._pins += Counter(names)
        try:
            yield
        finally:
            self._pins -= Counter(names)
            self._last_used |= dict.fromkeys(names, self._clock())
