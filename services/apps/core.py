"""The apps service without its I/O. Each event that a decider yields is applied at once."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

from roost.events import models as ev
from roost.protocol.apps import AppChange, ChangeApp
from roost.services.apps import reconciling, steering
from roost.services.apps.state import App, State
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.runtime.answering import Caller

AFTER_ERROR_S = 10

logger = logging.getLogger(__name__)


class Core:
    def __init__(self, state: State, now: float) -> None:
        self.state = state
        self.events_applied = 0
        self._awake_since = now
        # For each app, when it is to be looked at even if nothing is heard of it.
        self._due = dict.fromkeys(state.apps, now)

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def observe(self, event: ev.Event) -> None:
        """Take in another writer's event. `advance` then decides what follows."""
        for app in self.state.apply(event):
            self._due[app.name] = 0.0

    def advance(self, now: float) -> list[ev.Event]:
        events = []
        for name in [name for name, due in self._due.items() if due <= now]:
            app = self.state.apps[name]
            events += self._record(self._settle(app, now))
            if name not in self.state.apps:
                del self._due[name]
        return events

    def _settle(self, app: App, now: float) -> Iterator[ev.Event]:
        """An app that makes a decider raise is tried again later, and holds up no other."""
        try:
            before = None
            # One step can open the way for another, as a stall does for the fallback.
            while app.name in self.state.apps and before != self.events_applied:
                before = self.events_applied
                yield from reconciling.advance(app, now, self._awake_since)
            self._due[app.name] = reconciling.next_due(app, now, self._awake_since)
        except Exception:
            logger.exception("the app %s met an internal error", app.name)
            self._due[app.name] = now + AFTER_ERROR_S

    def command(
        self, request: ChangeApp, caller: Caller, now: float, accounts: SchedulerSettings | None = None
    ) -> tuple[list[ev.Event], dict[str, Any]]:
        """Carry a command out once. Raises `RefusedError`, having changed nothing, if it is faulty."""
        if (earlier := self.state.answers.to(caller.user, caller.call_id)) is not None:
            return [], earlier
        events = self._record(steering.plan(self.state, request, caller, accounts, now))
        app = self.state.apps[request.name]
        outcome = vars(AppChange(app.name, app.version, app.wanted, bool(events))).copy()
        del outcome["warnings"]
        answered = ev.CommandAnswered(
            occurred_at=now,
            command_id=caller.call_id,
            command=f"app {request.action}",
            by=caller.user,
            outcome=outcome,
        )
        self._due[app.name] = now
        return [*events, *self._record([answered]), *self.advance(now)], outcome

    def _record(self, decider: Iterable[ev.Event]) -> list[ev.Event]:
        events = []
        for event in decider:
            events.append(event)
            self.events_applied += 1
            self.state.apply(event)
        return events
