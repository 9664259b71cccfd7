"""The workflow service without its I/O."""

import math
from collections.abc import Iterable
from itertools import chain, islice

from roost.events import models as ev
from roost.events.commits import Batch
from roost.events.errors import RefusedError
from roost.protocol import steering
from roost.protocol.calls import Caller
from roost.services.model.answers import Answers
from roost.services.model.workflow import Workflow
from roost.services.model.workflows import Workflows
from roost.services.runtime import core
from roost.services.runtime.core import Decision, answered
from roost.services.workflow import advancing
from roost.services.workflow.fault_isolation import contained
from roost.services.workflow.steering import plan

Command = steering.Pause | steering.ActOnNodes | steering.AddToGraph | steering.Throttle


class State:
    wants = Workflows.wants | {ev.CommandAnswered}

    def __init__(self) -> None:
        self.workflows = Workflows()
        self.answers = Answers()

    def apply(self, event: ev.Event, at: float) -> list[Workflow]:
        if isinstance(event, ev.CommandAnswered) and event.command.startswith("workflow "):
            self.answers.remember(event)
        return self.workflows.apply(event, at)


class Core(core.Core[State]):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.live = state.workflows.live

    @property
    def due(self) -> float:
        going = (workflow for workflow in self.live.values() if not workflow.held and not workflow.ended)
        return min((until for workflow in going for until in workflow.deferred.values()), default=math.inf)

    def go_on(self, now: float) -> Decision:
        return self._decided(*(_advance(workflow, now) for workflow in self.live.values()))

    def observe(self, batches: Iterable[Batch], now: float) -> Decision:
        concerned = {
            workflow.number: workflow
            for batch in batches
            for event in batch.events
            for workflow in self.state.apply(event, batch.end.at)
        }
        return self._decided(*(_advance(workflow, now) for workflow in concerned.values()))

    def _carry_out(self, request: Command, caller: Caller, now: float) -> Decision:
        workflow = self.live.get(request.workflow)
        if workflow is None or workflow.ended:
            raise RefusedError(f"{request.workflow} is not a workflow that is running")
        if caller.user != workflow.owner and not caller.is_administrator:
            raise RefusedError(f"workflow {workflow.number} belongs to {workflow.owner}")
        events, changed = plan(workflow, request, caller.user, now)
        # Until the first is applied, an error is only a refusal.
        first = list(islice(events, 1))
        outcome = vars(steering.Steered(changed))
        name = f"workflow {getattr(request, 'action', request.subject.rpartition('.')[2])}"
        steered = contained(workflow, chain(first, events), now)
        return self._decided(steered, [answered(caller, name, outcome, now)], _advance(workflow, now))


def _advance(workflow: Workflow, now: float) -> Iterable[ev.Event]:
    return contained(workflow, advancing.advance(workflow, now), now)
