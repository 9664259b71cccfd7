"""The evidence against machines, and their quarantines.

A failure counts against a machine only once the same job, or its family, has succeeded elsewhere, and only if
the machine has not succeeded at such work since. So a bad job, which succeeds nowhere, counts against no one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.services.model.job_families import MAX_STRIKES_KEPT, Family, Strike, TrackRecord, family_of
from roost.services.model.pool import Pool
from roost.services.model.run import Job, Run

MAX_FAMILIES_KEPT = 10_000
MAX_JOBS_NAMED = 20
# If more machines than this fail a family's jobs, the jobs are the likelier cause.
FEW_MACHINES = 3

Exit = tuple[int | None, int | None]


@dataclass
class Quarantine:
    event: ev.MachineQuarantined
    last_probe_at: float
    probe: Job | None = None
    probe_succeeded: bool = False
    failed_since: list[Job] = field(default_factory=list)

    @property
    def reason(self) -> str:
        since = f"; since then it has failed {name_jobs(self.failed_since)}" if self.failed_since else ""
        return self.event.reason + since

    def covers(self, owner: str, cluster: int) -> bool:
        scope = self.event.scope
        return scope.owner in (None, owner) and scope.cluster in (None, cluster)


@dataclass
class Health:
    trusted: bool = False
    strikes: list[Strike] = field(default_factory=list)
    last_success_at: float = 0.0
    last_success_by_cluster: dict[int, float] = field(default_factory=dict)
    quarantines: dict[ev.Scope, Quarantine] = field(default_factory=dict)
    # The families whose streaks here are evidence, or may become so.
    failing: dict[Family, TrackRecord] = field(default_factory=dict)


class Healths:
    """Call `before` each event is applied to the pool."""

    def __init__(self) -> None:
        self.by_machine: dict[str, Health] = {}
        # For each job, the machines on which it failed and how.
        self._doubts: dict[Job, dict[str, Strike]] = {}
        # For each job, the doubted exits that it has not been charged for, and their machines.
        self.uncharged: dict[Job, list[tuple[Exit, str]]] = {}
        self._families: dict[Family, TrackRecord] = {}
        # Machines whose quarantines may have to change.
        self.with_news: set[str] = set()

    def of(self, machine: str) -> Health:
        return self.by_machine.get(machine) or self.by_machine.setdefault(machine, Health())

    def before(self, pool: Pool, event: ev.Event, at: float) -> None:
        match event:
            case ev.JobMatched():
                owner = pool.clusters[event.cluster].owner
                for quarantine in self.of(event.machine).quarantines.values():
                    if quarantine.covers(owner, event.cluster):
                        quarantine.probe, quarantine.last_probe_at = (event.cluster, event.proc), at
            case ev.RunClosed():
                self._closed(pool, event, at)
            case ev.RunDoubted():
                job = (event.cluster, event.proc)
                strike = Strike(at, pool.clusters[event.cluster].owner, job, event.reason)
                self._doubts.setdefault(job, {})[event.machine] = strike
                self._note_if_quarantined(event.machine, strike)
                if isinstance(end := pool.runs[job].final_report, ev.RunExited):
                    self.uncharged.setdefault(job, []).append(
                        ((end.exit_code, end.exit_signal), event.machine)
                    )
            case ev.JobsReleased() if self.uncharged:
                self.uncharged = {
                    job: exits
                    for job, exits in self.uncharged.items()
                    if job[0] != event.cluster
                    or not any(first <= job[1] <= last for first, last in event.procs)
                }
            case ev.MachineQuarantined():
                self.of(event.machine).quarantines[event.scope] = Quarantine(event, at)
            case ev.QuarantineLifted():
                health = self.of(event.machine)
                lifted = health.quarantines.pop(event.scope)
                health.strikes = [
                    each for each in health.strikes if not lifted.covers(each.owner, each.job[0])
                ]
                for family, record in list(health.failing.items()):
                    if any(lifted.covers(each.owner, each.job[0]) for each in record.streaks[event.machine]):
                        self._excuse(event.machine, family)
            case ev.MachineLeft():
                self.by_machine.pop(event.machine, None)
                self.with_news.discard(event.machine)
                for doubts in self._doubts.values():
                    doubts.pop(event.machine, None)
            case ev.MachineTrusted():
                self.of(event.machine).trusted, self.of(event.machine).strikes = event.trusted, []
                for family in list(self.of(event.machine).failing):
                    self._excuse(event.machine, family)

    def forget_finished(self, pool: Pool) -> int:
        """Returns how many jobs and families are left."""
        self._doubts = {
            job: doubts
            for job, doubts in self._doubts.items()
            if job[0] in pool.clusters and pool.clusters[job[0]].record(job[1])
        }
        self.uncharged = {job: exits for job, exits in self.uncharged.items() if job in self._doubts}
        for family in [
            each for each in self._families if isinstance(each, int) and each not in pool.clusters
        ]:
            self._forget(family)
        for health in self.by_machine.values():
            for number in [each for each in health.last_success_by_cluster if each not in pool.clusters]:
                del health.last_success_by_cluster[number]
        return len(self._doubts) + len(self._families)

    def rewrite_strikes(self, rewritten: Callable[[Strike], Strike]) -> None:
        for health in self.by_machine.values():
            health.strikes = [*map(rewritten, health.strikes)]
        for doubts in self._doubts.values():
            doubts.update({machine: rewritten(strike) for machine, strike in doubts.items()})
        for record in self._families.values():
            record.streaks = {machine: [*map(rewritten, each)] for machine, each in record.streaks.items()}

    def forget_programs(self) -> None:
        """Drop the families that are known by their program."""
        for family in [each for each in self._families if not isinstance(each, int)]:
            self._forget(family)

    def _closed(self, pool: Pool, event: ev.RunClosed, at: float) -> None:
        run, cluster = pool.runs[event.cluster, event.proc], pool.clusters[event.cluster]
        health = self.of(run.match.machine)
        succeeded = (
            event.outcome == "completed"
            and run.exit is not None
            and cluster.is_success(event.proc, run.exit.exit_code)
        )
        for quarantine in health.quarantines.values():
            if quarantine.probe == run.job:
                quarantine.probe, quarantine.probe_succeeded = None, succeeded
                self.with_news.add(run.match.machine)
            elif (
                succeeded
                and quarantine.event.scope.cluster == event.cluster
                and quarantine.event.by == BY_POOL
            ):
                # A run from before the quarantine is as good as a probe.
                quarantine.probe_succeeded = True
                self.with_news.add(run.match.machine)
        if run.exit and (succeeded or run.exit.quick_failure):
            self._tally(run, family_of(cluster), run.exit.quick_failure, at)
        if run.exit and self.uncharged:
            self.uncharged.pop(run.job, None)
        if not succeeded:
            return
        health.last_success_at = health.last_success_by_cluster[event.cluster] = at
        if health.strikes:
            health.strikes = [strike for strike in health.strikes if strike.job[0] != event.cluster]
        for machine, strike in self._doubts.pop(run.job, {}).items():
            accused = self.of(machine)
            if accused.last_success_by_cluster.get(event.cluster, 0.0) < strike.at:
                accused.strikes = [*accused.strikes[1 - MAX_STRIKES_KEPT :], strike]
                self.with_news.add(machine)

    def _tally(self, run: Run, family: Family, failure: str | None, at: float) -> None:
        machine = run.match.machine
        if (record := self._families.get(family)) is None:
            if len(self._families) >= MAX_FAMILIES_KEPT:
                self._forget(next(iter(self._families)))
            record = self._families[family] = TrackRecord()
        if failure:
            strike = Strike(at, run.owner, run.job, failure)
            record.note_failure(machine, strike)
            self.of(machine).failing[family] = record
            self._note_if_quarantined(machine, strike)
        else:
            record.note_success(machine, at)
            self.of(machine).failing.pop(family, None)
        # Any more wait for the next tick, so that an exit costs no look at every machine.
        if len(record.streaks) <= FEW_MACHINES:
            self.with_news.update(record.streaks)

    def _note_if_quarantined(self, machine: str, strike: Strike) -> None:
        for quarantine in self.of(machine).quarantines.values():
            if quarantine.covers(strike.owner, strike.job[0]):
                quarantine.failed_since = [*quarantine.failed_since[1 - MAX_STRIKES_KEPT :], strike.job]

    def _excuse(self, machine: str, family: Family) -> None:
        # The empty streak keeps it from being a witness against others.
        self.of(machine).failing.pop(family).streaks[machine] = []

    def _forget(self, family: Family) -> None:
        for machine in self._families.pop(family).streaks.keys() & self.by_machine.keys():
            self.by_machine[machine].failing.pop(family, None)


def name_jobs(jobs: list[Job]) -> str:
    more = f" and {len(jobs) - MAX_JOBS_NAMED} more" if len(jobs) > MAX_JOBS_NAMED else ""
    return ", ".join(f"{cluster}.{proc}" for cluster, proc in jobs[:MAX_JOBS_NAMED]) + more
