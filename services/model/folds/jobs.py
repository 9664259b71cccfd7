"""Jobs are submitted, change their status, and leave the queue."""

from roost.events import models as ev
from roost.events.actors import BY_POLICY, BY_POOL
from roost.events.facts import JobFacts
from roost.events.lifecycle import JOB
from roost.protocol.selection import JobRange
from roost.services.model.cluster import Cluster, Manager, Part, Record
from roost.services.model.folds.changes import Handlers, change, change_all, held, moved
from roost.services.model.pool_state import PoolState

applies = Handlers()


def _leave(pool: PoolState, event: ev.ClusterEvent, procs: ev.ProcRanges) -> None:
    def gone(record: Record) -> None:
        # Its last status is not kept, but the move must still be legal.
        JOB.after(record.facts.status, event)

    cluster = pool.clusters[event.cluster]
    cluster.change(procs, gone)
    _end_deliveries(pool, event.cluster, procs)
    pool.jobs_by_owner[cluster.owner] -= sum(last - first + 1 for first, last in procs)
    pool.drop_if_over(cluster)


def _end_deliveries(pool: PoolState, number: int, procs: ev.ProcRanges) -> None:
    for run in pool.undelivered_among(number, procs):
        del pool.undelivered[run.job]


def _note_failure(pool: PoolState, number: int, procs: ev.ProcRanges, what: str) -> None:
    for dependent, jobs in pool.waiting_for(number):
        for first, last in procs:
            if first <= jobs.last_proc and jobs.first_proc <= last and dependent.after_failure is None:
                dependent.after_failure = f"job {number}.{max(first, jobs.first_proc)}, which {what}"


def _end_backoff(pool: PoolState, event: ev.JobsEvent) -> None:
    """Whoever releases or edits a job may have mended it."""
    if event.by not in (BY_POLICY, BY_POOL):
        pool.clusters[event.cluster].change(event.procs, lambda record: record._replace(backoff=None))


@applies(ev.ClusterReserved)
def _reserved(pool: PoolState, event: ev.ClusterReserved, at: float) -> None:
    cluster = pool.clusters[event.cluster] = Cluster(event.cluster, event.owner, event.submit_host, at)
    if event.after:
        pool.set_after(cluster, [JobRange(*jobs) for jobs in event.after])
    if (step := event.for_node) and (manager := pool.manager(step.workflow)):
        cluster.for_node, manager.reservations[step.node] = step, (step.step, event.cluster)
    if event.for_app:
        cluster.instance = pool.instances.asked.pop((event.for_app.app, event.for_app.instance))
    pool.next_cluster = event.cluster + 1


@applies(ev.JobsDescribed)
def _described(pool: PoolState, event: ev.JobsDescribed, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.parts.append(Part(event))
    pool.jobs_by_owner[cluster.owner] += event.count
    cluster.parts_received += 1


@applies(ev.AttributeExtended)
def _extended(pool: PoolState, event: ev.AttributeExtended, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    shared = cluster.part(event.first_proc).shared
    shared[event.name] = f"{shared[event.name]}{event.text}"
    cluster.parts_received += 1


@applies(ev.JobsSubmitted)
def _submitted(pool: PoolState, event: ev.JobsSubmitted, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.manager = Manager() if cluster.describes_a_workflow else None
    cluster.max_materialize, cluster.max_idle = event.max_materialize, event.max_idle
    cluster.admit(sum(last - first + 1 for first, last in event.procs), Record(JobFacts(JOB.first, at, at)))


@applies(ev.SubmissionAbandoned)
def _abandoned(pool: PoolState, event: ev.SubmissionAbandoned, at: float) -> None:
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
def _held(pool: PoolState, event: ev.JobsHeld, at: float) -> None:
    change_all(pool, event, lambda facts: held(facts, event, at))


@applies(ev.JobsReleased)
def _released(pool: PoolState, event: ev.JobsReleased, at: float) -> None:
    for run in pool.undelivered_among(event.cluster, event.procs):
        run.landing = run.landing if isinstance(run.landing, ev.OutputsLanded) else None
    change_all(pool, event, lambda facts: moved(facts, event, at, release_reason=event.reason))
    _end_backoff(pool, event)


@applies(ev.JobsEdited)
def _edited(pool: PoolState, event: ev.JobsEdited, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    if (step := cluster.for_node) and (manager := pool.manager(step.workflow)) and event.by == BY_POLICY:
        memory_mb = event.attributes.get("RequestMemory")
        if isinstance(memory_mb, int):
            manager.learned_memory_mb[step.node] = memory_mb
    cluster.edited_names.update(event.attributes)
    if event.whole_cluster:
        cluster.edits |= event.attributes
    cluster.change(event.procs, lambda record: record._replace(edits={**record.edits, **event.attributes}))
    _end_backoff(pool, event)


@applies(ev.JobsRemoved)
def _removed(pool: PoolState, event: ev.JobsRemoved, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    unended = [procs for procs in event.procs if pool.dependents and cluster.has_unended(*procs)]
    _note_failure(pool, event.cluster, unended, "was removed")
    _end_deliveries(pool, event.cluster, event.procs)
    if event.stays:
        change_all(pool, event, lambda facts: moved(facts, event, at, remove_reason=event.reason))
    else:
        _leave(pool, event, event.procs)


@applies(ev.JobCompleted)
def _completed(pool: PoolState, event: ev.JobCompleted, at: float) -> None:
    pool.undelivered.pop((event.cluster, event.proc), None)
    if pool.dependents and not pool.clusters[event.cluster].is_success(event.proc, event.exit_code):
        _note_failure(pool, event.cluster, [(event.proc, event.proc)], "failed")
    if event.stays:
        change(pool, event, at, completed_at=at)
    else:
        _leave(pool, event, [(event.proc, event.proc)])


@applies(ev.JobsLeftQueue)
def _left(pool: PoolState, event: ev.JobsLeftQueue, at: float) -> None:
    _leave(pool, event, event.procs)


@applies(ev.JobRequeued)
def _requeued(pool: PoolState, event: ev.JobRequeued, at: float) -> None:
    pool.undelivered.pop((event.cluster, event.proc), None)
    change(pool, event, at)


@applies(ev.JobSuspended)
def _suspended(pool: PoolState, event: ev.JobSuspended, at: float) -> None:
    change(pool, event, at)
    run = pool.runs[event.cluster, event.proc]
    run.is_told_to_freeze, run.suspensions = not event.by_machine, run.suspensions + 1


@applies(ev.JobContinued)
def _continued(pool: PoolState, event: ev.JobContinued, at: float) -> None:
    change(pool, event, at)
    pool.runs[event.cluster, event.proc].is_told_to_freeze = False


@applies(ev.DependenciesEnded)
def _dependencies_ended(pool: PoolState, event: ev.DependenciesEnded, at: float) -> None:
    pool.set_after(pool.clusters[event.cluster], [])
