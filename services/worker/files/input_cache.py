"""The bundles of inputs that a worker has fetched. A job gets copies of their files, never the bundles."""

import asyncio
import contextlib
import io
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from roost.services.runtime.objects import Objects

MAX_BUNDLES = 10_000
MAX_OFFERED = 100


class _Kept(NamedTuple):
    owner: str
    size_bytes: int
    changed_ns: int


class InputCache:
    """It begins empty, and drops what was used longest ago."""

    def __init__(self, folder: Path, max_bytes: int, objects: Objects) -> None:
        self._folder, self._max_bytes, self._objects = folder, max_bytes, objects
        self._kept: dict[str, _Kept] = {}
        self._size_bytes = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        shutil.rmtree(folder, ignore_errors=True)

    def worth_offering(self, owner: str) -> list[str]:
        """Those that access would be sorriest to store again."""
        own = [name for name in reversed(self._kept) if self._kept[name].owner == owner]
        largest = sorted(own, key=lambda name: -self._kept[name].size_bytes)
        return list({*own[: MAX_OFFERED // 2], *largest[: MAX_OFFERED // 2]})

    @contextlib.asynccontextmanager
    async def opened(self, name: str, owner: str) -> AsyncIterator[io.BufferedReader]:
        """Raises `ObjectError` if it is neither here nor in the Object Store."""
        path = self._path(name)
        async with self._locks.setdefault(name, asyncio.Lock()):
            if not self._is_intact(name, owner):
                await self._fetch(name, owner)
            bundle = path.open("rb")
            self._kept[name] = self._kept.pop(name)
            if self._kept[name].size_bytes > self._max_bytes:
                self._drop(name)
            while self._size_bytes > self._max_bytes or len(self._kept) > MAX_BUNDLES:
                self._drop(next(iter(self._kept)))
        with bundle:
            yield bundle

    def clear(self) -> None:
        for name in list(self._kept):
            self._drop(name)

    def _is_intact(self, name: str, owner: str) -> bool:
        """A job that has the worker's account could write to a bundle, but that changes its time."""
        with contextlib.suppress(OSError):
            status = self._path(name).stat()
            return self._kept.get(name) == (owner, status.st_size, status.st_ctime_ns)
        return False

    async def _fetch(self, name: str, owner: str) -> None:
        self._drop(name)
        self._folder.mkdir(0o700, exist_ok=True)
        try:
            with open(os.open(self._path(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
                await self._objects.get(name, file)
                status = os.fstat(file.fileno())
        except BaseException:
            self._drop(name)
            raise
        self._kept[name] = _Kept(owner, status.st_size, status.st_ctime_ns)
        self._size_bytes += status.st_size

    def _drop(self, name: str) -> None:
        self._size_bytes -= self._kept.pop(name).size_bytes if name in self._kept else 0
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self._folder / name.replace("/", "-")
