"""The workflow service's shell. It only commits: access and the scheduler act on what they read."""

import asyncio
import time
from typing import Any, get_args

from roost.events import models as ev
from roost.events.commits import Batch, Message
from roost.protocol import steering
from roost.protocol.privacy import censor_reasons
from roost.services.apps.service import Apps
from roost.services.runtime.answering import Caller
from roost.services.runtime.deciding import DecidingService
from roost.services.runtime.host import Host
from roost.services.workflow import explaining
from roost.services.workflow.core import Command, Core, State
from roost.services.workflow.steering import find

LOADING_PATIENCE_S = 60


class Workflow(DecidingService[State]):
    """Runs workflows: it starts each node the moment its parents are done, and takes steering commands."""

    name = "workflow"

    def __init__(self, host: Host, *old: Any) -> None:
        super().__init__(host, *old)
        for kind in get_args(Command):
            self.answer(kind, self._command)
        self.answer(steering.WhyNode, self._why)
        self._apps = Apps(self)
        self._timer: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        self._core = Core(await self.catch_up(State()))
        self._commit(self._core.advance_all(time.time()))
        await self._apps.start()

    async def stop(self) -> None:
        await asyncio.gather(super().stop(), self._apps.stop())

    def cares_for(self, state: State, message: Message) -> bool:
        return not state.workflows.is_empty or b'"manager_started"' in message.body

    def observe(self, batches: list[Batch]) -> None:
        self._commit(self._core.observe(batches, time.time()))

    def _commit(self, events: list[ev.Event]) -> None:
        self.commit(events)
        self.feed.unhurried = not self._core.live
        if self._timer:
            self._timer.cancel()
        if (due := self._core.next_deferred) is not None:
            self._timer = asyncio.get_running_loop().call_later(
                due - time.time(), lambda: self.spawn(self._wake())
            )

    async def _wake(self) -> None:
        self._commit(self._core.advance_all(time.time()))

    async def _command(self, request: Command, caller: Caller) -> bytes:
        await self._until_loaded(request.workflow)
        with self.all_or_nothing(lambda: self._core.events_applied):
            events, outcome = self._core.command(request, caller, time.time())
        self._commit(events)
        return await self.once_committed(outcome)

    async def _why(self, request: steering.WhyNode, caller: Caller) -> bytes:
        await self._until_loaded(request.workflow)
        workflow, now = self._core.live.get(request.workflow), time.time()
        if workflow is None or workflow.ended:
            return await self.once_committed(None)
        if request.name is None:
            found = explaining.explain_workflow(workflow, now)
        else:
            found = explaining.explain(workflow, find(workflow, request.name), now)
        is_own = caller.is_administrator or caller.user == workflow.owner
        return await self.once_committed(found if is_own else censor_reasons(found))

    async def _until_loaded(self, number: int) -> None:
        """A command may follow its workflow's submission at once."""
        await self.reach_end_of_log()
        deadline = time.monotonic() + LOADING_PATIENCE_S
        while (
            (workflow := self._core.live.get(number)) and not workflow.loaded and time.monotonic() < deadline
        ):
            await self.next_arrival(deadline - time.monotonic())
