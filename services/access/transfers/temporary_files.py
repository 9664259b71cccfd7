"""Temporary files for transfers, on the disk that also holds the log, and so never in its reserve."""

import asyncio
import contextlib
import errno
import io
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from roost.services.platform.system import System

# So much may come out of the reserve, so that small jobs can end.
SMALL_BYTES = 1024 * 1024
DISK_LOOK_S = 1.0
FULL = "the head's disk is too full"


class _Guarded(io.BufferedRandom):
    owner: "TemporaryFiles"

    def write(self, data: Any) -> int:
        if self.tell() > SMALL_BYTES and self.owner.spare_bytes() < len(data):
            raise OSError(errno.ENOSPC, FULL)
        return super().write(data)


class TemporaryFiles:
    def __init__(self, system: System, folder: Path, reserve_mb: int) -> None:
        self._system, self._folder, self._reserve_mb = system, folder, reserve_mb
        self._promised_bytes = 0

    def spare_bytes(self) -> int:
        return (self._system.free_mb(self._folder) - self._reserve_mb) * 2**20

    def for_download(self) -> io.BufferedRandom:
        """Writing raises ENOSPC as it reaches the reserve."""
        file = _Guarded(tempfile.TemporaryFile(dir=self._folder, buffering=0))  # noqa: SIM115
        file.owner = self
        return file

    @contextlib.asynccontextmanager
    async def for_deputy(self, size_bytes: int) -> AsyncIterator[io.BufferedRandom]:
        """Waits for other transfers to give room back, and raises ENOSPC if there are none."""
        while size_bytes > max(SMALL_BYTES, self.spare_bytes() - self._promised_bytes):
            if not self._promised_bytes:
                raise OSError(errno.ENOSPC, FULL)
            await asyncio.sleep(DISK_LOOK_S)
        self._promised_bytes += size_bytes
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                yield file
        finally:
            self._promised_bytes -= size_bytes
