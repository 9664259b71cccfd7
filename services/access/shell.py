"""Access's shell: it feeds the core, has each effect carried out, and feeds back what came of it."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from roost.events import log
from roost.events.commits import Batch, Cursor
from roost.protocol import calls, commands, job_requests, transfers
from roost.services.access.agenda import Effect, Now
from roost.services.access.core import Core, Done, Input, SyncAsked, TookLead
from roost.services.access.gate.server import Gate
from roost.services.access.spools import calls as spool_calls
from roost.services.access.state import State
from roost.services.access.work import Work
from roost.services.runtime.core import News
from roost.services.runtime.following import FollowingService
from roost.services.runtime.host import Host
from roost.services.runtime.snapshots import Replica

STOP_PATIENCE_S = 10.0


class Access(FollowingService):
    """Lands outputs, writes user logs, sends notifications, and reads and runs what workflows need."""

    name = "access"

    def __init__(self, host: Host) -> None:
        super().__init__(host, writes_as=f"{self.name}.{host.address.domain}")
        self.answer(commands.SyncUserLogs, lambda request, caller: self._sync(request, caller.user))
        self.answer(transfers.StoreInputs, lambda *call: self._work.transfers.store_inputs(*call))
        self.answer(transfers.WriteStream, lambda *call: self._work.transfers.write_stream(*call))
        self.answer(transfers.MakeRoom, lambda *call: self._work.transfers.make_room(*call))
        self.answer(job_requests.UseFile, lambda *call: self._work.transfers.use_file(*call))
        spool_calls.declare(self, lambda: self._spools)

    @property
    def cursor(self) -> Cursor:
        return self.state.cursor

    async def start(self) -> None:
        saved = await self.snapshots.load(self.connection)
        self.state: State = saved.state if saved else State()
        self._work: Work = Work(self, self.state.matched)
        sync = partial(self._sync, commands.SyncUserLogs())
        self._spools = spool_calls.Spools(self, self.state.pool, self._work.deputies, sync)
        self._core = Core(self.state, self.settings.notify, self._work.deputies.are_processes)
        await self.follow_and_lead()
        self._handle(TookLead())
        self.spawn(self._work.transfers.inputs.sweep())
        self.spawn(self._spools.sweep())
        if self.address.authority:
            self.spawn(Gate(self, self.state.matched).serve())

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._sync(commands.SyncUserLogs(), None), STOP_PATIENCE_S)
        await self.save_snapshot()

    async def save_snapshot(self) -> None:
        await self.snapshots.save(self.snapshots.freeze(Replica(self.state, self.cursor)), self.cursor)

    def take_in(self, entries: list[log.Entry]) -> None:
        batches: list[Batch] = []
        for entry in entries:
            batches.append(entry.decode(batches[-1].end if batches else self.cursor))
        self._handle(News(batches))

    def _handle(self, given: Input) -> None:
        try:
            decision = self._core.handle(given, Now(self.system.time(), self.system.monotonic()))
            if decision.events:
                self.writer.append(decision.events)
        except Exception as error:
            self.fail(error)
            raise
        for effect in decision.effects:
            self.spawn(self._carry_out(effect))

    async def _carry_out(self, effect: Effect[Any]) -> None:
        try:
            result = await self._work.do(effect)
        except Exception as error:
            result = error
        self._handle(Done(effect, result))

    async def _sync(self, request: commands.SyncUserLogs, user: str | None) -> bytes:
        has_arrived = request.through is not None and request.through <= self.cursor.sequence
        end = self.cursor.sequence if has_arrived else await log.last_sequence(self.connection)
        self._handle(SyncAsked(answer := asyncio.Queue[list[str]](), user, request, end))
        return calls.encode({"warnings": await answer.get()})
