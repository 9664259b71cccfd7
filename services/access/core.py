"""Access's core: it decides what is owed to users' folders, and does none of it.

Its own events count only once they are read back from the log, so its state is never ahead of the log.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from roost.events import models as ev
from roost.events.commits import Batch
from roost.protocol.commands import SyncUserLogs
from roost.services.access.agenda import Agenda, Effect, Now, Plan
from roost.services.access.effects import Answer
from roost.services.access.notifications.notifying import Notifier
from roost.services.access.state import State
from roost.services.access.transfers.deliveries import Deliveries
from roost.services.access.user_logs.writing import UserLogs
from roost.services.access.workflows.steps import WorkflowSteps
from roost.services.model.settings import NotifySettings
from roost.services.runtime.core import Decision, News


class TookLead(NamedTuple):
    """The state is at the end of the log, and no other access acts. Until then, the core only folds."""


class Done(NamedTuple):
    effect: Effect[Any]
    result: object = None


class SyncAsked(NamedTuple):
    call: object
    """Handed back in the `Answer`."""
    user: str | None
    """None stands for all, when access stops."""
    request: SyncUserLogs
    sequence: int


Input = News | TookLead | Done | SyncAsked


class Core:
    def __init__(self, state: State, notify: NotifySettings, keeps_users_apart: bool) -> None:
        self.state, self._leads = state, False
        self._agenda = agenda = Agenda()
        self._deliveries = Deliveries(agenda)
        self._user_logs = UserLogs(agenda, state, keeps_users_apart)
        self._notifier = Notifier(agenda, state.notices, notify)
        self._workflows: dict[int, WorkflowSteps] = {}

    def handle(self, given: Input, now: Now) -> Decision:
        self._agenda.now, pool = now, self.state.pool
        match given:
            case Done(effect, result):
                self._agenda.finish(effect, result)
            case News(batches):
                self._take_in(batches)
            case SyncAsked():
                self._agenda.begin(self._sync(given))
            case TookLead():
                # An earlier access may have done any part of what the log still calls owed.
                self._leads = True
                self._user_logs.resume()
                self._deliveries.land([*pool.runs.values(), *pool.undelivered.values()], again=True)
                self._attend(self.state.workflows.live)
        return self._agenda.decide()

    def _take_in(self, batches: list[Batch]) -> None:
        pool, concerned = self.state.pool, set[int]()
        for batch in batches:
            concerned |= self.state.apply(batch)
            if self._leads:
                for event in batch.events:
                    if isinstance(event, ev.ExitAccepted | ev.DeliveryAsked) and event.outbox:
                        self._deliveries.land(filter(None, [pool.live_run(event)]), again=False)
                    elif isinstance(event, ev.JobsReleased):
                        self._deliveries.land(pool.undelivered_among(event.cluster, event.procs), again=True)
        if self._leads:
            self._attend(concerned)

    def _attend(self, workflows: Iterable[int]) -> None:
        for number in workflows:
            if number not in self.state.workflows.live:
                self._workflows.pop(number, None)
            elif number in self._workflows:
                self._workflows[number].attend()
            else:
                self._workflows[number] = WorkflowSteps(self._agenda, self.state, number, self._user_logs)
        self._user_logs.attend()
        self._notifier.attend()

    def _sync(self, asked: SyncAsked) -> Plan[None]:
        user, jobs, submitted = asked.user, asked.request.jobs, asked.request.submitted
        yield from self._user_logs.reach(asked.sequence, user, jobs, submitted)
        # Marked at once, so that the log stands still when the caller's work is over.
        if user is None or (jobs is not None and (submitted, 0) not in self.state.pool.runs):
            yield from self._user_logs.mark_now(user, submitted)
        yield from Answer(asked.call, self._user_logs.problems(user, jobs) if user else [])
