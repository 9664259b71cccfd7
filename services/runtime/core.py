"""What the cores of the deciding services share. A core does no I/O, and is told the time.

Its deciders are generators. Each event that they yield is applied at once, so the next decision sees it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from roost.events.commits import Batch
from roost.events.models import CommandAnswered, Event
from roost.protocol.calls import Caller
from roost.services.model.answers import Answers

Outcome = dict[str, Any]


class Folded(Protocol):
    answers: Answers

    @property
    def wants(self) -> frozenset[type[Event]]: ...

    def apply(self, event: Event, at: float) -> object: ...


S = TypeVar("S", bound=Folded)


class News(NamedTuple):
    """Other writers' commits."""

    batches: list[Batch]


class Command(NamedTuple):
    request: Any
    caller: Caller


class Due:
    """Time has come for what the core has put off."""


@dataclass
class Decision:
    events: list[Event] = field(default_factory=list)
    effects: list[Any] = field(default_factory=list)
    """To be carried out, and the `outcome` of a command told, only once the log has the events."""
    outcome: Outcome = field(default_factory=dict)


class Core(ABC, Generic[S]):
    def __init__(self, state: S) -> None:
        self.state = state
        self.events_applied = 0

    @property
    def due(self) -> float:
        """When it is to handle `Due`, if nothing else happens."""
        return math.inf

    def handle(self, given: object, now: float) -> Decision:
        match given:
            case News(batches):
                return self.observe(batches, now)
            case Command(request, caller):
                return self.command(request, caller, now)
        assert isinstance(given, Due), given
        return self.go_on(now)

    def command(self, request: Any, caller: Caller, now: float) -> Decision:
        """Carry a command out once, however often it is sent. Its outcome is the one that was recorded."""
        recorded = partial(self.state.answers.to, caller.user, caller.call_id)
        decision = self._carry_out(request, caller, now) if recorded() is None else Decision()
        decision.outcome = recorded() or {}
        return decision

    @abstractmethod
    def observe(self, batches: Iterable[Batch], now: float) -> Decision: ...

    @abstractmethod
    def go_on(self, now: float) -> Decision: ...

    @abstractmethod
    def _carry_out(self, request: Any, caller: Caller, now: float) -> Decision:
        """Raises `RefusedError`, having changed nothing, if the command is faulty."""

    def _decided(self, *deciders: Iterable[Event], decision: Decision | None = None) -> Decision:
        """Record the deciders' events, in a new decision or at the end of the given one."""
        decision = decision or Decision()
        for decider in deciders:
            for event in decider:
                self._record(event, decision)
        return decision

    def _record(self, event: Event, decision: Decision) -> None:
        decision.events.append(event)
        self.events_applied += 1
        self.state.apply(event, event.occurred_at)


def answered(caller: Caller, command: str, outcome: Outcome, now: float) -> CommandAnswered:
    return CommandAnswered(
        occurred_at=now, command_id=caller.call_id, command=command, by=caller.user, outcome=outcome
    )
