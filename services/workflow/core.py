"""The workflow service without its I/O. Each event that a decider yields is applied at once."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from roost.events import models as ev
from roost.events.commits import Batch
from roost.events.errors import RefusedError
from roost.protocol import steering
from roost.services.model.answers import Answers
from roost.services.model.workflow import Workflow
from roost.services.model.workflows import Workflows
from roost.services.runtime.answering import Caller
from roost.services.workflow import advancing
from roost.services.workflow.containing import contained
from roost.services.workflow.steering import plan

Command = steering.Pause | steering.ActOnNodes | steering.AddToGraph | steering.Throttle


class State:
    def __init__(self) -> None:
        self.workflows = Workflows()
        self.answers = Answers()

    def apply(self, event: ev.Event, at: float) -> list[Workflow]:
        if isinstance(event, ev.CommandAnswered) and event.command.startswith("workflow "):
            self.answers.remember(event)
        return self.workflows.apply(event, at)


class Core:
    def __init__(self, state: State) -> None:
        self.state = state
        self.live = state.workflows.live
        self.events_applied = 0

    @property
    def next_deferred(self) -> float | None:
        """When `advance_all` next has something to do, with no news."""
        times = (
            until
            for workflow in self.live.values()
            if not workflow.held and not workflow.ended
            for until in workflow.deferred.values()
        )
        return min(times, default=None)

    def advance_all(self, now: float) -> list[ev.Event]:
        return self._record(*(_advance(workflow, now) for workflow in self.live.values()))

    def observe(self, batches: Iterable[Batch], now: float) -> list[ev.Event]:
        concerned = {
            workflow.number: workflow
            for batch in batches
            for event in batch.events
            for workflow in self.state.apply(event, batch.end.at)
        }
        return self._record(*(_advance(workflow, now) for workflow in concerned.values()))

    def command(self, request: Command, caller: Caller, now: float) -> tuple[list[ev.Event], dict[str, Any]]:
        """Carry a command out once. Raises `RefusedError`, having changed nothing, if it is faulty."""
        if (earlier := self.state.answers.to(caller.user, caller.call_id)) is not None:
            return [], earlier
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
        answered = ev.CommandAnswered(
            occurred_at=now, command_id=caller.call_id, command=name, by=caller.user, outcome=outcome
        )
        return self._record(
            contained(workflow, chain(first, events), now), [answered], _advance(workflow, now)
        ), outcome

    def _record(self, *deciders: Iterable[ev.Event]) -> list[ev.Event]:
        events = []
        for decider in deciders:
            for event in decider:
                events.append(event)
                self.events_applied += 1
                self.state.apply(event, event.occurred_at)
        return events


def _advance(workflow: Workflow, now: float) -> Iterable[ev.Event]:
    return contained(workflow, advancing.advance(workflow, now), now)
