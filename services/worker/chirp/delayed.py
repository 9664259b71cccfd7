"""The attributes that a job sets with no hurry. They are sent together, so that the log stays small."""

import asyncio
import logging
from collections.abc import Callable

from roost.events.errors import RefusedError
from roost.formats.classad import Stored
from roost.services.worker.chirp.link import Link

PREFIX = "Chirp"
MAX_NAMES = 100
# The wait after each sending is a share of the time since the first, within these bounds.
GAP_SHARE, LEAST_GAP_S, MOST_GAP_S = 0.01, 5.0, 900.0

logger = logging.getLogger(__name__)


class Delayed:
    def __init__(self, link: Link, monotonic: Callable[[], float]) -> None:
        self._link, self._monotonic, self._began_at = link, monotonic, monotonic()
        # By lower-case name.
        self.values: dict[str, Stored] = {}
        self._unsent: dict[str, tuple[str, Stored]] = {}
        self._sending = asyncio.Lock()
        self._pacer: asyncio.Task[None] | None = None

    def set(self, name: str, value: Stored) -> None:
        if not name.lower().startswith(PREFIX.lower()):
            raise RefusedError(f"the name of a delayed attribute must begin with {PREFIX}")
        if name.lower() not in self.values and len(self.values) >= MAX_NAMES:
            raise RefusedError(f"a run may set {MAX_NAMES} delayed attributes")
        self.values[name.lower()], self._unsent[name.lower()] = value, (name, value)
        if self._pacer is None or self._pacer.done():
            self._pacer = asyncio.create_task(self._send_now_and_then())

    async def send(self) -> None:
        async with self._sending:
            if sent := dict(self._unsent):
                try:
                    await self._link.edit(dict(sent.values()))
                except RefusedError as error:
                    logger.warning("run %s lost its delayed attributes: %s", self._link.run.id, error)
                self._unsent = {key: pair for key, pair in self._unsent.items() if sent.get(key) is not pair}

    def close(self) -> None:
        if self._pacer:
            self._pacer.cancel()

    async def _send_now_and_then(self) -> None:
        while self._unsent:
            await self.send()
            gap_s = GAP_SHARE * (self._monotonic() - self._began_at)
            await asyncio.sleep(min(MOST_GAP_S, max(LEAST_GAP_S, gap_s)))
