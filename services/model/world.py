"""What the scheduler decides from: the state that follows from the log, and the pool's settings."""

from typing import NamedTuple

from roost.events import models as ev
from roost.services.model.accounts import Accounts
from roost.services.model.answers import Answers
from roost.services.model.claims import Claims
from roost.services.model.executors import Executors
from roost.services.model.fleet import Fleet
from roost.services.model.health import Healths
from roost.services.model.pool import Pool
from roost.services.model.settings.scheduler import SchedulerSettings

# Every job has these, so they are passed over first.
_FOR_THE_POOL_ALONE = {
    ev.RunAccepted,
    ev.RunStaged,
    ev.RunStarted,
    ev.RunExited,
    ev.ExitAccepted,
    ev.JobCompleted,
}


class State:
    """All that follows from the log. It is what a snapshot holds."""

    # Each of the scheduler's own events tells the time.
    wants = Pool.wants | Fleet.wants | {kind for kind in ev.kinds(ev.Event) if kind.written_by == "scheduler"}

    def __init__(self) -> None:
        self.pool = Pool()
        self.answers = Answers()
        self.accounts = Accounts()
        self.claims = Claims()
        self.healths = Healths()
        self.fleet = Fleet()
        self.executors = Executors()
        # When the scheduler's last event was stored, and when it says that it happened.
        self._last_times = 0.0, 0.0

    def apply(self, event: ev.Event, at: float) -> None:
        # The scheduler applies its events before the log has dated them, so a replay goes by their own times
        # too. It takes over before it has set its clock by the broker's.
        if event.written_by == "scheduler" and type(event) is not ev.SchedulerTookOver:
            self._last_times = at, event.occurred_at
        # This also serves for others' events while the log's time stands still, after a step back.
        if at == self._last_times[0]:
            at = self._last_times[1]
        if type(event) in _FOR_THE_POOL_ALONE:
            pass
        elif isinstance(event, ev.CommandAnswered):
            self.answers.remember(event)
        elif event.written_by == "cloud":
            self.fleet.apply(event)  # type: ignore[arg-type]
        else:
            self.accounts.before(self.pool, event, at)
            self.claims.before(self.pool, event, self.pool.steady(at))
            self.healths.before(self.pool, event, self.pool.steady(at))
            self.executors.before(self.pool, event, self.pool.steady(at))
        self.pool.apply(event, at)


class World(NamedTuple):
    pool: Pool
    accounts: Accounts
    claims: Claims
    healths: Healths
    fleet: Fleet
    settings: SchedulerSettings

    @classmethod
    def of(cls, state: State, settings: SchedulerSettings) -> "World":
        return cls(state.pool, state.accounts, state.claims, state.healths, state.fleet, settings)
