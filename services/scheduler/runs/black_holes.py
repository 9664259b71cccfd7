"""Black holes and poison jobs: telling a machine that fails jobs from a job that fails on machines.

A run that fails at once is doubted if it never started, or if its job's policy would run it again. The job
goes to another machine at no cost in retries. Success there is evidence against the first machine; the same
failure there is the job's own, and both count. Any other exit stands, and is compared with its peers'.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.facts import how_it_ended
from roost.formats import cron, holds
from roost.formats.classad import Stored
from roost.services.model.health import Health, Quarantine, name_jobs
from roost.services.model.job_families import Strike
from roost.services.model.job_spans import JobSpan, event_ranges
from roost.services.model.matching import admission
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.shapes import places_for
from roost.services.model.run import Run
from roost.services.model.world import World
from roost.services.scheduler.jobs import changes, policy
from roost.services.scheduler.jobs.changes import about_run

MAX_MACHINES_ASKED = 3
MAX_EVIDENCE_CHARS = 500
_NEVER_THE_MACHINES_FAULT = (
    holds.MISSED_DEFERRED_EXECUTION_TIME,
    holds.JOB_OUT_OF_RESOURCES,
    holds.MAX_TRANSFER_INPUT_SIZE_EXCEEDED,
)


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
        if is_at_start and report.code not in _NEVER_THE_MACHINES_FAULT:
            return Doubt(report.reason, True)
    if not isinstance(report, ev.RunExited) or report.skipped:
        return None
    # It only uploaded what an earlier run had made.
    if run.match.checkpoint and run.match.checkpoint.exit_status is not None:
        return None
    ran_s, least_s = report.elapsed_s - run.started_elapsed_s, cluster.value(proc, "MinRuntime")
    how = how_it_ended(report.exit_code, report.exit_signal)
    # A resumed run may rightly have little left to do.
    if isinstance(least_s, int | float) and ran_s < least_s and run.match.checkpoint is None:
        return Doubt(f"it {how} after {ran_s:.1f} s, sooner than its minimum_runtime of {least_s:g} s", True)
    if ran_s < world.settings.quick_failure and not cluster.is_success(proc, report.exit_code):
        return Doubt(f"it {how} after {ran_s:.1f} s", False)
    return None


def is_owed_another_try(world: World, run: Run, report: ev.RunExited, now: float) -> bool:
    """Whether a quick failure may go uncharged. Only a black hole gets a job more runs than it allows."""
    job = changes.alone(world.pool, run)
    if job.has(*cron.FIELDS):
        return False
    if _is_accused(world, run.match.machine, run):
        return policy.would_retry(job, run, report, 1, now)
    return not shared_exits(world, run, report) and policy.would_retry(
        job, run, report, job.record.facts.exits + 1, now
    )


def shared_exits(world: World, run: Run, report: ev.RunExited) -> int:
    """How many of its doubted runs ended as this one did, on machines with nothing else against them."""
    return sum(
        ending == (report.exit_code, report.exit_signal) and not _is_accused(world, machine, run)
        for ending, machine in world.healths.uncharged.get(run.job, ())
    )


def _is_accused(world: World, machine: str, run: Run) -> bool:
    health = world.healths.of(machine)
    return any(each.covers(run.owner, run.match.cluster) for each in health.quarantines.values()) or any(
        strike.at > health.last_success_at for strike in health.strikes
    )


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
    yield changes.edit(job.cluster.number, [(job.first, job.last)], BY_POOL, attributes, now)


def hold_reason(world: World, run: Run, reason: str) -> str:
    edits = changes.alone(world.pool, run).record.edits
    count = str(edits["AvoidMachines"]).count(",") + 1
    return (
        reason if count == 1 else f"The job failed on each of {count} machines: {edits['ExceptionEvidence']}"
    )


def forgive(jobs: list[JobSpan], now: float) -> Iterator[ev.Event]:
    """Let jobs that begin afresh use every machine again."""
    for procs in event_ranges(job for job in jobs if job.record.edits.get("AvoidMachines")):
        number = jobs[0].cluster.number
        yield changes.edit(number, procs, BY_POOL, {"AvoidMachines": ""}, now)


def review(world: World, machine: str, now: float) -> Iterator[ev.Event]:
    """Quarantine a machine, or let it back, as the evidence now stands."""
    health = world.healths.of(machine)
    for scope, quarantine in list(health.quarantines.items()):
        if reason := _why_lifted(world, machine, quarantine):
            yield ev.QuarantineLifted(
                occurred_at=now, machine=machine, scope=scope, reason=reason, by=BY_POOL
            )
    if health.trusted:
        return
    for scope, strikes in _accusations(world, machine, health):
        is_covered = any(
            each.owner in (None, scope.owner) and each.cluster in (None, scope.cluster)
            for each in health.quarantines
        )
        if len(strikes) >= world.settings.quarantine_after and not is_covered:
            jobs = list(dict.fromkeys(strike.job for strike in strikes))
            last = strikes[-1].reason
            reason = f"it failed {name_jobs(jobs)}, while such jobs succeed elsewhere (the last: {last})"
            yield ev.MachineQuarantined(
                occurred_at=now, machine=machine, scope=scope, reason=reason, by=BY_POOL, jobs=jobs
            )


def _why_lifted(world: World, machine: str, quarantine: Quarantine) -> str | None:
    cluster, jobs = quarantine.event.scope.cluster, set(quarantine.event.jobs or ())
    if cluster is not None and cluster not in world.pool.clusters:
        return "its cluster is over"
    if quarantine.probe_succeeded:
        return "a probe succeeded"
    if jobs:
        for family in world.healths.of(machine).failing.values():
            if jobs <= {strike.job for strike in family.streaks[machine]} and not family.witnesses():
                return "such jobs fail on the other machines too"
    return None


def _accusations(world: World, machine: str, health: Health) -> list[tuple[ev.Scope, list[Strike]]]:
    """Widest first. A scope is only as wide as the evidence since the machine last did well."""
    least = world.settings.quarantine_after
    unshared = (strike for family in health.failing.values() for strike in family.unshared(machine, least))
    strikes = sorted([*health.strikes, *unshared])
    streak = [strike for strike in strikes if strike.at > health.last_success_at]
    found = []
    if len({strike.owner for strike in streak}) > 1:
        found.append((ev.Scope(), streak))
    elif len({strike.job[0] for strike in streak}) > 1:
        found.append((ev.Scope(owner=streak[0].owner), streak))
    for number in Counter(strike.job[0] for strike in strikes).keys() & world.pool.clusters.keys():
        own = [strike for strike in strikes if strike.job[0] == number]
        found.append((ev.Scope(owner=own[0].owner, cluster=number), own))
    return found
