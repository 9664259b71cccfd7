"""Black holes and poison jobs: telling a machine that fails jobs from a job that fails on machines.

A run that fails at once is doubted. While there is another machine to ask, the job goes there at no cost in
retries. Success there is evidence against the first machine; failure everywhere is the job's own fault.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.facts import BY_POOL
from roost.formats import holds
from roost.formats.classad import Stored
from roost.services.scheduler import admission, changes
from roost.services.scheduler.admission import Applicant, Demand
from roost.services.scheduler.changes import about_run
from roost.services.scheduler.shapes import places_for
from roost.services.scheduler.stretches import Stretch, event_ranges
from roost.services.scheduler.world import World
from roost.services.state.health import Health, Strike
from roost.services.state.run import Run

MAX_MACHINES_ASKED = 3
MAX_EVIDENCE_CHARS = 500
_NEVER_THE_MACHINES_FAULT = (holds.MISSED_DEFERRED_EXECUTION_TIME, holds.JOB_OUT_OF_RESOURCES)


class Doubt(NamedTuple):
    reason: str
    is_exception: bool
    """Whether the run was no real attempt, so that the job is held if it goes so everywhere."""


def doubt(world: World, run: Run, report: ev.FinalReport) -> Doubt | None:
    cluster, proc = world.pool.clusters[run.match.cluster], run.match.proc
    if run.match.hosts or not run.match.slot:
        return None
    if isinstance(report, ev.RunFailed):
        is_at_start = run.started_at is None and not report.checkpoint_unusable
        return (
            Doubt(report.reason, True)
            if is_at_start and report.code not in _NEVER_THE_MACHINES_FAULT
            else None
        )
    if not isinstance(report, ev.RunExited):
        return None
    ran_s, least_s = report.elapsed_s - run.started_elapsed_s, cluster.value(proc, "MinRuntime")
    how = (
        f"exited with code {report.exit_code}"
        if report.exit_signal is None
        else f"was killed by signal {report.exit_signal}"
    )
    # A resumed run may rightly have little left to do.
    if isinstance(least_s, int | float) and ran_s < least_s and run.match.checkpoint is None:
        return Doubt(f"it {how} after {ran_s:.1f} s, sooner than its minimum_runtime of {least_s:g} s", True)
    if ran_s < world.settings.quick_failure and not cluster.is_success(proc, report.exit_code):
        return Doubt(f"it {how} after {ran_s:.1f} s", False)
    return None


def may_ask_elsewhere(world: World, run: Run, now: float) -> bool:
    if len(world.pool.machines) < 2:
        return False
    demand = Demand.of(world.pool.clusters[run.match.cluster].ad(run.match.proc), now)
    demand = demand._replace(avoids=demand.avoids | {run.match.machine})
    applicant, places = Applicant(run.job, demand), places_for(demand, world.pool, now)
    others = (
        machine for machine, _ in places if not admission.policy_obstacle(world, applicant, machine, now)
    )
    return len(demand.avoids) < MAX_MACHINES_ASKED and next(others, None) is not None


def record(world: World, run: Run, reason: str, now: float) -> Iterator[ev.Event]:
    """The job's own ad carries the evidence, so that policies and `condor_q` see it."""
    job, machine = changes.alone(world.pool, run), run.match.machine
    edits = job.record.edits
    count, avoided, evidence = (
        edits.get(name) for name in ("NumberOfExceptions", "AvoidMachines", "ExceptionEvidence")
    )
    yield ev.RunDoubted(**about_run(run, now), machine=machine, reason=reason[:MAX_EVIDENCE_CHARS])
    attributes: dict[str, Stored] = {
        "NumberOfExceptions": (count if isinstance(count, int) else 0) + 1,
        "AvoidMachines": f"{avoided},{machine}" if avoided else machine,
        "ExceptionEvidence": (f"{evidence}; " if avoided else "")
        + f"on {machine}: {reason[:MAX_EVIDENCE_CHARS]}",
    }
    yield ev.JobsEdited(
        occurred_at=now,
        cluster=job.cluster.number,
        procs=[(job.first, job.last)],
        by=BY_POOL,
        attributes=attributes,
    )


def hold_reason(world: World, run: Run, reason: str) -> str:
    edits = changes.alone(world.pool, run).record.edits
    count = str(edits["AvoidMachines"]).count(",") + 1
    return (
        reason if count == 1 else f"The job failed on each of {count} machines: {edits['ExceptionEvidence']}"
    )


def forgive(jobs: list[Stretch], now: float) -> Iterator[ev.Event]:
    """Let jobs that begin afresh use every machine again."""
    for procs in event_ranges(job for job in jobs if job.record.edits.get("AvoidMachines")):
        number = jobs[0].cluster.number
        yield ev.JobsEdited(
            occurred_at=now, cluster=number, procs=procs, by=BY_POOL, attributes={"AvoidMachines": ""}
        )


def review(world: World, machine: str, now: float) -> Iterator[ev.Event]:
    """Quarantine a machine, or let it back, as the evidence now stands."""
    health = world.healths.of(machine)
    for scope, quarantine in list(health.quarantines.items()):
        is_over = scope.cluster is not None and scope.cluster not in world.pool.clusters
        if quarantine.probe_succeeded or is_over:
            reason = "its cluster is over" if is_over else "a probe succeeded"
            yield ev.QuarantineLifted(
                occurred_at=now, machine=machine, scope=scope, reason=reason, by=BY_POOL
            )
    for scope, strikes in [] if health.trusted else _accusations(world, health):
        is_covered = any(
            each.owner in (None, scope.owner) and each.cluster in (None, scope.cluster)
            for each in health.quarantines
        )
        if len(strikes) >= world.settings.quarantine_after and not is_covered:
            last = "{}.{}: {}".format(*strikes[-1].job, strikes[-1].reason)
            reason = f"{len(strikes)} jobs failed here and then succeeded elsewhere, the last being {last}"
            yield ev.MachineQuarantined(
                occurred_at=now, machine=machine, scope=scope, reason=reason, by=BY_POOL
            )


def _accusations(world: World, health: Health) -> list[tuple[ev.Scope, list[Strike]]]:
    """Widest first. A scope is only as wide as the evidence since the machine last did well."""
    streak = [strike for strike in health.strikes if strike.at > health.last_success_at]
    found = []
    if len({strike.owner for strike in streak}) > 1:
        found.append((ev.Scope(), streak))
    elif len({strike.job[0] for strike in streak}) > 1:
        found.append((ev.Scope(owner=streak[0].owner), streak))
    for number in Counter(strike.job[0] for strike in health.strikes).keys() & world.pool.clusters.keys():
        own = [strike for strike in health.strikes if strike.job[0] == number]
        found.append((ev.Scope(owner=own[0].owner, cluster=number), own))
    return found
