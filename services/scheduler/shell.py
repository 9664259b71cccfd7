"""The scheduler's shell: it feeds the core, commits what the core decides, and only then acts."""

import asyncio
import contextlib
import io
import itertools
import logging
import socket
import tempfile
from collections.abc import AsyncGenerator
from typing import Any

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.events.retrying import wait_while
from roost.protocol import commands, links, orders, sharing
from roost.protocol.calls import PAGE_BYTES, Caller, Request, encode
from roost.protocol.diagnosis import ListCurrentUse, Why
from roost.protocol.object_names import environment_name
from roost.protocol.orders import Heartbeat, Order
from roost.protocol.privacy import censor_reasons
from roost.services.model.matching import entitlements
from roost.services.model.world import State
from roost.services.runtime import objects, roster, topics, tracing
from roost.services.runtime.core import Command, Decision, Due
from roost.services.runtime.decider import Decider
from roost.services.runtime.host import Host
from roost.services.scheduler import garbage
from roost.services.scheduler.commands import additions, administration, dispatch, submissions
from roost.services.scheduler.core import CarryOn, ClockStep, Core, Roster, TakeOver, Tick
from roost.services.scheduler.executors.shell import ExecutorCalls
from roost.services.scheduler.machines.heartbeats import Heartbeats
from roost.services.scheduler.machines.joined import JoinedHeartbeats
from roost.services.scheduler.queries import explaining, inspecting, terms, waiting
from roost.services.scheduler.queries.current_use import current_use

TICK_S = 1.0
# Policies may take this share of the scheduler's time; with more to evaluate, ticks grow further apart.
TICK_SHARE = 0.05
# Between the parts of a long piece of work, requests and reports have this long.
GIVE_WAY_S = 0.01
STALL_S = 5.0
SWEEP_S = 5.0
SWEEP_ANYWAY_S = 300
MAX_SHORT_REASONS = 5000

_NEVER_AS_ROOT = (
    "no job runs as root in a shared pool. Yours run as an unprivileged uid, so their inputs must be "
    "readable by anyone, and the folders of their outputs and logs writable by anyone"
)
_SUBMITTING = (commands.Reserve, commands.Describe, commands.Extend, commands.BulkSubmit, commands.AddJobs)
_ENDINGS = (
    ev.RunClosed,
    ev.JobCompleted,
    ev.JobsLeftQueue,
    ev.JobsHeld,
    ev.JobsRemoved,
    ev.JobsEdited,
    ev.SubmissionAbandoned,
)

logger = logging.getLogger(__name__)


class Scheduler(Decider[State, Core]):
    """Takes submissions and commands, matches jobs to machines, and decides what each report means."""

    name = "scheduler"
    new_state = State

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        for kind in dispatch.COMMANDS:
            self.answer(kind, self._command)
        self.answer(commands.StoreEnvironment, self._store_environment)
        self.answer(commands.Wait, self._wait)
        self.answer(Why, self._why)
        self.answer(sharing.ListReasons, self._reasons)
        self.answer(ListCurrentUse, self._current_use)
        self.answer(sharing.ListAccounts, self._accounts)
        self.answer(sharing.InspectMachines, self._machines)
        self.answer(sharing.ListReservations, self._reservations)
        self.answer(sharing.ReadCheckpoint, self._read_checkpoint)
        self.answer(links.ReadTerms, self._terms)
        self._ask_for_slurm = self.emit(topics.SLURM_NEEDED)
        self.listen(topics.HEARTBEATS, self._heartbeat_arrived)
        self.listen(topics.ROSTER_CHANGES, self._roster_changed)
        self._order, self._ask_for_heartbeats = self.emit(topics.ORDERS), self.emit(topics.ROLL_CALLS)
        self._objects = host.make_objects(self.address)
        self._orders: asyncio.Queue[list[Any]] = asyncio.Queue()
        self._heartbeats = Heartbeats()
        self._last_heard: dict[str, float] = {}
        self._listening_since = 0.0
        self._something_ended = asyncio.Event()
        self._garbage_is_likely = asyncio.Event()
        self._has_more_to_do = asyncio.Event()
        self._executors = ExecutorCalls(self, self._objects, self._require_room, self._garbage_is_likely.set)

    def new_core(self, state: State) -> Core:
        # One may have died while no scheduler listened, and a job sent there would wait out its lease.
        for machine in state.pool.machines.values():
            machine.is_heard = False
        return Core(state, self.settings.lease, self.settings.scheduler)

    async def start(self) -> None:
        await super().start()
        self.feed.unhurried = False
        self.decide(TakeOver(socket.gethostname()))
        # Reading that commit back sets the clock.
        await self.writer.flush()
        await self.reach_end_of_log()
        if self.address.authority:
            await self._heed_roster()
        self.decide(CarryOn())
        await self.writer.flush()
        await self.start_listening()
        if self.address.authority:
            await JoinedHeartbeats().listen(self.connection, self._heartbeat_arrived)
            self.spawn(self._follow_roster())
        self.on_reconnect.append(self._call_the_roll)
        self._call_the_roll()
        self._garbage_is_likely.set()
        for work in (self._send_orders, self._tick, self._sweep, self._go_on, self._take_heartbeats):
            self.spawn(work())

    def clock_stepped(self, step_s: float) -> None:
        self.decide(ClockStep(step_s))

    def carry_out(self, effects: list[Any]) -> None:
        self._orders.put_nowait(effects)

    def decided(self, decision: Decision) -> None:
        self._executors.decided(decision.events)
        if self.core.is_cut_short:
            self._has_more_to_do.set()
        if any(isinstance(event, _ENDINGS) for event in decision.events):
            self._something_ended.set()
            self._something_ended.clear()
            self._garbage_is_likely.set()
        elif any(isinstance(event, ev.CheckpointAccepted) for event in decision.events):
            self._garbage_is_likely.set()

    async def _go_on(self) -> None:
        while await self._has_more_to_do.wait():
            await self.writer.flush()
            await asyncio.sleep(GIVE_WAY_S)
            self._has_more_to_do.clear()
            self.decide(Due())

    async def _send_orders(self) -> None:
        numbers = itertools.count()
        while True:
            effects = await self._orders.get()
            # A scheduler that is cut off with some workers must not go on renewing their leases.
            await self.still_leading()
            by_machine: dict[str, list[Order]] = {}
            for machine, body in effects:
                if not isinstance(body, orders.Contact):
                    about = body.match if isinstance(body, orders.Start) else body
                    tracing.note(about.cluster, about.proc, "sends %s to %s", body.type, machine)
                commit = self.writer.sequence, self.writer.commit_id
                order = Order(epoch=self.writer.epoch, number=next(numbers), commit=commit, body=body)
                by_machine.setdefault(machine, []).append(order)
            for machine, own in by_machine.items():
                await self._order(own, machine=machine)

    async def _require_room(self, caller: Caller) -> None:
        """A workflow's node waits, where a refusal would fail it."""
        while short := self.system.disk_shortage(self.home.store, self.settings.disk_reserve):
            if not caller.is_service:
                raise RefusedError(f"the pool's disk {short}. It takes no new jobs until there is room.")
            await asyncio.sleep(TICK_S)

    async def _command(self, request: Request, caller: Caller) -> bytes:
        if isinstance(request, _SUBMITTING):
            await self._require_room(caller)
        if self.keeps_users_apart:
            entitlements.check_account(request, caller.user, self.settings.scheduler)
        outcome = self.decide(Command(request, caller)).outcome
        if self.keeps_users_apart and caller.user == "root" and "warnings" in outcome:
            outcome = outcome | {"warnings": [*outcome["warnings"], _NEVER_AS_ROOT]}
        if isinstance(request, commands.BulkSubmit):
            return await self._with_sequence(outcome)
        return await self.once_committed(outcome)

    async def _with_sequence(self, answer: dict[str, object]) -> bytes:
        """As `once_committed`, and says how far the user logs must come to show it."""
        await self.writer.flush()
        return encode(answer | {"sequence": self.writer.sequence})

    async def _store_environment(self, request: commands.StoreEnvironment, caller: Caller) -> bytes:
        pool = self.core.pool
        is_open = request.cluster in pool.clusters and not pool.clusters[request.cluster].records
        (submissions.open_submission if is_open else additions.extensible)(pool, request.cluster, caller.user)
        entitlements.check_environment(request.variables)
        name = environment_name(request.cluster, request.number)
        try:
            await self._objects.put(name, io.BytesIO(request.variables.encode()))
        except objects.ObjectError as error:
            raise RefusedError(f"cannot store the inherited environment: {error}") from None
        return b"{}"

    async def _wait(self, request: commands.Wait, caller: Caller) -> bytes:
        pool = self.core.pool
        waiting.check_exist(pool, request.selection)
        await wait_while(
            lambda: not waiting.is_settled(pool, request), self._something_ended.wait, request.patience_s
        )
        return await self._with_sequence(vars(waiting.progress(pool, request)))

    async def _why(self, request: Why, caller: Caller) -> bytes:
        found = explaining.explain(self.core.world, request.jobs, self.now())
        owner = found and self.core.pool.clusters[int(found.job.partition(".")[0])].owner
        is_own = caller.is_administrator or caller.user == owner
        return await self.once_committed(found if is_own else censor_reasons(found))

    async def _reasons(self, request: sharing.ListReasons, caller: Caller) -> bytes:
        core, now = self.core, self.now()
        awaited = waiting.awaited(core.pool, request.selection)
        found = (
            each
            for jobs in awaited
            for each in explaining.short_reasons(core.world, *jobs, core.matcher.roots, now)
        )
        return await self.once_committed(list(itertools.islice(found, MAX_SHORT_REASONS)))

    async def _current_use(self, request: ListCurrentUse, caller: Caller) -> bytes:
        return await self.once_committed(list(current_use(self.core.pool, request.selection)))

    async def _accounts(self, request: sharing.ListAccounts, caller: Caller) -> bytes:
        return await self.once_committed(inspecting.accounts(self.core.world, self.now()))

    async def _machines(self, request: sharing.InspectMachines, caller: Caller) -> bytes:
        return await self.once_committed(inspecting.machines(self.core.world, request.machine))

    async def _reservations(self, request: sharing.ListReservations, caller: Caller) -> bytes:
        return await self.once_committed(
            [*map(administration.describe, self.core.world.claims.reservations.values())]
        )

    async def _terms(self, request: links.ReadTerms, caller: Caller) -> bytes:
        return encode(terms.terms(self.core.world, self.settings.lease, self.now()))

    async def _read_checkpoint(
        self, request: sharing.ReadCheckpoint, caller: Caller
    ) -> AsyncGenerator[bytes, None]:
        core = self.core
        cluster, proc = dispatch.one_job(core.world, request.job, caller)
        checkpoint = core.pool.clusters[cluster].queued_record(proc).checkpoint
        if checkpoint is None or checkpoint.object is None:
            raise RefusedError(f"job {cluster}.{proc} has no stored checkpoint; those need file transfer")
        with tempfile.TemporaryFile(dir=self.home.path) as file:
            try:
                await self._objects.get(checkpoint.object, file)
            except objects.ObjectError as error:
                raise RefusedError(
                    f"cannot read the checkpoint, which a newer one may have replaced: {error}"
                ) from None
            while page := await asyncio.to_thread(file.read, PAGE_BYTES):
                yield page

    async def _follow_roster(self) -> None:
        while True:
            await self._heed_roster()
            await asyncio.sleep(roster.HEED_EVERY_S)

    async def _heed_roster(self) -> None:
        current, _ = await roster.read(self.connection)
        self.decide(Roster(current.standing()))

    async def _roster_changed(self, machine: str) -> None:
        """Returns once the log has the change, and the machine that is named, if any, has ended its runs."""
        await self._heed_roster()
        await wait_while(lambda: self._is_emptying(machine), self._something_ended.wait, roster.EMPTYING_S)
        await self.writer.flush()

    def _is_emptying(self, name: str) -> bool:
        machine = self.core.pool.machines.get(name)
        return machine is not None and not machine.is_silent and bool(machine.all_runs())

    def _call_the_roll(self) -> None:
        self._listening_since = self.system.monotonic()
        self.spawn(self._ask_for_heartbeats(b""))

    async def _heartbeat_arrived(self, heartbeat: Heartbeat) -> None:
        self._last_heard[heartbeat.machine] = self.system.monotonic()
        self._heartbeats.add(heartbeat)

    async def _take_heartbeats(self) -> None:
        while True:
            for heartbeat in await self._heartbeats.take():
                self.decide(heartbeat)
            await self.writer.flush()

    def _silence_s(self, machine: str) -> float:
        return self.system.monotonic() - max(self._listening_since, self._last_heard.get(machine, 0.0))

    async def _tick(self) -> None:
        pause_s = TICK_S
        while True:
            due = self.system.monotonic() + pause_s
            await asyncio.sleep(pause_s)
            began = self.system.monotonic()
            # Silence counts only while we could have heard: not with the broker away or ourselves stalled.
            if not self.connection.is_connected or began - due > STALL_S:
                self._listening_since = began
            if self.clock.wall_has_stepped(self.system.time(), began):
                # The time at which this is stored tells whether the broker's clock moved too.
                self.decide(ClockStep(0.0))
            self.decide(Tick(self._silence_s))
            if self.core.needs_slurm:
                self.spawn(self._ask_for_slurm(b""))
            pause_s = max(TICK_S, (self.system.monotonic() - began) / TICK_SHARE)

    async def _sweep(self) -> None:
        """Delete the objects that no live job needs."""
        while True:
            # A worker may go on storing for a run after the sweep that followed its closing.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._garbage_is_likely.wait(), SWEEP_ANYWAY_S)
            await asyncio.sleep(SWEEP_S)
            self._garbage_is_likely.clear()
            names = await self._objects.names()
            # A scheduler that has been replaced would delete what it does not know of. This ends it first.
            await self.reach_end_of_log()
            unneeded = [name for name in names if not garbage.is_needed(self.core.pool, name)]
            await self.writer.flush()
            await self._objects.delete(*unneeded)
            await self._executors.sweep(names)
