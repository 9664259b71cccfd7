"""The machine owner's START, SUSPEND, CONTINUE and PREEMPT. Only a value that is true makes one act."""

import logging
import time
from collections import deque

from roost.formats.classad import ClassAd, Expr, parse, unparse
from roost.protocol.orders import Start
from roost.services.model.settings import Settings
from roost.services.worker.live_run import LiveRun
from roost.services.worker.machine.live_attributes import LISTS, Live, of_runs
from roost.services.worker.steering import Steering

# How long the scheduler may be matching against a machine's ad after a newer one was sent.
STALE_S = 30

logger = logging.getLogger(__name__)


class OwnerPolicy:
    def __init__(self, settings: Settings) -> None:
        self._start = parse(settings.start)
        self.start_can_change = bool(self._start.references())
        of_other_runs = {name.lower() for name in (*of_runs([]), *LISTS)}
        self.start_counts_runs = any(name in of_other_runs for _, name in self._start.references())
        given = {"suspend": settings.suspend, "continue": settings.continue_, "preempt": settings.preempt}
        self._expressions = {name: parse(text) for name, text in given.items() if text is not None}
        self.watches_runs = bool(self._expressions)
        self._told: deque[tuple[float, ClassAd]] = deque()
        self._complained: set[str] = set()

    def note_told(self, machine: ClassAd, live: Live) -> None:
        """The scheduler was sent this."""
        if self.start_can_change:
            now = time.monotonic()
            self._told.append((now, ClassAd(live, machine)))
            while len(self._told) > 1 and self._told[1][0] < now - STALE_S:
                self._told.popleft()

    def start_refusal(self, order: Start, machine: ClassAd, live: Live) -> str | None:
        """Refuse only for news that the scheduler may lack; for anything else it would send the job again."""
        job, now = ClassAd.from_stored(order.job), ClassAd(live, machine)
        if self._start.holds(now, job):
            return None
        if self._told and not any(self._start.holds(ad, job) for _, ad in self._told):
            return None
        clause = next((each for each in self._start.clauses() if not each.holds(now, job)), self._start)
        return f"the machine's START no longer holds: {_explained(clause, now)}"

    def apply(self, run: LiveRun, steering: Steering, live: Live) -> None:
        if run.story.stopping or not run.match.slot:
            return
        machine, job = _slot_ad(run, steering, live), run.plan.job
        if self._value("preempt", machine, job):
            reason = f"the machine's PREEMPT is true: {_explained(self._expressions['preempt'], machine)}"
            steering.evict(reason)
        elif self._value("suspend", machine, job):
            if not run.story.suspended_by_machine:
                steering.suspend_for_machine(True)
        # An undefined CONTINUE must not keep a job frozen for ever.
        elif run.story.suspended_by_machine and self._value("continue", machine, job) is not False:
            steering.suspend_for_machine(False)

    def _value(self, name: str, machine: ClassAd, job: ClassAd) -> bool | None:
        if name not in self._expressions:
            return None
        value = self._expressions[name].evaluate(machine, job)
        if isinstance(value, int | float):
            return bool(value)
        if name not in self._complained:
            self._complained.add(name)
            logger.warning("`%s` is %s for a run, so it counts as not set there", name, unparse(value))
        return None


def _slot_ad(run: LiveRun, steering: Steering, live: Live) -> ClassAd:
    times, now, plan = run.times(), time.time(), run.plan
    share = {name: plan.slot[name] for name in plan.slot.spellings.values()}
    own = ClassAd(share, ClassAd(live, run.host.machine_ad))
    own.update(
        State="Claimed",
        Activity="Suspended" if steering.is_frozen else "Busy",
        EnteredCurrentActivity=int(now - times.in_activity_s),
        JobStart=int(now - times.running_s - times.suspended_s),
        TotalJobRunTime=int(times.running_s),
        TotalJobSuspendTime=int(times.suspended_s),
        RemoteOwner=plan.text("Owner"),
        CpusUsage=round(run.meter.cpus, 2),
        MemoryUsage=run.meter.memory_kb // 1024,
    )
    return own


def _explained(expression: Expr, machine: ClassAd) -> str:
    names = {name for scope, name in expression.references() if scope != "target"}
    values = [f"{name} = {unparse(machine.evaluate(name))}" for name in machine if name.lower() in names]
    return f"{expression}, with {', '.join(values)}" if values else str(expression)
