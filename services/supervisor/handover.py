"""A supervisor's side of `roost restart`: it stops all but the jobs, and becomes the new program.

It keeps its process id, its locks, its variables and its cgroup, so systemd or a container notices nothing.
The release that asks is a later one, so the signal and the two files stay as they are.
"""

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from roost.protocol.home import Home
from roost.services.supervisor.child import Child

SIGNAL = signal.SIGUSR1
POLL_S = 0.05

logger = logging.getLogger(__name__)


def request_file(home: Home) -> Path:
    """The command to become, as JSON. It is there until that has started."""
    return home.run / "restart.json"


def progress_pipe(home: Home) -> Path:
    return home.run / "restart.pipe"


class Handover:
    def __init__(self, home: Home, stopped: asyncio.Event) -> None:
        self._home, self._stopped = home, stopped
        self.is_successor = request_file(home).exists()
        self.command: list[str] | None = None
        asyncio.get_running_loop().add_signal_handler(SIGNAL, self._asked)

    def _asked(self) -> None:
        # Nobody has asked if there is no file.
        with contextlib.suppress(OSError, ValueError):
            if not self._stopped.is_set():
                self.command = json.loads(request_file(self._home).read_bytes())["command"]
                self._stopped.set()

    def tell_progress_to_asker(self) -> None:
        """Makes the pipe this process's output, as `roost up` does."""
        with contextlib.suppress(OSError):
            os.dup2(os.open(progress_pipe(self._home), os.O_WRONLY | os.O_NONBLOCK), sys.stdout.fileno())

    def confirm_once_steady(self, worker: Child) -> None:
        """A joined worker's output is not the asker's to take, so it answers by deleting the request."""
        if self.is_successor and worker.is_steady:
            request_file(self._home).unlink(missing_ok=True)
        elif self.is_successor:
            asyncio.get_running_loop().call_later(POLL_S, self.confirm_once_steady, worker)

    def become_successor(self) -> NoReturn:
        assert self.command
        logger.info("restarting as %s", " ".join(self.command))
        os.execv(self.command[0], self.command)


async def leave_runs_to_keeper(worker: Child) -> None:
    """Told to stop, a worker would evict them."""
    worker.send_signal(signal.SIGKILL)
    await worker.stop(0)
