"""A service's own state checkpoints, so that a restart costs what is live, after an upgrade too.

A snapshot is only a cache: any doubt means a replay.
"""

import asyncio
import contextlib
import gc
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from nats.aio.client import Client as Nats

from roost.events import log
from roost.events.commits import Cursor
from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.services.runtime.checkpoints import changes, encoding
from roost.services.runtime.checkpoints.encoding import CheckpointError
from roost.services.runtime.checkpoints.files import Checkpoint, peek_at_cursor

# A changed state is saved after this long, or later if saving would take more than this share of the time.
AFTER_S, TIME_SHARE = 5.0, 0.02
# A state that was larger than this is encoded by a child, since it would stall the service for too long.
LARGE_BYTES = 1024 * 1024

Frozen = Callable[[], bytes]
S = TypeVar("S")

logger = logging.getLogger(__name__)


@dataclass
class Replica(Generic[S]):
    state: S
    cursor: Cursor
    # Those that the state has, and the log up to the cursor does not.
    own_events_ahead: int = 0


class Snapshots:
    def __init__(self, home: Home, name: str, after_s: float | None = None) -> None:
        self._file, self._after_s = home.snapshots / name, after_s or AFTER_S
        self._name, self._beginning = name, home.beginning_file
        self._size_bytes = 0
        self.are_behind = asyncio.Event()

    async def keep(self, take: Callable[[], Awaitable[None]]) -> None:
        """For ever, `take` one some time after `are_behind` is set."""
        took_s, now = 0.0, asyncio.get_running_loop().time
        while await self.are_behind.wait():
            await asyncio.sleep(max(self._after_s, took_s / TIME_SHARE))
            self.are_behind.clear()
            began = now()
            await take()
            took_s = now() - began

    def freeze(self, replica: Replica[Any]) -> Frozen:
        """The state as it is now, whatever happens to it before `save`."""
        if self._size_bytes > LARGE_BYTES:
            with contextlib.suppress(OSError):
                return _freeze_in_child(replica)
        encoded = encoding.encode(replica)
        return lambda: encoded

    async def save(self, frozen: Frozen, proof: Cursor) -> None:
        """Keep a frozen state, good for as long as the log holds the commit at `proof`."""
        try:
            await asyncio.to_thread(self._write, frozen, proof)
        except OSError as error:
            logger.warning("cannot save a snapshot: %s", error)

    async def load(self, connection: Nats) -> Replica[Any] | None:
        """The saved state, or else the one with which a pruned history begins, or else None."""
        has_beginning = self._beginning.exists()
        try:
            checkpoint = Checkpoint.from_bytes(self._file.read_bytes())
            if checkpoint.version >= changes.EXACT_SINCE and await log.agrees_with(
                connection, checkpoint.cursor
            ):
                replica: Replica[Any] = checkpoint.state()
                if not has_beginning or replica.cursor.sequence >= peek_at_cursor(self._beginning).sequence:
                    self._size_bytes = len(checkpoint.encoded)
                    return replica
            logger.info("the %s's snapshot is out of date; replaying the log", self._name)
        except FileNotFoundError:
            pass
        except (OSError, CheckpointError) as error:
            logger.info("cannot use the %s's snapshot (%s); replaying the log", self._name, error)
        return self._load_beginning() if has_beginning else None

    def _load_beginning(self) -> Replica[Any]:
        # Here, since it loads every service's state.
        from roost.services.runtime.checkpoints.states import States

        try:
            states = States.decode(self._beginning.read_bytes())
        except CheckpointError as error:
            raise RoostError(f"cannot read {self._beginning}, with which history begins: {error}") from None
        return Replica(states.of(self._name), states.cursor)

    def _write(self, frozen: Frozen, proof: Cursor) -> None:
        encoded = frozen()
        self._size_bytes = len(encoded)
        self._file.parent.mkdir(0o700, exist_ok=True)
        write_private(self._file, Checkpoint(changes.VERSION, proof, encoded).to_bytes(), sync=False)


def _freeze_in_child(state: object) -> Frozen:
    reading, writing = os.pipe()
    pipe = open(reading, "rb")  # noqa: SIM115
    with open(writing, "wb") as to_parent:
        if (child := os.fork()) == 0:
            try:
                gc.disable()
                # It must not keep the service's connections and locks, should the service die.
                os.closerange(0, writing)
                os.closerange(writing + 1, os.sysconf("SC_OPEN_MAX"))
                to_parent.write(encoding.encode(state))
                to_parent.flush()
                os._exit(0)
            finally:
                os._exit(1)

    def collect() -> bytes:
        with pipe:
            encoded = pipe.read()
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise ChildProcessError(f"the process that was taking it ended with status {status}")
        return encoded

    return collect
