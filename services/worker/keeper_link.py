"""The worker's end of the keeper's socket."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from roost.events.errors import RoostError
from roost.events.home import is_locked
from roost.services.worker import keeper
from roost.services.worker.keeper import Message

START_PATIENCE_S = 30
RETRY_PAUSE_S = 0.01
MAX_LINE_BYTES = 1 << 30


class KeeperLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, greeting: Message) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[str] = []
        self.identity: str = greeting["identity"]
        self.earlier_notices: list[Message] = greeting["notices"]

    @staticmethod
    def is_there(folder: Path) -> bool:
        return is_locked(folder / keeper.LOCK_NAME)

    @classmethod
    async def connect(cls, folder: Path) -> "KeeperLink":
        """Find the keeper that an earlier worker left, or start one."""
        started = None
        # By way of a descriptor, since a socket's path may have only 107 bytes.
        folder_fd = os.open(folder, os.O_PATH)
        try:
            async with asyncio.timeout(START_PATIENCE_S):
                while True:
                    try:
                        path = f"/proc/self/fd/{folder_fd}/{keeper.SOCKET_NAME}"
                        reader, writer = await asyncio.open_unix_connection(path, limit=MAX_LINE_BYTES)
                        return cls(reader, writer, json.loads(await reader.readuntil()))
                    except (OSError, asyncio.IncompleteReadError):
                        if (started is None or started.poll() is not None) and not cls.is_there(folder):
                            started = _start_keeper(folder)
                        await asyncio.sleep(RETRY_PAUSE_S)
        finally:
            os.close(folder_fd)

    def send(self, do: str, **details: Any) -> None:
        """What is sent in one turn of the event loop wakes the keeper once."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(json.dumps({"do": do, **details}) + "\n")

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.write("".join(lines).encode())

    async def notices(self) -> AsyncIterator[Message]:
        while (line := await self._reader.readline()).endswith(b"\n"):
            yield json.loads(line.decode())
        raise RoostError("the keeper has ended")


def _start_keeper(folder: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", keeper.__name__, str(folder)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
