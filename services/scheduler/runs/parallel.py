"""A parallel job's ranks, which are the jobs of one cluster, start together and end together."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.lifecycle import UNFINISHED
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import spans
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.scheduler.jobs import changes
from roost.services.scheduler.jobs.changes import Cause, about_run

LACKS_A_RANK = "another rank was evicted, lost or held"


def live_ranks(pool: Pool, cluster: Cluster) -> list[Run]:
    return [run for proc in range(len(cluster.records)) if (run := pool.runs.get((cluster.number, proc)))]


def lacks_a_rank(pool: Pool, cluster: Cluster) -> bool:
    runs = live_ranks(pool, cluster)
    return bool(runs) and len(runs) < len(runs[0].match.hosts or ())


def _why_broken(pool: Pool, cluster: Cluster, runs: list[Run]) -> str | None:
    """Why the ranks that are running cannot go on as a whole, if they cannot."""
    for run in runs:
        is_too_late = isinstance(run.final_report, ev.RunExited)
        if run.eviction and run.eviction.cause != "finished" and not is_too_late:
            return f"rank {run.match.proc} is being stopped: {run.eviction.reason}"
    return LACKS_A_RANK if lacks_a_rank(pool, cluster) else None


def advance(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    yield from _remove_stranded(pool, cluster, now)
    if cluster.ranks_ended:
        return
    runs = live_ranks(pool, cluster)
    going = [run for run in runs if not run.is_leaving]
    last = None if lacks_a_rank(pool, cluster) else _deciding_exit(cluster, runs)
    broken = _why_broken(pool, cluster, runs)
    # A failure may come of another rank's being stopped. A success is the job's own.
    if broken and not (last and cluster.is_success(last.proc, last.exit_code)):
        for run in going:
            yield ev.EvictionAsked(**about_run(run, now), cause="evicted", reason=broken[:2000], by=BY_POOL)
    elif last:
        yield ev.RanksEnded(
            occurred_at=now,
            cluster=cluster.number,
            rank=last.proc,
            exit_code=last.exit_code,
            exit_signal=last.exit_signal,
        )
        for run in going:
            yield ev.EvictionAsked(
                **about_run(run, now), cause="finished", reason=f"rank {last.proc} has ended", by=BY_POOL
            )
    elif all(run.staged for run in runs):
        yield from (ev.RunCleared(**about_run(run, now)) for run in runs if not run.cleared)


def _remove_stranded(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """Once one rank has gone for good, the others can never run as a whole."""
    if cluster.queued == len(cluster.records) and not (
        cluster.count("removed") or cluster.count("completed")
    ):
        return
    # After the job's end, a rank may still be landing its outputs, or be held to show why it could not.
    stranded = ("idle",) if cluster.ranks_ended else UNFINISHED
    rest = [job for job in spans(cluster) if job.status in stranded]
    rest = [job for job in rest if (cluster.number, job.first) not in pool.undelivered]
    yield from changes.remove(pool, rest, Cause(BY_POOL, "another rank of its parallel job is gone", now))


def _deciding_exit(cluster: Cluster, runs: list[Run]) -> ev.RunExited | None:
    """The exit that ends the whole job: a failure if there is one, or else rank 0's."""
    exits = [run.final_report for run in runs if isinstance(run.final_report, ev.RunExited)]
    waits_for_all = str(cluster.value(0, "ParallelShutdownPolicy")).upper() == "WAIT_FOR_ALL"
    if waits_for_all and len(exits) < len(runs):
        return None
    failures = [each for each in exits if not cluster.is_success(each.proc, each.exit_code)]
    return next(iter(failures or [each for each in exits if each.proc == 0]), None)
