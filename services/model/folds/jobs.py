"""Jobs are submitted, change their status, and leave the queue."""

from __future__ import annotations

from typing import TYPE_CHECKING

from roost.events import models as ev
from roost.events.facts import BY_POLICY, BY_POOL, JobFacts
from roost.protocol.selection import JobRange
from roost.services.model.cluster import Cluster, Manager, Part, Record
from roost.services.model.folds.steps import applies, change, change_all, with_status

if TYPE_CHECKING:
    from roost.services.model.pool import Pool


def _leave(pool: Pool, number: int, procs: ev.ProcRanges) -> None:
    cluster = pool.clusters[number]
    cluster.change(procs, lambda _: None)
    _end_deliveries(pool, number, procs)
    pool.jobs_by_owner[cluster.owner] -= sum(last - first + 1 for first, last in procs)
    pool.drop_if_over(cluster)


def _end_deliveries(pool: Pool, number: int, procs: ev.ProcRanges) -> None:
    for run in pool.undelivered_among(number, procs):
        del pool.undelivered[run.job]


def _note_failure(pool: Pool, number: int, procs: ev.ProcRanges, what: str) -> None:
    for dependent, jobs in pool.waiting_for(number):
        for first, last in procs:
            if first <= jobs.last_proc and jobs.first_proc <= last and dependent.after_failure is None:
                dependent.after_failure = f"job {number}.{max(first, jobs.first_proc)}, which {what}"


def _end_backoff(pool: Pool, event: ev.JobsEvent) -> None:
    """Whoever releases or edits a job may have mended it."""
    if event.by not in (BY_POLICY, BY_POOL):
        pool.clusters[event.cluster].change(event.procs, lambda record: record._replace(backoff=None))


@applies(ev.ClusterReserved)
def _reserved(pool: Pool, event: ev.ClusterReserved, at: float) -> None:
    cluster = pool.clusters[event.cluster] = Cluster(event.cluster, event.owner, event.submit_host, at)
    if event.after:
        cluster.after = [JobRange(*jobs) for jobs in event.after]
        pool.dependents[event.cluster] = cluster
    if (step := event.for_node) and (manager := pool.manager(step.workflow)):
        cluster.for_node, manager.reservations[step.node] = step, (step.step, event.cluster)
    if event.for_app:
        cluster.instance = pool.instances.asked.pop((event.for_app.app, event.for_app.instance))
    pool.next_cluster = event.cluster + 1


@applies(ev.JobsDescribed)
def _described(pool: Pool, event: ev.JobsDescribed, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.parts.append(Part(event))
    pool.jobs_by_owner[cluster.owner] += event.count
    cluster.parts_received += 1


@applies(ev.AttributeExtended)
def _extended(pool: Pool, event: ev.AttributeExtended, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    shared = cluster.part(event.first_proc).shared
    shared[event.name] = f"{shared[event.name]}{event.text}"
    cluster.parts_received += 1


@applies(ev.JobsSubmitted)
def _submitted(pool: Pool, event: ev.JobsSubmitted, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.manager = Manager() if cluster.describes_a_workflow else None
    cluster.max_materialize, cluster.max_idle = event.max_materialize, event.max_idle
    cluster.admit(sum(last - first + 1 for first, last in event.procs), Record(JobFacts("idle", at, at)))


@applies(ev.SubmissionAbandoned)
def _abandoned(pool: Pool, event: ev.SubmissionAbandoned, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    if cluster.withheld:
        _note_failure(
            pool, cluster.number, [(len(cluster.records), cluster.described - 1)], "was never queued"
        )
    elif not cluster.records and (step := cluster.for_node) and (manager := pool.manager(step.workflow)):
        manager.reservations.pop(step.node, None)
    cluster.abandoned = True
    pool.jobs_by_owner[cluster.owner] -= cluster.described - len(cluster.records)
    pool.drop_if_over(cluster)


@applies(ev.JobsHeld)
def _held(pool: Pool, event: ev.JobsHeld, at: float) -> None:
    hold = {"hold_code": event.code, "hold_subcode": event.subcode, "hold_reason": event.reason}
    change_all(pool, event, lambda facts: with_status(facts, "held", at, holds=facts.holds + 1, **hold))


@applies(ev.JobsReleased)
def _released(pool: Pool, event: ev.JobsReleased, at: float) -> None:
    for run in pool.undelivered_among(event.cluster, event.procs):
        run.landing = run.landing if isinstance(run.landing, ev.OutputsLanded) else None
    change_all(pool, event, lambda facts: with_status(facts, "idle", at, release_reason=event.reason))
    _end_backoff(pool, event)


@applies(ev.JobsEdited)
def _edited(pool: Pool, event: ev.JobsEdited, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    if (step := cluster.for_node) and (manager := pool.manager(step.workflow)) and event.by == BY_POLICY:
        memory_mb = event.attributes.get("RequestMemory")
        manager.learned_memory_mb |= {step.node: memory_mb} if isinstance(memory_mb, int) else {}
    cluster.edited_names.update(event.attributes)
    if event.whole_cluster:
        cluster.edits |= event.attributes
    cluster.change(event.procs, lambda record: record._replace(edits={**record.edits, **event.attributes}))
    _end_backoff(pool, event)


@applies(ev.JobsRemoved)
def _removed(pool: Pool, event: ev.JobsRemoved, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    unended = [procs for procs in event.procs if pool.dependents and cluster.has_unended(*procs)]
    _note_failure(pool, event.cluster, unended, "was removed")
    _end_deliveries(pool, event.cluster, event.procs)
    if event.stays:
        change_all(pool, event, lambda facts: with_status(facts, "removed", at, remove_reason=event.reason))
    else:
        _leave(pool, event.cluster, event.procs)


@applies(ev.JobCompleted)
def _completed(pool: Pool, event: ev.JobCompleted, at: float) -> None:
    pool.undelivered.pop((event.cluster, event.proc), None)
    if pool.dependents and not pool.clusters[event.cluster].is_success(event.proc, event.exit_code):
        _note_failure(pool, event.cluster, [(event.proc, event.proc)], "failed")
    if event.stays:
        change(pool, event, lambda facts: with_status(facts, "completed", at, completed_at=at))
    else:
        _leave(pool, event.cluster, [(event.proc, event.proc)])


@applies(ev.JobsLeftQueue)
def _left(pool: Pool, event: ev.JobsLeftQueue, at: float) -> None:
    _leave(pool, event.cluster, event.procs)


@applies(ev.JobRequeued)
def _requeued(pool: Pool, event: ev.JobRequeued, at: float) -> None:
    pool.undelivered.pop((event.cluster, event.proc), None)
    change(pool, event, lambda facts: with_status(facts, "idle", at))


@applies(ev.JobSuspended)
def _suspended(pool: Pool, event: ev.JobSuspended, at: float) -> None:
    change(pool, event, lambda facts: with_status(facts, "suspended", at))
    pool.runs[event.cluster, event.proc].is_told_to_freeze = not event.by_machine


@applies(ev.JobContinued)
def _continued(pool: Pool, event: ev.JobContinued, at: float) -> None:
    change(pool, event, lambda facts: with_status(facts, "running", at))
    pool.runs[event.cluster, event.proc].is_told_to_freeze = False


@applies(ev.DependenciesEnded)
def _dependencies_ended(pool: Pool, event: ev.DependenciesEnded, at: float) -> None:
    pool.dependents.pop(event.cluster).after = []
