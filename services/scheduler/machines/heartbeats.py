"""Heartbeats that wait for the scheduler. It skips outdated ones, so falling behind makes no more work."""

import asyncio
import itertools

from roost.protocol.orders import Heartbeat
from roost.services.scheduler.machines import older_workers

TAKEN_AT_ONCE = 100


class Heartbeats:
    def __init__(self) -> None:
        self._waiting: dict[tuple[str, bool], Heartbeat] = {}
        self._arrival = asyncio.Event()

    def add(self, heartbeat: Heartbeat) -> None:
        # That a worker stopped is news even after the next one has begun.
        key = heartbeat.machine, heartbeat.stopping
        self._waiting.pop(key, None)
        self._waiting[key] = older_workers.with_limits(heartbeat)
        self._arrival.set()

    async def take(self) -> list[Heartbeat]:
        while not self._waiting:
            self._arrival.clear()
            await self._arrival.wait()
        return [self._waiting.pop(key) for key in list(itertools.islice(self._waiting, TAKEN_AT_ONCE))]
