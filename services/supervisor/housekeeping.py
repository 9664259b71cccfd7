"""Putting back what is deleted from a pool's folder while it runs."""

import fcntl
import logging
import os
from pathlib import Path

from roost.protocol.home import Home, write_private
from roost.services.model.settings import Settings
from roost.services.runtime import launch

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._copies: dict[Path, bytes] = {}

    def look(self, settings: Settings) -> None:
        """Call every few seconds. It does not bring back a folder that was deleted as a whole."""
        home = self._home
        for folder in (home.logs, home.run):
            folder.mkdir(0o700, exist_ok=True)
        launch.reopen_log(home, "supervisor")
        if not home.settings_in_use_file.exists():
            write_private(home.settings_in_use_file, settings.model_dump_json().encode())
        addresses = (home.user_address_file, home.service_address_file, home.supervisor_address_file)
        for file in (home.head_file, home.sources_file, *addresses):
            try:
                self._copies[file] = file.read_bytes()
            except FileNotFoundError:
                if file in self._copies:
                    write_private(file, self._copies[file])
                    logger.warning("%s was deleted while the pool ran, and is written again", file)
        if not home.lock_file.exists():
            # It stays open for as long as this process lives.
            lock = os.open(home.lock_file, os.O_WRONLY | os.O_CREAT, 0o600)
            os.write(lock, b"%d" % os.getpid())
            fcntl.flock(lock, fcntl.LOCK_EX)
