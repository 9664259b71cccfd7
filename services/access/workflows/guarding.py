"""Ending a script before another head may run it, even if access is dead, paused or cut off."""

import asyncio
import contextlib
import math
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import Self

from roost.services.access.workflows import warden
from roost.services.platform import processes

TELL_EVERY_S = 0.2

StillLeading = Callable[[], Awaitable[float]]


class Guard:
    """Keeps a `warden` for one script. With one head the lease has no end, and none is needed."""

    def __init__(self, tag: int, until: float, still_leading: StillLeading) -> None:
        self.has_killed = False
        self._tag, self._until, self._still_leading = tag, until, still_leading

    async def __aenter__(self) -> Self:
        if self._until < math.inf:
            self._warden = subprocess.Popen(
                [sys.executable, "-P", "-m", warden.__name__, str(self._tag), str(self._until)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
            self._telling = asyncio.create_task(self._tell_of_renewals())
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._until < math.inf:
            assert self._warden.stdout
            self._telling.cancel()
            with self._warden:
                self._warden.kill()
                await processes.wait(self._warden)
                self.has_killed = bool(self._warden.stdout.read())

    async def _tell_of_renewals(self) -> None:
        assert self._warden.stdin
        os.set_blocking(fd := self._warden.stdin.fileno(), False)
        with contextlib.suppress(OSError):
            while True:
                os.write(fd, warden.TIME.pack(await self._still_leading()))
                await asyncio.sleep(TELL_EVERY_S)
