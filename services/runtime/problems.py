"""The pool's problem log: a bounded stream of every process's warnings and errors, and of alerts."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Sequence

import nats.errors
from nats.aio.client import Client as Nats
from nats.js import api
from nats.js.errors import NotFoundError

from roost.protocol.calls import encode
from roost.protocol.operations import Level, Line
from roost.services.runtime import log_files, tracing

STREAM, SUBJECT = "ROOST_PROBLEMS", "problems"
MAX_KEPT, MAX_KEPT_BYTES = 10_000, 8 * 2**20
MAX_UNSENT = 200
MAX_TEXT_CHARS = 2000
# One fault that repeats must not push all else out of the log.
MAX_ALIKE, ALIKE_WINDOW_S = 5, 60
RETRY_PAUSE_S = 1.0


async def create_stream(connection: Nats, replicas: int) -> None:
    streams = connection.jetstream()
    try:
        await streams.stream_info(STREAM)
    except NotFoundError:
        await streams.add_stream(
            name=STREAM,
            subjects=[SUBJECT],
            max_msgs=MAX_KEPT,
            max_bytes=MAX_KEPT_BYTES,
            num_replicas=replicas,
        )


class Reporter(logging.Handler):
    """Sends this process's warnings and errors to the problem log, keeping them while the broker is away."""

    def __init__(self, services: Sequence[str], machine: str) -> None:
        super().__init__(logging.WARNING)
        self._services = services
        self._machine = machine
        self._unsent: deque[tuple[str, Line]] = deque(maxlen=MAX_UNSENT)
        self._alike: Counter[object] = Counter()
        self._window_ends = 0.0
        self._loop = asyncio.get_running_loop()
        self._wake, self._all_sent = asyncio.Event(), asyncio.Event()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and record.exc_info[1]:
            text += f" ({record.exc_info[1]!r})"
        service = log_files.author(record.name, self._services)
        self.add_unless_repeating((record.pathname, record.lineno), tracing.level_of(record), text, service)

    def add_unless_repeating(self, kind: object, level: Level, text: str, service: str | None = None) -> None:
        if time.monotonic() > self._window_ends:
            self._alike, self._window_ends = Counter(), time.monotonic() + ALIKE_WINDOW_S
        self._alike[kind] += 1
        if self._alike[kind] <= MAX_ALIKE:
            more = " [more like this in the same minute are only in its own log]"
            self.add(level, text[:MAX_TEXT_CHARS] + more * (self._alike[kind] == MAX_ALIKE), service)

    def add(self, level: Level, text: str, service: str | None = None) -> None:
        job = (ids := tracing.current_job.get()) and "{}.{}".format(*ids)
        line = Line(time.time(), level, service or ", ".join(self._services), self._machine, job, text)
        self._unsent.append((secrets.token_hex(8), line))
        self._loop.call_soon_threadsafe(self._wake.set)

    async def send(self, connection: Nats) -> None:
        while True:
            self._wake.clear()
            while self._unsent:
                name, line = first = self._unsent[0]
                try:
                    if not connection.is_connected:
                        raise nats.errors.ConnectionReconnectingError
                    headers = {api.Header.MSG_ID.value: name}
                    await connection.jetstream().publish(SUBJECT, encode(line), headers=headers)
                except nats.errors.Error:
                    await asyncio.sleep(RETRY_PAUSE_S)
                else:
                    if self._unsent[0] is first:
                        self._unsent.popleft()
            self._all_sent.set()
            await self._wake.wait()

    async def last_words(self) -> None:
        """Give what is unsent a moment to leave, before the process ends."""
        if self._unsent:
            self._all_sent.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_sent.wait(), RETRY_PAUSE_S / 2)
