"""The computer that a service runs on: its clocks, disks, ports and processes.

Services reach these only through the `System` that they are given, so a simulation can give them its own.
"""

import asyncio
import logging
import math
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

from roost.services.platform import container_runtimes, disks, network, processes, short_links, syncing, tags

KILL_AGAIN_S = 0.01
WARN_AFTER_S = 30

logger = logging.getLogger(__name__)


class System:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    boot_time = staticmethod(psutil.boot_time)
    load_averages = staticmethod(os.getloadavg)
    random_bytes = staticmethod(os.urandom)
    port_user = staticmethod(network.port_user)
    address_towards = staticmethod(network.address_towards)
    free_mb = staticmethod(disks.free_mb)
    short_link = staticmethod(short_links.make)
    sync_file_systems = staticmethod(syncing.sync_file_systems)
    sync_disks = staticmethod(disks.sync_all)
    runtimes = staticmethod(container_runtimes.installed)
    family = tags.Family
    find = staticmethod(tags.find)
    living = staticmethod(processes.living)
    catches = staticmethod(processes.catches)
    signal = staticmethod(tags.signal_all)
    wait = staticmethod(processes.wait)

    def start(self, argv: Sequence[str], tag: int | None = None, **options: Any) -> subprocess.Popen[bytes]:
        """The options are `Popen`'s. The process and all that it starts carry the `tag`; see `tags`."""
        if tag is None:
            return subprocess.Popen(argv, **options)
        with tags.inherited_by_children(tag):
            return subprocess.Popen(argv, **options)

    async def listen(
        self, folder: Path, name: str, serve: Callable[..., Any], limit: int
    ) -> asyncio.AbstractServer | None:
        """On a socket that whoever reaches the folder may use. A simulation gives None."""
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        (folder / name).unlink(missing_ok=True)
        listener, folder_fd = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
        try:
            # By way of a descriptor, since a socket's path may have only 107 bytes.
            listener.bind(f"/proc/self/fd/{folder_fd}/{name}")
        finally:
            os.close(folder_fd)
        (folder / name).chmod(0o666)
        return await asyncio.start_unix_server(serve, sock=listener, limit=limit, backlog=socket.SOMAXCONN)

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
