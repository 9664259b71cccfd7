"""What follows when a user or a machine is shut out of a shared pool."""

from collections.abc import Iterator, Mapping
from typing import Literal

from roost.events import models as ev
from roost.events.lifecycle import UNFINISHED
from roost.formats import holds
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import JobSpan, spans
from roost.services.model.pool import Pool
from roost.services.scheduler.jobs import changes
from roost.services.scheduler.jobs.changes import Cause, about_run
from roost.services.scheduler.machines import contact

Kind = Literal["user", "machine"]
# Who revoked each user and machine; None for one that has credentials.
Standing = Mapping[tuple[Kind, str], str | None]


def follow(pool: Pool, standing: Standing, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    for (kind, name), by in standing.items():
        if by is None and (kind, name) in pool.revoked:
            yield ev.Readmitted(occurred_at=now, kind=kind, name=name)
        elif by and (kind, name) not in pool.revoked and (kind == "user" or name in pool.machines):
            yield ev.Revoked(occurred_at=now, kind=kind, name=name, by=by)
            if kind == "machine":
                yield from _empty(pool, name, by, now)


def hold_if_revoked(pool: Pool, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """As a user's hold, which no `periodic_release` ends, and which stops a workflow and an app too."""
    if by := pool.revoked.get(("user", cluster.owner)):
        jobs = [job for job in spans(cluster) if _could_go_on(pool, job)]
        cause = Cause(by, f"its owner, {cluster.owner}, was revoked (by user {by})", now)
        yield from changes.hold(pool, jobs, cause, holds.USER_REQUEST)


def _could_go_on(pool: Pool, job: JobSpan) -> bool:
    facts, run = job.record.facts, changes.live_run(pool, job)
    if facts.status == "held":
        return facts.hold_code != holds.USER_REQUEST
    return facts.status in UNFINISHED and not (run and run.exit)


def _empty(pool: Pool, name: str, by: str, now: float) -> Iterator[ev.Event]:
    """Only the worker's report, or the end of the lease, shows that a run is dead and may start elsewhere."""
    machine, reason = pool.machines[name], str(contact.why_revoked(pool, name))
    yield ev.MachineAbsent(occurred_at=now, machine=name, reason=reason, silent=machine.is_silent or None)
    for run in machine.all_runs():
        if run.final_report is None:
            earlier = run.eviction
            yield ev.EvictionAsked(
                **about_run(run, now),
                cause=earlier.cause if earlier else "evicted",
                reason=earlier.reason if earlier else f"its machine, {name}, was revoked (by user {by})",
                by=by,
                fast=True,
            )
