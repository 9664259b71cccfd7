"""The scheduler's shell: it feeds the core, commits what the core decides, and only then acts."""

import asyncio
import contextlib
import getpass
import io
import logging
import socket
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import nats.errors
from nats.aio.msg import Msg

from roost.events import commands, log, orders
from roost.events import models as ev
from roost.events.calls import Request, encode
from roost.events.commits import Batch, Cursor, Message, decode
from roost.events.errors import RefusedError
from roost.events.home import Address, Home
from roost.events.orders import Heartbeat, Order
from roost.events.writer import FencedError
from roost.services import objects, snapshots
from roost.services.answering import Caller
from roost.services.scheduler import inquiries, submissions
from roost.services.scheduler.core import Core, Decision, State
from roost.services.settings import Settings
from roost.services.shell import Service

TICK_S = 1.0
# Policies may take this share of the scheduler's time; with more to evaluate, ticks grow further apart.
TICK_SHARE = 0.05
STALL_S = 5.0
SWEEP_S = 5.0
STOP_PATIENCE_S = 5.0

_COMMANDS = (
    commands.Reserve,
    commands.Describe,
    commands.Extend,
    commands.Submit,
    commands.Abandon,
    commands.Act,
    commands.Signal,
    commands.Edit,
)
_ENDINGS = (ev.RunClosed, ev.JobsHeld, ev.JobsRemoved, ev.JobsEdited, ev.SubmissionAbandoned)

logger = logging.getLogger(__name__)


@dataclass
class Replica:
    """The state and its place in the log. The scheduler applies its own events before it reads them."""

    state: State
    cursor: Cursor
    own_events_ahead: int


class Scheduler(Service):
    """Takes submissions and commands, matches jobs to machines, and decides what each report means."""

    name = "scheduler"

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        super().__init__(home, settings, address)
        self._take_over_log = self.declare_writer(self.name)
        for kind in _COMMANDS:
            self.answer(kind, self._command)
        self.answer(commands.StoreEnvironment, self._store_environment)
        self.answer(commands.Wait, self._wait)
        self.answer(commands.Why, self._why)
        self._orders: asyncio.Queue[Decision] = asyncio.Queue()
        self._last_heard: dict[str, float] = {}
        self._listening_since = 0.0
        self._something_ended = asyncio.Event()
        self._garbage_is_likely = asyncio.Event()

    async def start(self) -> None:
        # The fence is read first: if another scheduler writes after that, our first commit is refused.
        self._writer = await self._take_over_log()
        self._objects = objects.Objects(self.connection)
        self._replica = await snapshots.load(self.home, self.name, self.connection) or Replica(
            State(), Cursor(), 0
        )
        self._snapshot_position = self._replica.cursor.position
        arrivals = self.reader(self._replica.cursor.sequence).read()
        await self._catch_up(arrivals)
        self._core = Core(self._replica.state, frozenset([getpass.getuser()]), self.settings.lease)
        self._commit(self._core.take_over(socket.gethostname(), time.time()))
        await self._writer.flush()
        await self.connection.subscribe(orders.HEARTBEAT_SUBJECT, cb=self._heartbeat_arrived)
        self.on_reconnect.append(self._call_the_roll)
        self._call_the_roll()
        self._garbage_is_likely.set()
        for work in (self._follow(arrivals), self._send_orders(), self._tick(), self._sweep()):
            self.spawn(work)

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._save_snapshot(), STOP_PATIENCE_S)

    async def _catch_up(self, arrivals: AsyncIterator[list[Message]]) -> None:
        replica = self._replica
        end = await log.last_sequence(self.connection)
        while replica.cursor.sequence < end:
            for batch in self._decode(await anext(arrivals)):
                skip = min(replica.own_events_ahead, len(batch.events)) if batch.writer == self.name else 0
                replica.own_events_ahead -= skip
                for event in batch.events[skip:]:
                    replica.state.apply(event, batch.end.at)

    async def _follow(self, arrivals: AsyncIterator[list[Message]]) -> None:
        async for messages in arrivals:
            reports = []
            for batch in self._decode(messages):
                if batch.writer != self.name:
                    reports.append(batch)
                elif batch.epoch == self._writer.epoch:
                    self._replica.own_events_ahead -= len(batch.events)
                else:
                    raise FencedError("another scheduler has taken over")
            if reports:
                self._commit(self._core.observe(reports, time.time()))
            if self._replica.cursor.position - self._snapshot_position > snapshots.EVERY_EVENTS:
                self._snapshot_position = self._replica.cursor.position
                self.spawn(self._save_snapshot())

    def _decode(self, messages: list[Message]) -> list[Batch]:
        batches = []
        for message in messages:
            batches.append(decode(message, self._replica.cursor))
            self._replica.cursor = batches[-1].end
        return batches

    def _commit(self, decision: Decision) -> None:
        if not decision.events and not decision.orders:
            return
        self._replica.own_events_ahead += len(decision.events)
        self._writer.append(decision.events, lambda: self._orders.put_nowait(decision))
        if any(isinstance(event, _ENDINGS) for event in decision.events):
            self._something_ended.set()
            self._something_ended.clear()
            self._garbage_is_likely.set()
        elif any(isinstance(event, ev.CheckpointAccepted) for event in decision.events):
            self._garbage_is_likely.set()

    async def _send_orders(self) -> None:
        while True:
            for machine, body in (await self._orders.get()).orders:
                order = Order(epoch=self._writer.epoch, body=body)
                await self.tell(
                    orders.order_subject(machine), order.model_dump_json(exclude_none=True).encode()
                )

    async def _command(self, request: Request, caller: Caller) -> bytes:
        applied = self._core.events_applied
        try:
            decision, outcome = self._core.command(request, caller, time.time())
        except Exception as error:
            if self._core.events_applied != applied:
                # The state now holds events that the log never will.
                self.fail(error)
            raise
        self._commit(decision)
        await self._writer.flush()
        return encode(outcome)

    async def _store_environment(self, request: commands.StoreEnvironment, caller: Caller) -> bytes:
        submissions.open_submission(self._core.pool, request.cluster, caller.user)
        name = objects.environment_name(request.cluster, request.number)
        try:
            await self._objects.put(name, io.BytesIO(request.variables.encode()))
        except objects.ObjectError as error:
            raise RefusedError(f"cannot store the inherited environment: {error}") from None
        return b"{}"

    async def _wait(self, request: commands.Wait, caller: Caller) -> bytes:
        pool = self._core.pool
        inquiries.check_exist(pool, request.selection)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(request.patience_s):
                while not inquiries.is_settled(pool, request):
                    await self._something_ended.wait()
        return await self._once_committed(inquiries.progress(pool, request))

    async def _why(self, request: commands.Why, caller: Caller) -> bytes:
        return await self._once_committed(inquiries.explain(self._core.pool, request.jobs, time.time()))

    async def _once_committed(self, answer: object) -> bytes:
        """The state runs ahead of the log, and nobody may be told what the log could still lose."""
        await self._writer.flush()
        return encode(answer)

    def _call_the_roll(self) -> None:
        self._listening_since = time.monotonic()
        self.spawn(self.tell(orders.ROLL_CALL_SUBJECT, b""))

    async def _heartbeat_arrived(self, message: Msg) -> None:
        # nats-py would swallow an exception raised here.
        self.spawn(self._take_heartbeat(Heartbeat.model_validate_json(message.data)))

    async def _take_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._last_heard[heartbeat.machine] = time.monotonic()
        self._commit(self._core.heartbeat(heartbeat, time.time()))

    def _silence_s(self, machine: str) -> float:
        return time.monotonic() - max(self._listening_since, self._last_heard.get(machine, 0.0))

    async def _tick(self) -> None:
        pause_s = TICK_S
        while True:
            due = time.monotonic() + pause_s
            await asyncio.sleep(pause_s)
            began = time.monotonic()
            # Silence counts only while we could have heard: not with the broker away or ourselves stalled.
            if not self.connection.is_connected or began - due > STALL_S:
                self._listening_since = began
            self._commit(self._core.tick(self._silence_s, time.time()))
            pause_s = max(TICK_S, (time.monotonic() - began) / TICK_SHARE)

    async def _sweep(self) -> None:
        """Delete the objects that no live job needs."""
        while True:
            await self._garbage_is_likely.wait()
            await asyncio.sleep(SWEEP_S)
            self._garbage_is_likely.clear()
            try:
                garbage = [
                    each for each in await self._objects.listing() if not self._core.needs_object(each.name)
                ]
                await self._writer.flush()
                for stored in garbage:
                    await self._objects.delete(stored)
            except (nats.errors.Error, TimeoutError) as error:
                logger.warning("cannot sweep the Object Store now: %r", error)
                self._garbage_is_likely.set()

    async def _save_snapshot(self) -> None:
        frozen, cursor = snapshots.freeze(self._replica), self._replica.cursor
        await self._writer.flush()
        written = Cursor(sequence=self._writer.sequence, commit_id=self._writer.commit_id)
        await asyncio.to_thread(snapshots.save, self.home, self.name, frozen, max(cursor, written))
