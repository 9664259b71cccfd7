"""Access's shell: it follows the log, and leaves to deputies whatever touches a user's folder."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from roost.events import log
from roost.events import models as ev
from roost.events.commits import Cursor, Message, decode
from roost.protocol import calls, commands, transfers
from roost.protocol.addresses import Address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.services.access.notifications.notifying import Notifier
from roost.services.access.state import State
from roost.services.access.transfers.requests import Transfers
from roost.services.access.user_logs.keeping import UserLogKeeper
from roost.services.access.workflows.agent import Agent
from roost.services.model.run import Run
from roost.services.model.settings import Settings
from roost.services.runtime.answering import Caller
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.following import FollowingService
from roost.services.runtime.objects import Objects

STOP_PATIENCE_S = 10.0
MAX_THREADS = 80


class Access(FollowingService):
    """Lands outputs, writes user logs, sends notifications, and reads and runs what workflows need."""

    name = "access"

    def __init__(self, home: Home, settings: Settings, address: Address) -> None:
        super().__init__(home, settings, address, writes_as=f"{self.name}.{address.domain}")
        self.deputies = Deputies(settings, address)
        self.answer(commands.SyncUserLogs, self._sync)
        self.answer(transfers.StoreInputs, lambda *call: self._transfers.store_inputs(*call))
        self.answer(transfers.WriteStream, lambda *call: self._transfers.write_stream(*call))
        self.answer(transfers.MakeRoom, lambda *call: self._transfers.make_room(*call))
        self._acting = False
        self._landing: set[Run] = set()
        self._agents: dict[int, Agent] = {}
        self._schedulers: dict[str, Connection] = {}

    @property
    def cursor(self) -> Cursor:
        return self.state.cursor

    async def start(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        self.objects = Objects(self.address)
        self.state: State = await self.snapshots.load(self.connection) or State()
        await self.follow_and_lead()
        self._acting = True
        self._transfers: Transfers = Transfers(self)
        self._user_logs = UserLogKeeper(
            self.state, self.writer, self.deputies, self.still_leading, self.spawn
        )
        self._notifier = Notifier(self.state.notices, self.writer, self.settings.notify, self.home)
        self._land([*self.state.pool.runs.values(), *self.state.pool.undelivered.values()], again=True)
        self._attend(self.state.workflows.live)
        for work in (
            self._user_logs.write(),
            self._user_logs.mark_now_and_then(),
            self._notifier.run(),
            self._transfers.depot.sweep(),
        ):
            self.spawn(work)

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._catch_up_user_logs(), STOP_PATIENCE_S)
        await self.save_snapshot()

    def report(self, events: Sequence[ev.Event]) -> None:
        self.writer.append(events)

    async def settle(self) -> None:
        """Wait until the state has all that was reported, and all else that is in the log."""
        await self.writer.flush()
        await self.reach_end_of_log()

    def scheduler_for(self, user: str) -> Connection:
        return self._schedulers.get(user) or self._schedulers.setdefault(user, Connection(self.home, user))

    async def take_in(self, messages: list[Message]) -> None:
        if self._acting:
            await self.still_leading()
        concerned: set[int] = set()
        for message in messages:
            batch = decode(message, self.state.cursor)
            concerned |= self.state.apply(batch)
            for event in batch.events if self._acting else ():
                if isinstance(event, ev.ExitAccepted | ev.DeliveryAsked) and event.outbox:
                    self._land(filter(None, [self.state.pool.live_run(event)]), again=False)
                elif isinstance(event, ev.JobsReleased):
                    self._land(self.state.pool.undelivered_among(event.cluster, event.procs), again=True)
        if self._acting:
            self._attend(concerned)
            self._user_logs.news.set()
            self._notifier.look()

    def _land(self, runs: Iterable[Run], again: bool) -> None:
        for run in runs:
            if run.awaits_landing and run not in self._landing:
                self._landing.add(run)
                self.spawn(self._transfers.land(run, again)).add_done_callback(partial(self._landed, run))

    def _landed(self, run: Run, _: object) -> None:
        self._landing.discard(run)

    def _attend(self, workflows: Iterable[int]) -> None:
        for number in workflows:
            if (workflow := self.state.workflows.live.get(number)) is None:
                self._agents.pop(number, None)
            elif number in self._agents:
                self._agents[number].attend()
            else:
                self._agents[number] = Agent(self, workflow, self.state.managers[number])

    async def _sync(self, request: commands.SyncUserLogs, caller: Caller) -> bytes:
        has_arrived = request.through is not None and request.through <= self.state.cursor.sequence
        end = self.state.cursor.sequence if has_arrived else await log.last_sequence(self.connection)
        await self._user_logs.reach(end, caller.user, request.jobs, request.submitted)
        # Marked at once, so that the log stands still when the caller's work is over.
        if request.jobs is not None and (request.submitted, 0) not in self.state.pool.runs:
            await self._user_logs.mark_now(caller.user, request.submitted)
        return calls.encode({"warnings": self._user_logs.problems(caller.user, request.jobs)})

    async def _catch_up_user_logs(self) -> None:
        await self._user_logs.reach(await log.last_sequence(self.connection), None)
        await self._user_logs.mark_now(None)

    async def save_snapshot(self) -> None:
        await self.snapshots.save(self.snapshots.freeze(self.state), self.state.cursor)
