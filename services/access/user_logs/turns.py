"""Taking turns to write one account's user logs, such that a stuck mount gets only a few of the threads."""

import asyncio
import functools
from collections import Counter, deque
from collections.abc import Callable, Collection, Coroutine
from typing import Any

AT_ONCE = 4
# A write that takes longer gives up its turn.
SLOW_S = 0.5
# With this many slow entries, a folder is taken to be on a stuck mount.
MAX_SLOW_IN_FOLDER = 8
MAX_SLOW = 32

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Turns:
    """`write` is called once for each `add`. `stalled` is told of a path that is slow or must stand aside."""

    def __init__(
        self, write: Callable[[str], Coroutine[Any, Any, None]], stalled: Callable[[str], None], spawn: Spawn
    ) -> None:
        self._write, self._stalled, self._spawn = write, stalled, spawn
        self._ready: deque[str] = deque()
        self._aside: list[str] = []
        self._slow: list[str] = []
        self._stuck_folders: tuple[str, ...] = ()
        self._runners = 0

    def add(self, path: str) -> None:
        self._ready.append(path)
        if self._runners < AT_ONCE:
            self._runners += 1
            self._spawn(self._run())

    async def _run(self) -> None:
        while self._ready:
            path = self._ready.popleft()
            if path.startswith(self._stuck_folders):
                self._aside.append(path)
                self._stalled(path)
            elif not (await asyncio.wait([writing := self._spawn(self._write(path))], timeout=SLOW_S))[0]:
                self._slow.append(path)
                self._stuck_folders = stuck_folders(self._slow)
                self._stalled(path)
                writing.add_done_callback(functools.partial(self._came_back, path))
        self._runners -= 1

    def _came_back(self, path: str, writing: asyncio.Task[None]) -> None:
        self._slow.remove(path)
        was_stuck, self._stuck_folders = self._stuck_folders, stuck_folders(self._slow)
        if self._stuck_folders != was_stuck and not writing.cancelled():
            aside, self._aside = self._aside, []
            for each in aside:
                self.add(each)


def stuck_folders(slow: Collection[str]) -> tuple[str, ...]:
    """Told from the names alone, since to ask the file system would hang too."""
    if len(slow) >= MAX_SLOW:
        return ("",)
    split = [tuple(path.split("/")) for path in slow]
    entries = {names[:end] for names in split for end in range(2, len(names) + 1)}
    counts = Counter("/".join(entry[:-1]) + "/" for entry in entries)
    return tuple(sorted(folder for folder, count in counts.items() if count >= MAX_SLOW_IN_FOLDER))
