"""Snapshots, so that a restart costs what is live. One is only a cache: any doubt means a replay."""

import asyncio
import contextlib
import gc
import hashlib
import logging
import os
import pickle
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any

from nats.aio.client import Client as Nats

from roost.events import log
from roost.events.commits import Cursor
from roost.protocol.home import Home, write_private

# A changed state is saved after this long, or later if saving would take more than this share of the time.
AFTER_S, TIME_SHARE = 5.0, 0.02
# A state that was larger than this is pickled by a child, since it would stall the service for too long.
LARGE_BYTES = 1024 * 1024

Frozen = Callable[[], bytes]

logger = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, home: Home, name: str, after_s: float | None = None) -> None:
        self._file, self._after_s = home.snapshots / name, after_s or AFTER_S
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

    def freeze(self, state: object) -> Frozen:
        """The state as it is now, whatever happens to it before `save`."""
        if self._size_bytes > LARGE_BYTES:
            with contextlib.suppress(OSError):
                return _freeze_in_child(state)
        pickled = pickle.dumps(state, pickle.HIGHEST_PROTOCOL)
        return lambda: pickled

    async def save(self, frozen: Frozen, proof: Cursor) -> None:
        """Keep a frozen state, good for as long as the log holds the commit at `proof`."""
        try:
            await asyncio.to_thread(self._write, frozen, proof)
        except OSError as error:
            logger.warning("cannot save a snapshot: %s", error)

    async def load(self, connection: Nats) -> Any:
        """The saved state, or None."""
        # Taken now in any case: by the time of the first save, an upgrade may have replaced the files.
        expected = _code_fingerprint()
        try:
            header, _, pickled = self._file.read_bytes().partition(b"\n")
            fingerprint, digest, sequence, commit_id = header.decode().split(" ")
            proof = Cursor(sequence=int(sequence), commit_id=commit_id)
        except (OSError, ValueError):
            return None
        intact = (fingerprint, digest) == (expected, hashlib.sha256(pickled).hexdigest())
        if intact and await log.agrees_with(connection, proof):
            self._size_bytes = len(pickled)
            return pickle.loads(pickled)
        logger.info("the snapshot does not fit this code or this log; replaying from the start")
        return None

    def _write(self, frozen: Frozen, proof: Cursor) -> None:
        pickled = frozen()
        self._size_bytes, digest = len(pickled), hashlib.sha256(pickled).hexdigest()
        header = f"{_code_fingerprint()} {digest} {proof.sequence} {proof.commit_id}\n"
        self._file.parent.mkdir(0o700, exist_ok=True)
        write_private(self._file, header.encode() + pickled, sync=False)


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
                to_parent.write(pickle.dumps(state, pickle.HIGHEST_PROTOCOL))
                to_parent.flush()
                os._exit(0)
            finally:
                os._exit(1)

    def collect() -> bytes:
        with pipe:
            pickled = pipe.read()
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise ChildProcessError(f"the process that was taking it ended with status {status}")
        return pickled

    return collect


@cache
def _code_fingerprint() -> str:
    """A pickle is tied to the classes that made it, so it is not read by any other version of them."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in ("events", "formats", "protocol", "services"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
