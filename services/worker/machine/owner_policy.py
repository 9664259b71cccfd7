"""The machine owner's START, SUSPEND, CONTINUE and PREEMPT. Only a value that is true makes one act."""

import logging
from collections import deque

from roost.formats.classad import ClassAd, Expr, parse, unparse
from roost.protocol.orders import LIVE_LISTS, Start
from roost.services.model.settings import Settings
from roost.services.worker.machine.admission import held_cpus
from roost.services.worker.runs import stopping
from roost.services.worker.runs.run import Live, Machine, Run

# How long the scheduler may be matching against a machine's ad after a newer one was sent.
STALE_S = 30

logger = logging.getLogger(__name__)


class OwnerPolicy:
    def __init__(self, settings: Settings) -> None:
        self._start = parse(settings.start)
        self._start_can_change = bool(self._start.references())
        of_other_runs = {name.lower() for name in (*of_runs([]), *LIVE_LISTS)}
        self.start_counts_runs = any(name in of_other_runs for _, name in self._start.references())
        given = {"suspend": settings.suspend, "continue": settings.continue_, "preempt": settings.preempt}
        self._expressions = {name: parse(text) for name, text in given.items() if text is not None}
        self.watches_runs = bool(self._expressions)
        self._told: deque[tuple[float, ClassAd]] = deque()
        self._complained: set[str] = set()

    def note_told(self, machine: Machine, now: float) -> None:
        """The scheduler was sent this."""
        if self._start_can_change:
            self._told.append((now, ClassAd(machine.sensed, machine.ad)))
            while len(self._told) > 1 and self._told[1][0] < now - STALE_S:
                self._told.popleft()

    def start_refusal(self, order: Start, machine: Machine, runs: list[Run]) -> str | None:
        """Refuse only for news that the scheduler may lack; for anything else it would send the job again."""
        if not self._start_can_change:
            return None
        job, now = ClassAd.from_stored(order.job), ClassAd({**machine.sensed, **of_runs(runs)}, machine.ad)
        if self._start.holds(now, job):
            return None
        if self._told and not any(self._start.holds(ad, job) for _, ad in self._told):
            return None
        clause = next((each for each in self._start.clauses() if not each.holds(now, job)), self._start)
        return f"the machine's START no longer holds: {_explained(clause, now)}"

    def apply(self, run: Run) -> None:
        if not self.watches_runs or run.stopping or not run.match.slot:
            return
        machine, job = _slot_ad(run), run.plan.job
        if self._value("preempt", machine, job):
            reason = f"the machine's PREEMPT is true: {_explained(self._expressions['preempt'], machine)}"
            stopping.evict(run, reason)
        elif self._value("suspend", machine, job):
            if not run.record.suspended_by_machine:
                stopping.suspend_for_machine(run, True)
        # An undefined CONTINUE must not keep a job frozen for ever.
        elif run.record.suspended_by_machine and self._value("continue", machine, job) is not False:
            stopping.suspend_for_machine(run, False)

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


def of_runs(runs: list[Run]) -> Live:
    """The machine's attributes that tell of its runs."""
    slotted = [run for run in runs if run.match.slot]
    return {
        "NumDynamicSlots": len(slotted),
        "HeldCpus": held_cpus([run.match for run in slotted]),
        "HeldMemory": sum(run.match.memory_mb for run in slotted),
        "RemoteOwners": ",".join(sorted(run.owner for run in slotted)),
        "AccountingGroups": ",".join(sorted(run.match.account or run.owner for run in slotted)),
    }


def _slot_ad(run: Run) -> ClassAd:
    times, now, plan = run.times(), run.worker.now.wall, run.plan
    share = {name: plan.slot[name] for name in plan.slot.spellings.values()}
    own = ClassAd(share, ClassAd(run.worker.machine.sensed, run.worker.machine.ad))
    own.update(
        State="Claimed",
        Activity="Suspended" if run.is_frozen else "Busy",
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
