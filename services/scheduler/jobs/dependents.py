"""Clusters that wait on something other than a machine: a workflow, or jobs that they are to run after."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.formats import holds
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import spans
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import changes
from roost.services.scheduler.jobs.changes import Cause

BY_WORKFLOW, BY_APP = "workflow", "app"


def advance(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    if cluster.after and cluster.records:
        yield from _after_other_jobs(pool, cluster, now)
    if cluster.removal is not None:
        by = BY_APP if cluster.instance else BY_WORKFLOW
        yield from _remove_for_workflow(pool, cluster, Cause(by, cluster.removal, now))
    if cluster.manager is not None and not cluster.after and cluster.queued:
        yield from _advance_manager(pool, cluster, now)


def _after_other_jobs(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    failure = cluster.after_failure
    awaited = ((other, jobs) for jobs in cluster.after for other in pool.clusters_in(jobs))
    if failure is None and any(other.has_unended(jobs.first_proc, jobs.last_proc) for other, jobs in awaited):
        return
    if failure is not None:
        idle = [span for span in spans(cluster) if span.status == "idle"]
        reason = f"It was to run after {failure}. Release it to run it all the same."
        yield from changes.hold(pool, idle, Cause("policy", reason, now), holds.JOB_POLICY)
    yield ev.DependenciesEnded(occurred_at=now, cluster=cluster.number, failure=failure)


def _remove_for_workflow(pool: Pool, cluster: Cluster, cause: Cause) -> Iterator[ev.Event]:
    if cluster.withheld:
        yield ev.SubmissionAbandoned(occurred_at=cause.now, cluster=cluster.number, reason=cause.text)
    jobs = [span for span in spans(cluster) if span.status not in ("completed", "removed")]
    yield from changes.remove(pool, jobs, cause)


def _advance_manager(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """A manager job has no run: it is running from its submission or release until its workflow is over."""
    manager, number = cluster.manager, cluster.number
    assert manager
    if cluster.facts(0).status == "idle":
        yield ev.ManagerStarted(
            occurred_at=now, cluster=number, proc=0, owner=cluster.owner, resumed=manager.started or None
        )
    [job] = spans(cluster)
    status = job.status
    if manager.files_written and status == "running":
        [(_, stays)] = changes.left_in_queue(pool, job, "completed", now)
        yield ev.JobCompleted(
            occurred_at=now, cluster=number, proc=0, exit_code=manager.exit_code, stays=stays
        )
    elif (
        manager.files_written
        and status == "removed"
        and not changes.left_in_queue(pool, job, status, now)[0][1]
    ):
        yield from changes.leave([job], now)
