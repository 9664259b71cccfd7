"""The workflow service's shell. It only commits: access and the scheduler act on what they read."""

from typing import get_args

from roost.events import models as ev
from roost.events.retrying import wait_while
from roost.protocol import steering
from roost.protocol.calls import Caller
from roost.protocol.privacy import censor_reasons
from roost.services.runtime.core import Decision, Due
from roost.services.runtime.decider import Decider
from roost.services.runtime.host import Host
from roost.services.workflow import explaining
from roost.services.workflow.core import Command, Core, State
from roost.services.workflow.steering import find

LOADING_PATIENCE_S = 60
_WHILE_IDLE = frozenset[type[ev.Event]]({ev.ManagerStarted})


class Workflow(Decider[State, Core]):
    """Runs workflows: it starts each node the moment its parents are done, and takes steering commands."""

    name, threads = "workflow", 1
    new_state = State

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        for kind in get_args(Command):
            self.answer(kind, self._steer)
        self.answer(steering.WhyNode, self._why)

    def new_core(self, state: State) -> Core:
        return Core(state)

    def wants(self) -> frozenset[type[ev.Event]]:
        return _WHILE_IDLE if self.replica.state.workflows.is_empty else State.wants

    async def start(self) -> None:
        await super().start()
        self.decide(Due())

    def decided(self, decision: Decision) -> None:
        self.feed.unhurried = not self.core.live

    async def _steer(self, request: Command, caller: Caller) -> bytes:
        await self._until_loaded(request.workflow)
        return await self.command(request, caller)

    async def _why(self, request: steering.WhyNode, caller: Caller) -> bytes:
        await self._until_loaded(request.workflow)
        workflow, now = self.core.live.get(request.workflow), self.now()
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
        live = self.core.live
        await wait_while(
            lambda: number in live and not live[number].loaded, self.next_arrival, LOADING_PATIENCE_S
        )
