"""The apps service without its I/O."""

import logging
import math
from collections.abc import Iterable, Iterator

from roost.events import models as ev
from roost.events.commits import Batch
from roost.protocol.apps import AppChange, ChangeApp
from roost.protocol.calls import Caller
from roost.services.apps import reconciling, steering
from roost.services.apps.state import App, State
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.runtime import core
from roost.services.runtime.core import Decision, answered

AFTER_ERROR_S = 10

logger = logging.getLogger(__name__)


class Core(core.Core[State]):
    """With `accounts`, a user's app may be charged only to an account of theirs."""

    def __init__(self, state: State, now: float, accounts: SchedulerSettings | None = None) -> None:
        super().__init__(state)
        self._awake_since, self._accounts = now, accounts
        # For each app, when it is to be looked at even if nothing is heard of it.
        self._due = dict.fromkeys(state.apps, now)

    @property
    def due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def observe(self, batches: Iterable[Batch], now: float) -> Decision:
        for batch in batches:
            for event in batch.events:
                for app in self.state.apply(event, batch.end.at):
                    self._due[app.name] = now
        return self.go_on(now)

    def go_on(self, now: float) -> Decision:
        return self._decided(self._settle_those_due(now))

    def _settle_those_due(self, now: float) -> Iterator[ev.Event]:
        for name in [name for name, due in self._due.items() if due <= now]:
            yield from self._settle(self.state.apps[name], now)
            if name not in self.state.apps:
                del self._due[name]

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

    def _carry_out(self, request: ChangeApp, caller: Caller, now: float) -> Decision:
        decision = self._decided(steering.plan(self.state, request, caller, self._accounts, now))
        app = self.state.apps[request.name]
        outcome = vars(AppChange(app.name, app.version, app.wanted, bool(decision.events))).copy()
        del outcome["warnings"]
        self._due[app.name] = now
        answer = answered(caller, f"app {request.action}", outcome, now)
        return self._decided([answer], self._settle_those_due(now), decision=decision)
