"""The worker's end of the keeper's socket."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Protocol

from roost.events.errors import RoostError
from roost.protocol.home import is_locked
from roost.services.platform import processes, tags
from roost.services.platform.system import System
from roost.services.runtime import leftovers
from roost.services.worker.process import keeper
from roost.services.worker.process.keeper import Message

START_PATIENCE_S = 30
RETRY_PAUSE_S = 0.01
MAX_LINE_BYTES = 1 << 30


async def connect_in(folder: Path, name: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    # By way of a descriptor, since a socket's path may have only 107 bytes.
    folder_fd = os.open(folder, os.O_PATH)
    try:
        return await asyncio.open_unix_connection(f"/proc/self/fd/{folder_fd}/{name}", limit=MAX_LINE_BYTES)
    finally:
        os.close(folder_fd)


class Keeper(Protocol):
    """What starts a worker's programs, and remembers what became of them."""

    identity: str
    earlier_notices: list[Message]

    def send(self, do: str, **details: Any) -> None: ...
    def notices(self) -> AsyncIterator[Message]: ...


class KeeperFinder(Protocol):
    def is_there(self, folder: Path) -> bool: ...
    async def connect(self, folder: Path) -> Keeper: ...


class KeeperLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, greeting: Message) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[str] = []
        self.identity: str = greeting["identity"]
        self.version: int = greeting.get("version", 1)
        self.earlier_notices: list[Message] = greeting["notices"]

    @staticmethod
    def is_there(folder: Path) -> bool:
        family = tags.Family(folder)
        keepers = (pid for pid, limit in family.members().items() if limit == family.keeper)
        return any(map(is_locked, leftovers.keeper_locks(folder))) or bool(processes.living(keepers))

    @classmethod
    async def connect(cls, folder: Path) -> "KeeperLink":
        """Find the keeper that an earlier worker left, or start one."""
        try:
            async with asyncio.timeout(START_PATIENCE_S):
                if link := await cls.greet(folder):
                    return link
                # One whose socket is gone can never be reached again. A former one has its own.
                system, family = System(), tags.Family(folder)
                own_lock, *former_locks = map(is_locked, leftovers.keeper_locks(folder))
                if own_lock or not any(former_locks):
                    await system.kill_found(family.members)
                command = [sys.executable, "-P", "-m", keeper.__name__, str(folder.absolute())]
                started = system.start(
                    command, family.keeper, stdin=subprocess.DEVNULL, start_new_session=True
                )
                while not (link := await cls.greet(folder)):
                    if started.poll() is not None:
                        raise RoostError(f"the keeper ended as it started, with status {started.returncode}")
                    await asyncio.sleep(RETRY_PAUSE_S)
                return link
        except TimeoutError:
            raise RoostError(f"the keeper of {folder} has not answered for {START_PATIENCE_S} s") from None

    @classmethod
    async def greet(cls, folder: Path, name: str = keeper.SOCKET_NAME) -> "KeeperLink | None":
        try:
            reader, writer = await connect_in(folder, name)
            return cls(reader, writer, json.loads(await reader.readuntil()))
        except (FileNotFoundError, ConnectionError, asyncio.IncompleteReadError):
            return None

    def send(self, do: str, **details: Any) -> None:
        """What is sent in one turn of the event loop wakes the keeper once."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(json.dumps({"do": do, **details}) + "\n")

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        if not self._writer.is_closing():
            self._writer.write("".join(lines).encode())

    async def notices(self) -> AsyncIterator[Message]:
        while (line := await self._reader.readline()).endswith(b"\n"):
            yield json.loads(line.decode())
        raise RoostError("the keeper has ended")
