"""How the core keeps track of work that takes several steps, without doing any of it.

A *plan* is a generator. `result = yield from SomeEffect(...)` hands the effect to the shell, and the plan
goes on when the result is fed back. A result that is an exception is raised there. Plans are not saved:
a restart makes them anew from what the log still calls owed.
"""

import math
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from roost.events.models import Event
from roost.services.runtime.core import Decision

T = TypeVar("T")


class Now(NamedTuple):
    wall: float
    monotonic: float


class Effect(Generic[T]):
    """Work for the shell, which gives a `T`."""

    def __iter__(self) -> "Plan[T]":
        result: T = yield self
        return result


@dataclass
class Pause(Effect[None]):
    seconds: float


class Waiting(deque["Plan[Any]"]):
    """A plan that yields this stays in it until it is woken."""


Plan = Generator[Effect[Any] | Waiting, Any, T]


class Agenda:
    def __init__(self) -> None:
        self.now = Now(0.0, 0.0)
        self.decision = Decision()
        # By the effect's identity, since two may be equal.
        self._in_flight: dict[int, tuple[Effect[Any], Plan[Any]]] = {}
        self._ready: deque[tuple[Plan[Any], object]] = deque()

    def record(self, kind: type[Event], **fields: Any) -> None:
        """The state has the event only once it is read back from the log."""
        self.decision.events.append(kind(occurred_at=self.now.wall, **fields))

    def begin(self, plan: Plan[Any]) -> None:
        self._ready.append((plan, None))

    def wake(self, waiting: Waiting) -> None:
        while waiting:
            self.begin(waiting.popleft())

    def finish(self, effect: Effect[Any], result: object) -> None:
        self._ready.append((self._in_flight.pop(id(effect))[1], result))

    def decide(self) -> Decision:
        """Take every plan as far as it can go."""
        while self._ready:
            plan, result = self._ready.popleft()
            try:
                awaited = plan.throw(result) if isinstance(result, Exception) else plan.send(result)
            except StopIteration:
                continue
            if isinstance(awaited, Waiting):
                awaited.append(plan)
            else:
                self._in_flight[id(awaited)] = awaited, plan
                self.decision.effects.append(awaited)
        decision, self.decision = self.decision, Decision()
        return decision


class Timer:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda, self._due_at = agenda, math.inf

    @property
    def is_set(self) -> bool:
        return self._due_at < math.inf

    def set(self, seconds: float, action: Callable[[], object]) -> None:
        """Unless it is to go off sooner."""
        if (due_at := self._agenda.now.monotonic + seconds) < self._due_at:
            self._due_at = due_at
            self._agenda.begin(self._wait(seconds, due_at, action))

    def cancel(self) -> None:
        self._due_at = math.inf

    def _wait(self, seconds: float, due_at: float, action: Callable[[], object]) -> Plan[None]:
        yield from Pause(seconds)
        if self._due_at == due_at:
            self.cancel()
            action()


class Slots:
    """Lets so many plans go on at once, in the order in which they came."""

    def __init__(self, agenda: Agenda, count: int) -> None:
        self._agenda, self._free, self._waiting = agenda, count, Waiting()

    def take(self) -> Plan[None]:
        self._free -= 1
        if self._free < 0:
            yield self._waiting

    def give(self) -> None:
        self._free += 1
        if self._waiting:
            self._agenda.begin(self._waiting.popleft())

    def run(self, work: Plan[T] | Effect[T]) -> Plan[T]:
        yield from self.take()
        try:
            return (yield from work)
        finally:
            self.give()
