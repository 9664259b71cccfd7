"""Users' commands on queued jobs: hold, release, remove, vacate, suspend, continue, signal and edit."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.formats.classad import Stored, parse
from roost.formats.submit.attributes import canonical_name
from roost.protocol import attributes, commands
from roost.protocol.calls import encode
from roost.protocol.commands import MAX_PART_BYTES, ActionResult
from roost.protocol.privacy import censor_ad
from roost.protocol.selection import NO_JOBS, JobRange, Selection, merge_ranges
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import JobSpan, event_ranges, spans, split
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import changes, policy
from roost.services.scheduler.jobs.changes import Cause, about_run
from roost.services.scheduler.runs import black_holes

MAX_MISSING_NAMED = 100
_ACTIVE = ("running", "suspended")
_APPLIES_TO = {
    "hold": ("idle", *_ACTIVE),
    "release": ("held",),
    "remove": ("idle", *_ACTIVE, "held", "completed"),
    "vacate": _ACTIVE,
    "suspend": ("running",),
    "continue": ("suspended",),
}
_DONE = {"hold": "held", "release": "released", "remove": "removed", "vacate": "vacated"}


class Targets:
    """The queued jobs that a command names, sorted into those it changes and those it does not."""

    def __init__(
        self,
        pool: Pool,
        selection: Selection,
        may_change: Callable[[Cluster], bool],
        statuses: tuple[str, ...] | None,
        now: float,
    ) -> None:
        self.jobs: dict[Cluster, list[JobSpan]] = {}
        # Clusters named as a whole, so that the command also reaches jobs that a limit withholds.
        self.whole: set[Cluster] = set()
        skipped: Counter[str] = Counter()
        denied = 0
        constraint = None if selection.constraint is None else parse(selection.constraint)
        roots = frozenset(name for _, name in constraint.references()) if constraint else frozenset()
        named, missing = _named(pool, selection)
        for cluster, ranges in named.items():
            found = [span for first, last in merge_ranges(ranges) for span in spans(cluster, first, last)]
            if constraint:
                samples = (each for span in found for each in split(pool, span, roots))
                # Or the number of jobs denied would tell whether a guess at their environment is right.
                is_own = may_change(cluster)
                found = [
                    alike
                    for alike, sample in samples
                    if constraint.holds(sample.ad if is_own else censor_ad(sample.ad), now=now)
                ]
            if not may_change(cluster):
                denied += _count(found)
                continue
            covered = any(JobRange(0, 0, *procs).whole_clusters for procs in ranges)
            if covered and _count(found) == cluster.queued and roots.isdisjoint({"procid", "jobstatus"}):
                self.whole.add(cluster)
            for span in found:
                status = _status_for_commands(pool, span)
                # A manager job has no process to vacate, suspend or signal.
                if cluster.manager and status == "running" and statuses and "idle" not in statuses:
                    status = "workflow"
                if statuses == _APPLIES_TO["continue"] and _has_lent_its_cpus(pool, span):
                    status = "making way for an urgent job"
                if status == "suspended" and not pool.runs[cluster.number, span.first].is_told_to_freeze:
                    # A user's suspension outlasts the machine's, and only the machine ends its own.
                    if statuses == _APPLIES_TO["suspend"]:
                        status = "running"
                    elif statuses == _APPLIES_TO["continue"]:
                        status = "suspended by its machine"
                if statuses is None or status in statuses or _takes_over_hold(statuses, span):
                    self.jobs.setdefault(cluster, []).append(span)
                else:
                    skipped[status] += span.size
        changed = sum(map(_count, self.jobs.values()))
        of_apps = sum(cluster.instance is not None for cluster in self.jobs)
        self.result = ActionResult(changed, dict(skipped), denied, missing[:MAX_MISSING_NAMED], of_apps)


def statuses_for(command: commands.Act) -> tuple[str, ...] | None:
    return None if command.action == "remove" and command.force else _APPLIES_TO[command.action]


def act(pool: Pool, command: commands.Act, targets: Targets, user: str, now: float) -> Iterator[ev.Event]:
    if abs(command.subcode) >= 2**31:
        raise RefusedError("a hold's subcode must fit in 32 bits")
    cause = Cause(
        user, f"{command.reason or _DONE.get(command.action)} (by user {user})", now, command.checkpoint_first
    )
    for cluster, jobs in targets.jobs.items():
        match command.action:
            case "hold":
                yield from changes.hold(pool, jobs, cause, holds.USER_REQUEST, command.subcode)
            case "release":
                yield from black_holes.forgive(jobs, now)
                yield from changes.release(jobs, cause)
                for job in jobs:
                    yield from policy.schedule_next(pool, cluster, job.first, job.last, now)
            case "remove":
                if cluster.withheld and cluster in targets.whole:
                    yield ev.SubmissionAbandoned(occurred_at=now, cluster=cluster.number, reason=cause.text)
                yield from changes.remove(pool, jobs, cause, command.force)
            case "vacate":
                yield from changes.evict(pool, jobs, "evicted", cause, fast=command.force)
            case "suspend":
                for job in jobs:
                    yield ev.JobSuspended(**about_run(pool.runs[cluster.number, job.first], now), by=user)
            case "continue":
                for job in jobs:
                    yield from changes.resume(pool.runs[cluster.number, job.first], user, now)


def send_signal(
    pool: Pool, command: commands.Signal, targets: Targets, user: str, now: float
) -> Iterator[ev.Event]:
    if command.signal not in signal.valid_signals():
        raise RefusedError(f"there is no signal {command.signal}")
    for cluster, jobs in targets.jobs.items():
        for job in jobs:
            yield ev.SignalAsked(
                **about_run(pool.runs[cluster.number, job.first], now), signal=command.signal, by=user
            )


def edit(command: commands.Edit, targets: Targets, user: str, now: float) -> Iterator[ev.Event]:
    attributes.check_names(command.attributes, attributes.KEPT_BY_POOL)
    for name, value in command.attributes.items():
        attributes.check_values(name, [value])
    # All are worked out before the first is yielded, so that a refusal changes nothing.
    events = []
    for cluster, jobs in targets.jobs.items():
        by_spelling: dict[tuple[str, ...], list[JobSpan]] = {}
        for job in jobs:
            by_spelling.setdefault(_spellings(job, command.attributes), []).append(job)
        for names, alike in by_spelling.items():
            values = dict(zip(names, command.attributes.values(), strict=True))
            events += [
                ev.JobsEdited(
                    occurred_at=now,
                    cluster=cluster.number,
                    procs=procs,
                    by=user,
                    attributes=values,
                    whole_cluster=cluster in targets.whole and cluster.withheld > 0,
                )
                for procs in event_ranges(alike)
            ]
    yield from events


def _spellings(job: JobSpan, changed: Mapping[str, Stored]) -> tuple[str, ...]:
    """The names as these jobs spell them, since SQL's JSON, unlike a ClassAd, tells cases apart."""
    if len(encode({**job.record.edits, **changed})) > MAX_PART_BYTES:
        raise RefusedError(f"a job's edited attributes may have {MAX_PART_BYTES // 1024} KiB at most")
    known = job.cluster.part(job.first).spellings | {name.lower(): name for name in job.record.edits}
    return tuple(known.setdefault(name.lower(), canonical_name(name)) for name in changed)


def _named(pool: Pool, selection: Selection) -> tuple[dict[Cluster, list[tuple[int, int]]], list[str]]:
    named: dict[Cluster, list[tuple[int, int]]] = {}
    missing = []
    for jobs in selection.ranges or [JobRange(1, pool.next_cluster)]:
        procs = (jobs.first_proc, jobs.last_proc)
        clusters = [cluster for cluster in pool.clusters_in(jobs) if cluster.queued_ranges(*procs)]
        if not clusters and selection.ranges and jobs != NO_JOBS:
            missing.append(str(jobs))
        for cluster in clusters:
            if selection.owner in (None, cluster.owner):
                named.setdefault(cluster, []).append(procs)
    return named, missing


def _status_for_commands(pool: Pool, job: JobSpan) -> str:
    run = changes.live_run(pool, job)
    status = job.status
    # Once its exit is accepted a job only waits for its outputs; stopping it would waste all its work.
    return "completed" if run and run.exit and status in _ACTIVE else status


def _has_lent_its_cpus(pool: Pool, job: JobSpan) -> bool:
    run = changes.live_run(pool, job)
    return run is not None and pool.machines[run.match.machine].borrower_of(run) is not None


def _takes_over_hold(statuses: tuple[str, ...], job: JobSpan) -> bool:
    """A user's hold replaces any other, so that `periodic_release` no longer frees the job."""
    facts = job.record.facts
    return (
        statuses == _APPLIES_TO["hold"] and facts.status == "held" and facts.hold_code != holds.USER_REQUEST
    )


def _count(jobs: list[JobSpan]) -> int:
    return sum(span.size for span in jobs)
