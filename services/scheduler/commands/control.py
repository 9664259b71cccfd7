"""Users' commands on queued jobs: hold, release, remove, vacate, suspend, continue, signal and edit."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.events.lifecycle import ACTIVE, JOB
from roost.formats import holds
from roost.formats.classad import Stored, parse
from roost.formats.submit.attributes import canonical_name
from roost.protocol import attributes, commands
from roost.protocol.calls import encode
from roost.protocol.commands import MAX_PART_BYTES, ActionResult
from roost.protocol.job_requests import AddNote
from roost.protocol.privacy import censor_ad
from roost.protocol.selection import NO_JOBS, JobRange, merge_ranges
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import JobSpan, event_ranges, spans, split
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import changes, policy
from roost.services.scheduler.jobs.changes import Cause, about_run
from roost.services.scheduler.runs import black_holes

MAX_MISSING_NAMED = 100
_APPLIES_TO = {
    "hold": ("idle", *ACTIVE),
    "release": JOB.moves["jobs_released"].sources,
    "remove": JOB.moves["jobs_removed"].sources,
    "vacate": ACTIVE,
    "signal": ACTIVE,
    "suspend": ("running",),
    "continue": JOB.moves["job_continued"].sources,
}
_DONE = {"hold": "held", "release": "released", "remove": "removed", "vacate": "vacated"}

Command = commands.Act | commands.Signal | commands.Edit


class Targets:
    """The queued jobs that a command names, sorted into those it changes and those it does not."""

    def __init__(
        self, pool: Pool, command: Command, may_change: Callable[[Cluster], bool], now: float
    ) -> None:
        selection, action = command.selection, _action_of(command)
        self.jobs: dict[Cluster, list[JobSpan]] = {}
        # Clusters named as a whole, so that the command also reaches jobs that a limit withholds.
        self.whole: set[Cluster] = set()
        skipped: Counter[str] = Counter()
        denied = 0
        constraint = None if selection.constraint is None else parse(selection.constraint)
        roots = frozenset(name for _, name in constraint.references()) if constraint else frozenset()
        for cluster, ranges in pool.selected(selection).items():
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
                if (status := _status_in_the_way(pool, span, action)) is None:
                    self.jobs.setdefault(cluster, []).append(span)
                else:
                    skipped[status] += span.size
        changed = sum(map(_count, self.jobs.values()))
        of_apps = sum(cluster.instance is not None for cluster in self.jobs)
        missing = [str(jobs) for jobs in selection.ranges if _is_missing(pool, jobs)]
        self.result = ActionResult(changed, dict(skipped), denied, missing[:MAX_MISSING_NAMED], of_apps)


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


def add_note(pool: Pool, command: AddNote, user: str, now: float) -> ev.Event:
    run = pool.runs.get(command.run_id[:2])
    if run is None or run.match.run_id != command.run_id or run.owner != user:
        raise RefusedError("that is no live run of yours")
    return ev.NoteAdded(**about_run(run, now), text=command.text[: commands.MAX_REASON_CHARS])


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


def _is_missing(pool: Pool, jobs: JobRange) -> bool:
    return jobs != NO_JOBS and not any(each.queued_ranges(*jobs[2:]) for each in pool.clusters_in(jobs))


def _action_of(command: Command) -> str | None:
    """None for one that applies to any queued job."""
    if isinstance(command, commands.Act):
        return None if command.action == "remove" and command.force else command.action
    return "signal" if isinstance(command, commands.Signal) else None


def _status_in_the_way(pool: Pool, job: JobSpan, action: str | None) -> str | None:
    """The status under which the jobs are skipped, or None if the action applies to them."""
    if action is None:
        return None
    run, status, statuses = changes.live_run(pool, job), job.status, _APPLIES_TO[action]
    # Once its exit is accepted a job only waits for its outputs; stopping it would waste all its work.
    if run and run.exit and status in ACTIVE:
        status = "completed"
    # A manager job has no process to vacate, suspend or signal.
    if job.cluster.manager and status == "running" and "idle" not in statuses:
        return "workflow"
    if run and action == "continue" and pool.machines[run.match.machine].borrower_of(run):
        return "making way for an urgent job"
    # A user's suspension outlasts the machine's, and only the machine ends its own.
    if run and status == "suspended" and not run.is_told_to_freeze and action in ("suspend", "continue"):
        return None if action == "suspend" else "suspended by its machine"
    # A user's hold replaces any other, so that `periodic_release` no longer frees the job.
    if action == "hold" and status == "held" and job.record.facts.hold_code != holds.USER_REQUEST:
        return None
    return None if status in statuses else status


def _count(jobs: list[JobSpan]) -> int:
    return sum(span.size for span in jobs)
