"""The events that change queued jobs of one cluster, whether a user or a policy asks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

from roost.events import models as ev
from roost.events.facts import JobStatus
from roost.formats.classad import Stored, parse
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.model.folds.changes import with_status
from roost.services.model.job_spans import JobSpan, event_ranges, split
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.scheduler.runs import closing

_LEAVE_IN_QUEUE = parse("LeaveJobInQueue")


class Cause(NamedTuple):
    by: str
    reason: str
    now: float
    checkpoint_first: bool = False

    @property
    def text(self) -> str:
        return self.reason[:MAX_REASON_CHARS]


class _JobFields(TypedDict):
    occurred_at: float
    cluster: int
    proc: int


class _RunFields(_JobFields):
    run: int


def about_job(run: Run, now: float) -> _JobFields:
    return {"occurred_at": now, "cluster": run.match.cluster, "proc": run.match.proc}


def about_run(run: Run, now: float) -> _RunFields:
    return {**about_job(run, now), "run": run.match.run}


def live_run(pool: Pool, span: JobSpan) -> Run | None:
    return pool.runs.get((span.cluster.number, span.first))


def is_at_work(pool: Pool, job: JobSpan) -> bool:
    """Whether it has a run or a workflow that must be stopped before it can leave the queue."""
    return live_run(pool, job) is not None or (
        job.cluster.manager is not None and job.cluster.manager.is_at_work
    )


def status_of(pool: Pool, run: Run) -> JobStatus:
    return pool.clusters[run.match.cluster].facts(run.match.proc).status


def alone(pool: Pool, run: Run) -> JobSpan:
    cluster = pool.clusters[run.match.cluster]
    return JobSpan(cluster, run.match.proc, run.match.proc, cluster.queued_record(run.match.proc))


def evict(
    pool: Pool, jobs: Sequence[JobSpan], why: ev.EvictionCause, cause: Cause, fast: bool = False
) -> Iterator[ev.Event]:
    for run in filter(None, (live_run(pool, span) for span in jobs)):
        yield ev.EvictionAsked(
            **about_run(run, cause.now),
            cause=why,
            reason=cause.text,
            by=cause.by,
            fast=fast,
            checkpoint_first=cause.checkpoint_first,
        )


def hold(
    pool: Pool, jobs: Sequence[JobSpan], cause: Cause, code: int, subcode: int = 0
) -> Iterator[ev.Event]:
    yield from evict(pool, jobs, "held", cause)
    for procs in event_ranges(jobs):
        yield ev.JobsHeld(
            occurred_at=cause.now,
            cluster=jobs[0].cluster.number,
            procs=procs,
            by=cause.by,
            reason=cause.text,
            code=code,
            subcode=subcode,
        )


def release(jobs: Sequence[JobSpan], cause: Cause) -> Iterator[ev.Event]:
    for procs in event_ranges(jobs):
        number = jobs[0].cluster.number
        yield ev.JobsReleased(
            occurred_at=cause.now, cluster=number, procs=procs, by=cause.by, reason=cause.text
        )


def remove(pool: Pool, jobs: Sequence[JobSpan], cause: Cause, force: bool = False) -> Iterator[ev.Event]:
    if force:
        for run in filter(None, [live_run(pool, span) for span in jobs]):
            yield close(pool, run, "removed", cause.text, cause.now)
    yield from evict(pool, jobs, "removed", cause)
    staying: dict[bool, list[JobSpan]] = {True: [], False: []}
    for span in jobs:
        if span.status == "removed":
            continue
        if force or is_at_work(pool, span):
            staying[not force].append(span)
        else:
            for alike, stays in left_in_queue(pool, span, "removed", cause.now):
                staying[stays].append(alike)
    if force:
        yield from leave([span for span in jobs if span.status == "removed"], cause.now)
    for stays, group in staying.items():
        for procs in event_ranges(group):
            number = group[0].cluster.number
            yield ev.JobsRemoved(
                occurred_at=cause.now,
                cluster=number,
                procs=procs,
                by=cause.by,
                reason=cause.text,
                stays=stays,
            )


def edit(cluster: int, procs: ev.ProcRanges, by: str, attributes: dict[str, Stored], now: float) -> ev.Event:
    return ev.JobsEdited(occurred_at=now, cluster=cluster, procs=procs, by=by, attributes=attributes)


def leave(jobs: Sequence[JobSpan], now: float) -> Iterator[ev.Event]:
    for procs in event_ranges(jobs):
        yield ev.JobsLeftQueue(occurred_at=now, cluster=jobs[0].cluster.number, procs=procs)


def left_in_queue(pool: Pool, span: JobSpan, status: JobStatus, now: float) -> list[tuple[JobSpan, bool]]:
    """Which of these jobs `leave_in_queue` would keep, if they had this status."""
    if not span.has("LeaveJobInQueue"):
        return [(span, False)]
    facts = span.record.facts
    if facts.status != status:
        facts = with_status(
            facts, status, now, completed_at=now if status == "completed" else facts.completed_at
        )
    return [
        (alike, _LEAVE_IN_QUEUE.holds(alike.cluster.ad(alike.first, facts), now=now))
        for alike, _ in split(pool, span, frozenset(["leavejobinqueue"]))
    ]


def resume(run: Run, by: str, now: float) -> Iterator[ev.Event]:
    yield ev.JobContinued(**about_run(run, now), by=by)
    if run.is_frozen_by_machine:
        yield ev.JobSuspended(**about_run(run, now), by=run.match.machine, by_machine=True)


def close(pool: Pool, run: Run, outcome: ev.Outcome, reason: str | None, now: float) -> ev.RunClosed:
    return ev.RunClosed(
        **about_run(run, now),
        outcome=outcome,
        reason=reason,
        started=run.started_at is not None,
        usage=run.usage,
        lasted_s=closing.lasted_s(pool, run, outcome, now),
        keeps_outputs=closing.keeps_outputs(run) or None,
        backoff_s=closing.backoff_s(pool, run, outcome),
        heard_until=None if run.final_report else run.status,
    )
