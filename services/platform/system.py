"""The computer that a service runs on: its clocks, disks, ports and processes.

Services reach these only through the `System` that they are given, so a simulation can give them its own.
"""

import asyncio
import logging
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

from roost.services.platform import disks, network, processes, syncing, tags

KILL_AGAIN_S = 0.01
WARN_AFTER_S = 30

logger = logging.getLogger(__name__)


class System:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def boot_time(self) -> float:
        return psutil.boot_time()

    def load_average(self) -> float:
        return os.getloadavg()[0]

    def port_user(self, port: int) -> str | None:
        return network.port_user(port)

    def address_towards(self, host: str | None) -> str | None:
        return network.address_towards(host)

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    def free_mb(self, folder: Path) -> int:
        return disks.free_mb(folder)

    # These two are static so that a deputy can be asked to call them.
    @staticmethod
    def sync_file_systems(folders: Iterable[str]) -> None:
        syncing.sync_file_systems(folders)

    @staticmethod
    def sync_disks(folders: Iterable[str]) -> None:
        """The machine's own disks, as well as those that hold the folders."""
        syncing.sync_file_systems([*folders, *disks.writable_mounts()])

    def start(self, argv: Sequence[str], tag: int | None = None, **options: Any) -> subprocess.Popen[bytes]:
        """The options are `Popen`'s. The process and all that it starts carry the `tag`; see `tags`."""
        if tag is None:
            return subprocess.Popen(argv, **options)
        with tags.inherited_by_children(tag):
            return subprocess.Popen(argv, **options)

    async def wait(self, process: subprocess.Popen[bytes]) -> int:
        return await processes.wait(process)

    def find(self, tagged: Collection[int]) -> dict[int, list[int]]:
        """The pids that carry each tag, zombies included."""
        return tags.find(tagged)

    def family(self, folder: Path) -> tags.Family:
        return tags.Family(folder)

    def living(self, pids: Iterable[int]) -> list[int]:
        return processes.living(pids)

    def signal(self, pids: Collection[int], number: int) -> None:
        tags.signal_all(pids, number)

    # The rest is made of the above, and needs no replacing.

    def disk_shortage(self, folder: Path, reserve_mb: int) -> str | None:
        """Words that go on from "the disk", if less than the reserve is free."""
        if (free := self.free_mb(folder)) >= reserve_mb:
            return None
        return f"is full: {free} MB are free, and `disk_reserve` keeps {reserve_mb} MB"

    async def kill_all(self, tagged: Collection[int]) -> None:
        await self.kill_found(lambda: (pid for found in self.find(tagged).values() for pid in found))

    async def kill_found(self, find: Callable[[], Iterable[int]]) -> None:
        """Until `find` gives none that is alive."""
        warn_at = self.monotonic() + WARN_AFTER_S
        while pids := self.living(find()):
            self.signal(pids, signal.SIGKILL)
            if self.monotonic() > warn_at:
                warn_at = math.inf
                logger.warning(
                    "waiting for processes that do not end when killed, as on a hung mount: %s", pids
                )
            await asyncio.sleep(KILL_AGAIN_S)
