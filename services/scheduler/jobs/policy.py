"""A job's own policy: `periodic_*`, `on_exit_*`, its allowed durations and its cron schedule."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POLICY
from roost.events.facts import JobFacts
from roost.formats import cron, holds
from roost.formats.classad import ClassAd, forecast, unparse
from roost.formats.errors import FormatError
from roost.services.model.cluster import Cluster
from roost.services.model.folds.changes import with_run
from roost.services.model.job_spans import JobSpan, Sample, spans, split
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.scheduler.jobs import changes
from roost.services.scheduler.jobs.changes import Cause
from roost.services.scheduler.runs import closing

PERIODIC = ("PeriodicHold", "PeriodicRelease", "PeriodicRemove", "PeriodicVacate")
LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration")
# A cluster with none of these is never looked at as time passes.
TIMED = (*PERIODIC, *LIMITS, "LeaveJobInQueue")

_PERIODIC_ROOTS = frozenset(name.lower() for name in (*PERIODIC, "PeriodicHoldReason", "PeriodicHoldSubCode"))


class Verdict(NamedTuple):
    action: Literal["hold", "release", "remove", "vacate", "retry", "leave"]
    reason: str
    code: int = holds.JOB_POLICY
    subcode: int = 0


class Finding(NamedTuple):
    jobs: JobSpan
    verdict: Verdict | None
    steady_s: float
    """For how long there will be no verdict, if they stay as they are. 0 if there is no telling."""


_LEAVE = Verdict("leave", "")


def at_exit(pool: Pool, run: Run, now: float) -> Verdict | None:
    """What is to become of a job whose exit was accepted, if not completion."""
    job = changes.alone(pool, run)
    return _at_exit(job, job.record.facts, run, now)


def would_retry(job: JobSpan, run: Run, report: ev.RunExited, exits: int, now: float) -> bool:
    """Whether the job would be run again, were this exit accepted as that many in all."""
    facts = job.record.facts._replace(exits=exits, exit_code=report.exit_code, exit_signal=report.exit_signal)
    verdict = _at_exit(job, facts, run, now)
    return verdict is not None and verdict.action == "retry"


def _at_exit(job: JobSpan, facts: JobFacts, run: Run, now: float) -> Verdict | None:
    if not job.has("PeriodicHold", "PeriodicRemove", "OnExitHold") and _always_leaves(job):
        return None
    ad = _ad_with_run(job, facts, run, now)
    verdict = _hold_if(ad, "PeriodicHold", now) or _if(ad, "PeriodicRemove", "remove", now)
    if verdict := verdict or _hold_if(ad, "OnExitHold", now):
        return verdict
    if _truth(ad, "OnExitRemove", now) is False:
        return Verdict("retry", _evaluated_to(ad, "OnExitRemove", "FALSE"))
    return None


def review(pool: Pool, span: JobSpan, now: float) -> Iterator[Finding]:
    """What the passing of time makes of these jobs, in their order."""
    facts = span.record.facts
    if facts.status in ("completed", "removed"):
        if not changes.is_at_work(pool, span):
            for alike, sample in split(pool, span, frozenset(["leavejobinqueue"])):
                verdict = None if _truth(sample.ad, "LeaveJobInQueue", now) else _LEAVE
                yield _finding(alike, verdict, sample, ["LeaveJobInQueue"], now)
    elif run := changes.live_run(pool, span):
        yield Finding(span, None if run.final_report else _while_running(pool, span, run, now), 0)
    elif span.has(*PERIODIC):
        asked = ["PeriodicRelease" if facts.status == "held" else "PeriodicHold", "PeriodicRemove"]
        for alike, sample in split(pool, span, _PERIODIC_ROOTS):
            yield _finding(alike, _periodic(sample.ad, facts, now), sample, asked, now)


def _finding(jobs: JobSpan, verdict: Verdict | None, sample: Sample, asked: list[str], now: float) -> Finding:
    may_change = sample.volatile and verdict is None
    return Finding(jobs, verdict, forecast.steady_s(sample.ad, asked, now) if may_change else math.inf)


def enforce_all(pool: Pool, findings: list[Finding], now: float) -> Iterator[ev.Event]:
    groups: dict[tuple[int, Verdict], list[JobSpan]] = {}
    for jobs, verdict, _ in findings:
        if verdict:
            groups.setdefault((jobs.cluster.number, verdict), []).append(jobs)
    for group in groups.values():
        group.sort(key=lambda jobs: jobs.first)
    for key in sorted(groups, key=lambda key: (key[0], groups[key][0].first)):
        yield from enforce(pool, groups[key], key[1], now)


def enforce(pool: Pool, jobs: list[JobSpan], verdict: Verdict, now: float) -> Iterator[ev.Event]:
    cause = Cause(BY_POLICY, verdict.reason, now)
    match verdict.action:
        case "hold":
            yield from changes.hold(pool, jobs, cause, verdict.code, verdict.subcode)
        case "release":
            yield from changes.release(jobs, cause)
        case "remove":
            yield from changes.remove(pool, jobs, cause)
        case "vacate":
            yield from changes.evict(pool, jobs, "evicted", cause)
        case "leave":
            yield from changes.leave(jobs, now)
        case "retry":
            for job in jobs:
                yield ev.JobRequeued(
                    occurred_at=now, cluster=job.cluster.number, proc=job.first, reason=cause.text
                )


def schedule_next(pool: Pool, cluster: Cluster, first: int, last: int, now: float) -> Iterator[ev.Event]:
    """Defer idle jobs that have a cron schedule to their next time."""
    for span in spans(cluster, first, last):
        if span.status == "idle" and span.has(*cron.FIELDS):
            for alike, sample in list(split(pool, span, frozenset(map(str.lower, cron.FIELDS)))):
                try:
                    time = cron.next_time(
                        {name: sample.ad[name] for name in cron.FIELDS if name in sample.ad}, now
                    )
                except FormatError as error:
                    yield from changes.hold(
                        pool, [alike], Cause(BY_POLICY, str(error), now), holds.JOB_POLICY
                    )
                    continue
                procs = [(alike.first, alike.last)]
                yield changes.edit(cluster.number, procs, BY_POLICY, {"DeferralTime": time}, now)


def may_be_released(job: JobSpan) -> bool:
    return job.has("PeriodicRelease") and job.record.facts.hold_code != holds.USER_REQUEST


def _always_leaves(job: JobSpan) -> bool:
    value = job.cluster.value(job.first, "OnExitRemove")
    return value is None or value is True


def _while_running(pool: Pool, job: JobSpan, run: Run, now: float) -> Verdict | None:
    facts, machine = job.record.facts, pool.machines[run.match.machine]
    if run.is_early and facts.status == "idle":
        return _periodic(job.cluster.ad(job.first), facts, now)
    if facts.status not in ("running", "suspended") or run.match.run_id in machine.ended:
        return None
    # It may have ended long ago, as in a reboot, so it is judged as it was when last heard of.
    if machine.is_silent or not machine.is_heard:
        now = min(now, closing.last_heard_at(pool, run))
    ad = _ad_with_run(job, facts, run, now)
    limits = (
        ("AllowedJobDuration", "job", run.matched_at, holds.JOB_DURATION_EXCEEDED),
        ("AllowedExecuteDuration", "execute", run.executing_since, holds.JOB_EXECUTE_EXCEEDED),
    )
    for attribute, kind, since, code in limits:
        allowed_s = ad.evaluate(attribute, now=now)
        if since is not None and isinstance(allowed_s, int | float) and now - since > allowed_s:
            return Verdict("hold", f"The job exceeded allowed {kind} duration of {allowed_s:g} seconds", code)
    verdict = _periodic(ad, facts, now)
    return verdict or (None if run.eviction else _if(ad, "PeriodicVacate", "vacate", now))


def _periodic(ad: ClassAd, facts: JobFacts, now: float) -> Verdict | None:
    if facts.status != "held":
        verdict = _hold_if(ad, "PeriodicHold", now)
    else:
        verdict = (
            None if facts.hold_code == holds.USER_REQUEST else _if(ad, "PeriodicRelease", "release", now)
        )
    return verdict or _if(ad, "PeriodicRemove", "remove", now)


def _ad_with_run(job: JobSpan, facts: JobFacts, run: Run, now: float) -> ClassAd:
    # A closed run is in the job's facts already.
    if not run.is_closed:
        facts = with_run(facts, run.facts(), run.started_at, run.usage, now - run.matched_at)
    if facts.status == "suspended":
        facts = facts._replace(suspended_s=facts.suspended_s + now - facts.status_since)
    return job.cluster.ad(job.first, facts)


def _truth(ad: ClassAd, attribute: str, now: float) -> bool | None:
    value = ad.evaluate(attribute, now=now)
    return bool(value) if isinstance(value, int | float) else None


def _if(
    ad: ClassAd, attribute: str, action: Literal["hold", "release", "remove", "vacate"], now: float
) -> Verdict | None:
    return Verdict(action, _evaluated_to(ad, attribute, "TRUE")) if _truth(ad, attribute, now) else None


def _hold_if(ad: ClassAd, attribute: str, now: float) -> Verdict | None:
    verdict = _if(ad, attribute, "hold", now)
    if verdict is None:
        return None
    reason, subcode = ad.evaluate(f"{attribute}Reason", now=now), ad.evaluate(f"{attribute}SubCode", now=now)
    return verdict._replace(
        reason=reason if isinstance(reason, str) and reason else verdict.reason,
        subcode=int(subcode) if isinstance(subcode, int | float) and abs(subcode) < 2**31 else 0,
    )


def _evaluated_to(ad: ClassAd, attribute: str, value: str) -> str:
    return f"The job attribute {attribute} expression '{unparse(ad[attribute])}' evaluated to {value}"
