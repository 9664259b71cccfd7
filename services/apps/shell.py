"""The apps service's shell. It only commits: the scheduler acts on what it reads.

It follows the log only while there is an app, and then decodes only the commits that may concern one. As in
`deciding.py`, its state runs ahead of the log, and the process ends if the log refuses its events.
"""

import asyncio
import contextlib
import logging
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from roost.events import log
from roost.events import models as ev
from roost.events.commits import Cursor, Message, decode
from roost.events.errors import RefusedError, RoostError
from roost.events.retrying import ANSWER_PATIENCE_S, insist
from roost.events.writer import FencedError, LogWriter
from roost.protocol.apps import ChangeApp
from roost.protocol.calls import encode
from roost.services.apps.core import AFTER_ERROR_S, Core
from roost.services.apps.state import State
from roost.services.runtime.answering import Caller
from roost.services.runtime.service import Service
from roost.services.runtime.snapshots import Snapshots

_CLUSTER = re.compile(rb'"cluster":(\d+)')

logger = logging.getLogger(__name__)


@dataclass
class Replica:
    state: State = field(default_factory=State)
    last: Message | None = None
    """The last commit that was read, decoded or not."""

    @property
    def sequence(self) -> int:
        return self.last.sequence if self.last else 0


class Shell:
    def __init__(self, host: Service, writer: LogWriter) -> None:
        self._host, self._writer = host, writer
        writer.counts_events = True
        self._replica = Replica()
        self._core: Core | None = None
        self._is_needed, self._is_caught_up = asyncio.Event(), asyncio.Event()
        self._reader: log.LogReader | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._own_events_ahead = 0
        self._fault: Exception | None = None
        self._snapshots = Snapshots(host.home, writer.name)
        host.on_reconnect.append(lambda: self._reader.restart() if self._reader else None)
        self._running = host.spawn(self._run())
        host.spawn(self._snapshots.keep(self.save_snapshot))

    async def command(self, request: ChangeApp, caller: Caller) -> bytes:
        while not (self._is_caught_up.is_set() and (core := self._core)):
            if self._fault:
                raise RefusedError(f"internal error, recorded in the pool's logs folder: {self._fault!r}")
            self._is_needed.set()
            await self._is_caught_up.wait()
        host = self._host
        keeps_users_apart = bool(host.address.authority) and not host.settings.trust_users
        before = core.events_applied
        try:
            events, outcome = core.command(
                request, caller, time.time(), host.settings.scheduler if keeps_users_apart else None
            )
        except Exception:
            if core.events_applied != before:
                self._start_over(0)
            raise
        self._commit(events)
        await self._writer.flush()
        return encode(outcome)

    async def save_snapshot(self) -> None:
        """Only of a state that the log has all of. The commit that is awaited will bring another turn."""
        if self._replica.last and not self._own_events_ahead:
            proof = decode(self._replica.last, Cursor()).end
            await self._snapshots.save(self._snapshots.freeze(self._replica), proof)

    def _start_over(self, pause_s: float) -> None:
        """Drop a state that has events which the log will never have. Workflows go on meanwhile."""
        self._running.cancel()
        self._replica, self._core, self._reader, self._own_events_ahead = Replica(), None, None, 0
        self._is_caught_up.clear()
        self._running = self._host.spawn(self._run(pause_s))

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """Roost's own errors, such as a takeover or a damaged log, concern the whole process."""
        try:
            yield
        except RoostError:
            raise
        except Exception as error:
            logger.exception("the apps service met an internal error, and starts over")
            # Commands that wait are woken, to be refused.
            self._fault = error
            self._is_caught_up.set()
            self._start_over(AFTER_ERROR_S)

    async def _run(self, pause_s: float = 0) -> None:
        await asyncio.sleep(pause_s)
        await self._writer.flush()
        self._fault = None
        with self._contained():
            await self._follow_while_needed()

    async def _follow_while_needed(self) -> None:
        host = self._host
        self._replica = await self._snapshots.load(host.connection) or Replica()
        while True:
            # With no app, nothing in the log matters but this service's own commits.
            if not self._replica.state.apps and self._writer.sequence <= self._replica.sequence:
                await self._is_needed.wait()
                after = end = await log.last_sequence(host.connection)
            else:
                after = self._replica.sequence if self._replica.state.apps else await self._before_next_own()
                end = await log.last_sequence(host.connection)
            await self._follow(after, end)

    async def _before_next_own(self) -> int:
        streams = self._host.connection.jetstream(timeout=ANSWER_PATIENCE_S)
        subject, first = log.SUBJECT_PREFIX + self._writer.name, self._replica.sequence + 1
        found = await insist(lambda: streams.get_msg(log.STREAM, first, subject, next=True))
        return (found.seq or first) - 1

    async def _follow(self, after: int, end: int) -> None:
        """Replay up to `end`, then decide until the last app is gone."""
        self._reader = log.LogReader(self._host.connection, after)
        if after >= end:
            self._begin_deciding()
        async with contextlib.aclosing(self._reader.read()) as arrivals:
            async for messages in arrivals:
                self._take_in(messages)
                self._snapshots.are_behind.set()
                if self._core is None and self._replica.sequence >= end:
                    self._begin_deciding()
                if self._core:
                    self._advance()
                    if not self._replica.state.apps and not self._own_events_ahead:
                        # Before the next await, so that no command is decided with nobody reading.
                        self._core = self._reader = None
                        self._is_needed.clear()
                        self._is_caught_up.clear()
                        return

    def _begin_deciding(self) -> None:
        assert self._reader
        self._core, self._reader.unhurried = Core(self._replica.state, time.time()), True
        self._is_caught_up.set()
        self._advance()

    def _take_in(self, messages: list[Message]) -> None:
        state = self._replica.state
        apply = self._core.observe if self._core else state.apply
        for message in messages:
            if message.writer == self._writer.name:
                batch = decode(message, Cursor())
                if self._core and (count := self._writer.events_written(batch.end)):
                    self._own_events_ahead -= count
                    continue
                if self._core:
                    raise FencedError("another apps service has taken over")
            elif not may_concern(state, message):
                continue
            else:
                batch = decode(message, Cursor())
            for event in batch.events:
                apply(event)
        self._replica.last = messages[-1]

    def _advance(self) -> None:
        if self._core:
            self._commit(self._core.advance(time.time()))

    def _commit(self, events: list[ev.Event]) -> None:
        assert self._core
        if events:
            self._own_events_ahead += len(events)
            self._writer.append(events)
        if self._timer:
            self._timer.cancel()
        if (due := self._core.next_due) < math.inf:
            self._timer = asyncio.get_running_loop().call_later(
                due - time.time(), lambda: self._host.spawn(self._wake())
            )

    async def _wake(self) -> None:
        with self._contained():
            self._advance()


def may_concern(state: State, message: Message) -> bool:
    """A look at the bytes, which costs far less than decoding them. Text that only looks so does no harm."""
    if not state.apps:
        return False
    body = message.body
    if message.writer == "scheduler" and (b'"for_app":' in body or b'"type":"machine_' in body):
        return True
    return any(len(found) <= 10 and int(found) in state.by_cluster for found in set(_CLUSTER.findall(body)))
