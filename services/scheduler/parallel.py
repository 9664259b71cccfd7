"""A parallel job's ranks, which are the jobs of one cluster, start together and end together."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.services.scheduler import changes
from roost.services.scheduler.admission import BY_POOL
from roost.services.scheduler.changes import Cause, about_run
from roost.services.scheduler.stretches import stretches
from roost.services.state.cluster import Cluster
from roost.services.state.pool import Pool
from roost.services.state.run import Run


def live_ranks(pool: Pool, cluster: Cluster) -> list[Run]:
    return [run for proc in range(len(cluster.records)) if (run := pool.runs.get((cluster.number, proc)))]


def is_broken(pool: Pool, cluster: Cluster) -> str | None:
    """Why the ranks that are running cannot go on as a whole, if they cannot."""
    runs = live_ranks(pool, cluster)
    for run in runs:
        if run.eviction and run.eviction.cause != "finished":
            return f"rank {run.match.proc} is being stopped: {run.eviction.reason}"
    return (
        "another rank was evicted, lost or held"
        if runs and len(runs) < len(runs[0].match.hosts or ())
        else None
    )


def advance(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    if cluster.ranks_ended:
        return
    jobs = stretches(cluster)
    if cluster.queued < len(cluster.records) or cluster.count("removed"):
        rest = [job for job in jobs if job.record.facts.status not in ("completed", "removed")]
        yield from changes.remove(pool, rest, Cause(BY_POOL, "another rank of its parallel job is gone", now))
    runs = live_ranks(pool, cluster)
    going = [run for run in runs if run.final_report is None and run.eviction is None]
    if broken := is_broken(pool, cluster):
        for run in going:
            yield ev.EvictionAsked(**about_run(run, now), cause="evicted", reason=broken[:2000], by=BY_POOL)
        return
    for run in runs:
        report = run.final_report
        if isinstance(report, ev.RunExited) and (
            run is runs[0] or not cluster.is_success(run.match.proc, report.exit_code)
        ):
            rank, code, signal = run.match.proc, report.exit_code, report.exit_signal
            yield ev.RanksEnded(
                occurred_at=now, cluster=cluster.number, rank=rank, exit_code=code, exit_signal=signal
            )
            for other in going:
                yield ev.EvictionAsked(
                    **about_run(other, now), cause="finished", reason=f"rank {rank} has ended", by=BY_POOL
                )
            return
    if all(run.staged for run in runs):
        for run in (run for run in runs if not run.cleared):
            yield ev.RunCleared(**about_run(run, now))
