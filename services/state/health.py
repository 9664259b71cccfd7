"""The evidence against machines, and their quarantines.

A failure counts against a machine only once the same job has succeeded elsewhere, and only if the machine has
not succeeded at such work since. So a bad job, which succeeds nowhere, counts against no one.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from roost.events import models as ev
from roost.events.facts import BY_POOL
from roost.services.state.pool import Pool
from roost.services.state.run import Job

MAX_STRIKES_KEPT = 100


class Strike(NamedTuple):
    at: float
    owner: str
    job: Job
    reason: str


@dataclass
class Quarantine:
    event: ev.MachineQuarantined
    last_probe_at: float
    probe: Job | None = None
    probe_succeeded: bool = False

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


class Healths:
    """Call `before` each event is applied to the pool."""

    def __init__(self) -> None:
        self.by_machine: dict[str, Health] = {}
        # For each job, the machines on which it failed and how.
        self._doubts: dict[Job, dict[str, Strike]] = {}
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
            case ev.MachineQuarantined():
                self.of(event.machine).quarantines[event.scope] = Quarantine(event, at)
            case ev.QuarantineLifted():
                health = self.of(event.machine)
                lifted = health.quarantines.pop(event.scope)
                health.strikes = [
                    each for each in health.strikes if not lifted.covers(each.owner, each.job[0])
                ]
            case ev.MachineLeft():
                self.by_machine.pop(event.machine, None)
                self.with_news.discard(event.machine)
                for doubts in self._doubts.values():
                    doubts.pop(event.machine, None)
            case ev.MachineTrusted():
                self.of(event.machine).trusted, self.of(event.machine).strikes = event.trusted, []

    def forget_finished(self, pool: Pool) -> None:
        self._doubts = {
            job: doubts
            for job, doubts in self._doubts.items()
            if job[0] in pool.clusters and pool.clusters[job[0]].record(job[1])
        }
        for health in self.by_machine.values():
            for number in [each for each in health.last_success_by_cluster if each not in pool.clusters]:
                del health.last_success_by_cluster[number]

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
