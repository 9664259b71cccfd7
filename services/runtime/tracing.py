"""What this process has noted about jobs, for `roost trace`.

A note costs an append to a ring in memory. It is put into words only when somebody asks about its job.
"""

import asyncio
import contextlib
import json
import logging
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from roost.protocol.calls import encode
from roost.protocol.operations import Level, Line
from roost.services.runtime import log_files

SUBJECT = "diagnostics.trace"
MAX_NOTES = 10_000
MAX_LINES_AT_ONCE = 500
MAX_TEXT_CHARS = 1000
# A tracer that has not asked again for this long is gone.
FORGET_TRACER_S = 10

# When, the cluster and the proc, the level, the module that made it, and the text with its values.
Note = tuple[float, int, int, Level, str, str, tuple[object, ...]]

# Whatever is logged in a task that sets this is about that job.
current_job: ContextVar[tuple[int, int] | None] = ContextVar("current_job", default=None)


class _Tracer(NamedTuple):
    cluster: int
    procs: range
    until: float
    witness: "Witness"


_notes: deque[Note] = deque(maxlen=MAX_NOTES)
_tracers: dict[str, _Tracer] = {}


def note(cluster: int, proc: int, template: str, *values: object) -> None:
    """From any thread. The values are kept, so they should be small and must not change."""
    _keep((time.time(), cluster, proc, "info", sys._getframe(1).f_globals["__name__"], template, values))


def _keep(noted: Note) -> None:
    _notes.append(noted)
    if _tracers:
        for inbox, tracer in list(_tracers.items()):
            if tracer.until < time.monotonic():
                _tracers.pop(inbox, None)
            elif noted[1] == tracer.cluster and noted[2] in tracer.procs:
                tracer.witness.send_soon(inbox, noted)


def level_of(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.ERROR:
        return "error"
    return "warning" if record.levelno >= logging.WARNING else "info"


class Witness(logging.Handler):
    """Tells each new tracer what was noted so far, and then each note as it is made."""

    def __init__(self, services: Sequence[str], machine: str) -> None:
        super().__init__()
        self._services = services
        self._machine = machine

    def emit(self, record: logging.LogRecord) -> None:
        if job := current_job.get():
            text = record.getMessage()[:MAX_TEXT_CHARS]
            _keep((record.created, *job, level_of(record), record.name, "%s", (text,)))

    async def listen(self, connection: Nats) -> None:
        self._connection, self._loop = connection, asyncio.get_running_loop()
        await connection.subscribe(SUBJECT, cb=self._asked)

    def send_soon(self, inbox: str, noted: Note) -> None:
        asyncio.run_coroutine_threadsafe(self._send(inbox, [noted]), self._loop)

    async def _asked(self, message: Msg) -> None:
        cluster, _, first, last = json.loads(message.data)
        procs, is_new = range(first, last + 1), message.reply not in _tracers
        _tracers[message.reply] = _Tracer(cluster, procs, time.monotonic() + FORGET_TRACER_S, self)
        if is_new:
            past = [each for each in list(_notes) if each[1] == cluster and each[2] in procs]
            await self._send(message.reply, past[-MAX_LINES_AT_ONCE:])

    async def _send(self, inbox: str, notes: list[Note]) -> None:
        lines = []
        for at, cluster, proc, level, module, template, values in notes:
            service = log_files.author(module, self._services) or ", ".join(self._services)
            text = (template % values)[:MAX_TEXT_CHARS]
            lines.append(Line(at, level, service, self._machine, f"{cluster}.{proc}", text))
        with contextlib.suppress(nats.errors.Error):
            await self._connection.publish(inbox, encode(lines))
