"""Whether the jobs that a client waits for have ended."""

from collections.abc import Iterator

from roost.events.errors import RefusedError
from roost.events.lifecycle import ACTIVE, JobStatus
from roost.protocol.commands import Progress, Wait
from roost.protocol.selection import JobRange, Selection, from_ranges, merge_ranges
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import spans
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import policy

_UNDER_WAY: tuple[JobStatus, ...] = (*ACTIVE, "idle")


def check_exist(pool: Pool, selection: Selection) -> None:
    for jobs in selection.ranges:
        cluster = pool.clusters.get(jobs.first_cluster)
        if jobs.first_cluster >= pool.next_cluster or (cluster and 0 < cluster.described <= jobs.first_proc):
            raise RefusedError(f"there is no job {jobs}")


def is_settled(pool: Pool, wait: Wait) -> bool:
    for cluster, first, last in _newest_first(pool, wait.selection):
        if any(cluster.first(status, first, last) is not None for status in _UNDER_WAY):
            return False
        # Withheld jobs will come in, unless held ones use up the limit.
        withheld = cluster.withheld_among(first, last)
        if withheld and (wait.through_holds or cluster.count("held") < cluster.queued):
            return False
        held = cluster.first("held", first, last)
        if held is not None and (wait.through_holds or _may_be_released(cluster, held, last)):
            return False
        if cluster.manager and cluster.manager.is_at_work and cluster.count("removed"):
            return False
        if _has_live_run(pool, cluster, first, last):
            return False
    return True


def _newest_first(pool: Pool, selection: Selection) -> Iterator[tuple[Cluster, int, int]]:
    """As `_to_end`, but with no list of them all: it is asked at every ending, and the first often tells."""
    for jobs in reversed(selection.ranges or [JobRange(1, pool.next_cluster)]):
        numbers = range(jobs.first_cluster, jobs.last_cluster + 1)
        for number in reversed(numbers) if len(numbers) < len(pool.clusters) else reversed(pool.clusters):
            cluster = pool.clusters.get(number) if number in numbers else None
            is_awaited = cluster and (selection.ranges or not cluster.instance)
            if cluster and is_awaited and selection.owner in (None, cluster.owner):
                yield cluster, jobs.first_proc, jobs.last_proc


def _may_be_released(cluster: Cluster, first_held: int, last: int) -> bool:
    jobs = (job for until in (first_held, last) for job in spans(cluster, first_held, until))
    return cluster.may_have("PeriodicRelease") and any(
        job.status == "held" and policy.may_be_released(job) for job in jobs
    )


def _has_live_run(pool: Pool, cluster: Cluster, first: int, last: int) -> bool:
    """It looks through the cluster's jobs or the pool's runs, whichever are fewer."""
    if cluster.queued < len(pool.runs):
        return any(
            (cluster.number, proc) in pool.runs for proc in from_ranges(cluster.queued_ranges(first, last))
        )
    return any(number == cluster.number and first <= proc <= last for number, proc in pool.runs)


def progress(pool: Pool, wait: Wait) -> Progress:
    idle = running = held = 0
    for cluster, first, last in _to_end(pool, wait.selection):
        idle += cluster.count("idle", first, last) + cluster.withheld_among(first, last)
        running += cluster.count("running", first, last) + cluster.count("suspended", first, last)
        held += cluster.count("held", first, last)
    return Progress(idle, running, held, is_settled(pool, wait))


def _to_end(pool: Pool, selection: Selection) -> Iterator[tuple[Cluster, int, int]]:
    """An app's instances never end, so they are waited for only by name."""
    return (jobs for jobs in awaited(pool, selection) if selection.ranges or not jobs[0].instance)


def awaited(pool: Pool, selection: Selection) -> Iterator[tuple[Cluster, int, int]]:
    for cluster, ranges in pool.selected(selection).items():
        yield from ((cluster, first, last) for first, last in merge_ranges(ranges))
