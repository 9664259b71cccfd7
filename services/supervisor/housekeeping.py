"""Looking after the folder of a pool or a worker: putting back what is deleted, and rotating the logs."""

import asyncio
import contextlib
import fcntl
import itertools
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.runtime import launch, log_files
from roost.services.supervisor.health import free_space, rotation

LOOK_S = 2
LOOKS_BETWEEN_SAMPLES = 300

logger = logging.getLogger(__name__)


class Housekeeping:
    def __init__(self, home: Home, settings: Callable[[], Settings]) -> None:
        self._home = home
        self._settings = settings
        self._copies: dict[Path, bytes] = {}

    async def run(self, advice: str = "") -> None:
        """Raises, with the `advice`, once the folder is deleted as a whole."""
        for look in itertools.count():
            if not self._home.path.exists():
                break
            with contextlib.suppress(OSError):
                self.put_back()
                if look % LOOKS_BETWEEN_SAMPLES == 0:
                    free_space.note(self._home, time.time())
            rotation.rotate(self._home.logs, self._settings().logs)
            await asyncio.sleep(LOOK_S)
        raise RoostError(f"{self._home.path} was deleted{advice}")

    def put_back(self) -> None:
        home = self._home
        for folder in (home.logs, home.run):
            folder.mkdir(0o700, exist_ok=True)
        log_files.reopen(home, "supervisor")
        if not home.settings_in_use_file.exists():
            launch.use_settings(home, self._settings())
        addresses = (home.user_address_file, home.service_address_file, home.supervisor_address_file)
        for file in (home.head_file, home.sources_file, *addresses):
            try:
                self._copies[file] = file.read_bytes()
            except FileNotFoundError:
                if file in self._copies:
                    write_private(file, self._copies[file])
                    logger.warning("%s was deleted while the pool ran, and is written again", file)
        if not home.lock_file.exists():
            hold_lock(home)


def hold_lock(home: Home) -> None:
    """Have this process be the one that runs in the folder, for as long as it lives."""
    lock = os.open(home.lock_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    os.write(lock, b"%d" % os.getpid())
    fcntl.flock(lock, fcntl.LOCK_EX)
    # Also when it becomes another program.
    os.set_inheritable(lock, True)
