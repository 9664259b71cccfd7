"""What the pool keeps of runs outside the log: the ends of failed runs' streams, and samples of usage.

Neither is history. Each has a bounded stream that drops its oldest messages, with one message for a run under
`PREFIX.CLUSTER.PROC.RUN`. So no decision may rest on them, and a purge of one subject erases a job's.
"""

import asyncio
import itertools
import json
import logging
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import nats.errors
from nats.aio.client import Client as Nats
from nats.js.errors import NotFoundError

from roost.protocol.calls import encode
from roost.protocol.orders import RunId

MAX_UNSENT = 1000
# Heartbeats share the connection.
SENT_AT_ONCE, READ_AT_ONCE = 16, 64
PATIENCE_S, RETRY_PAUSE_S = 3.0, 5.0

logger = logging.getLogger(__name__)


class Shelf(NamedTuple):
    stream: str
    prefix: str
    max_runs: int
    max_bytes: int

    def subject(self, run_id: RunId) -> str:
        return "{}.{}.{}.{}".format(self.prefix, *run_id)


TAILS = Shelf("ROOST_TAILS", "tails", 200_000, 128 * 2**20)
SAMPLES = Shelf("ROOST_SAMPLES", "samples", 100_000, 64 * 2**20)


async def create_streams(connection: Nats, replicas: int) -> None:
    streams = connection.jetstream()
    for shelf in (TAILS, SAMPLES):
        try:
            await streams.stream_info(shelf.stream)
        except NotFoundError:
            await streams.add_stream(
                name=shelf.stream,
                subjects=[f"{shelf.prefix}.>"],
                max_msgs=shelf.max_runs,
                max_bytes=shelf.max_bytes,
                max_msgs_per_subject=1,
                num_replicas=replicas,
            )


async def read(connection: Nats, shelf: Shelf, runs: Sequence[RunId]) -> list[Any]:
    """For each run, what is kept, or None."""
    streams = connection.jetstream()

    async def read_one(run_id: RunId) -> Any:
        try:
            message = await streams.get_msg(shelf.stream, subject=shelf.subject(run_id))
        except NotFoundError:
            return None
        return json.loads(zlib.decompress(message.data or b""))

    found = []
    for first in range(0, len(runs), READ_AT_ONCE):
        found += await asyncio.gather(*map(read_one, runs[first : first + READ_AT_ONCE]))
    return found


class Sender:
    """Stores in the background, and keeps the latest few while the broker is away."""

    def __init__(self, connection: Callable[[], Nats]) -> None:
        self._connection = connection
        self._unsent: dict[str, bytes] = {}
        self._turn, self._wake = asyncio.Lock(), asyncio.Event()
        self._has_failed = False

    def put(self, shelf: Shelf, run_id: RunId, value: object) -> None:
        self._unsent[shelf.subject(run_id)] = zlib.compress(encode(value))
        if len(self._unsent) > MAX_UNSENT:
            del self._unsent[next(iter(self._unsent))]
        self._wake.set()

    async def read(self, shelf: Shelf, run_id: RunId) -> Any:
        """Waits for as long as the broker is away."""
        while True:
            try:
                return (await read(self._connection(), shelf, [run_id]))[0]
            except nats.errors.Error:
                await asyncio.sleep(RETRY_PAUSE_S)

    async def flush(self) -> None:
        """Returns at once while storing fails, so that the log never waits on these streams for long."""
        if self._unsent and not self._has_failed:
            async with self._turn:
                if not self._has_failed:
                    await self._send()

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            async with self._turn:
                await self._send()
            if self._has_failed:
                await asyncio.sleep(RETRY_PAUSE_S)
                self._wake.set()

    async def _send(self) -> None:
        streams, waiting = self._connection().jetstream(timeout=PATIENCE_S), iter(list(self._unsent.items()))

        async def send_one(subject: str, body: bytes) -> None:
            await streams.publish(subject, body)
            if self._unsent.get(subject) is body:
                del self._unsent[subject]

        while some := list(itertools.islice(waiting, SENT_AT_ONCE)):
            for error in await asyncio.gather(*itertools.starmap(send_one, some), return_exceptions=True):
                if error:
                    if not self._has_failed:
                        logger.warning("cannot store the tails and samples of runs yet: %r", error)
                    self._has_failed = True
                    return
        self._has_failed = False
