"""What the folds have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from roost.events import models as ev
from roost.events.facts import JobFacts, JobStatus
from roost.services.model.cluster import Record

if TYPE_CHECKING:
    from roost.services.model.pool import Pool

E = TypeVar("E", bound=ev.Event)

APPLY: dict[type[ev.Event], Callable[[Pool, Any, float], None]] = {}


def with_status(facts: JobFacts, status: JobStatus, at: float, **changes: Any) -> JobFacts:
    if facts.status == "suspended":
        changes["suspended_s"] = facts.suspended_s + max(0.0, at - facts.status_since)
    return facts._replace(status=status, status_since=at, last_status=facts.status, **changes)


def with_run(facts: JobFacts, started_at: float | None, usage: ev.Usage, wall_s: float = 0.0) -> JobFacts:
    return facts._replace(
        starts=facts.starts + (started_at is not None),
        started_at=started_at,
        run_time_s=facts.run_time_s + max(0.0, wall_s),
        user_cpu_s=facts.user_cpu_s + usage.user_cpu_s,
        system_cpu_s=facts.system_cpu_s + usage.system_cpu_s,
        peak_memory_kb=max(facts.peak_memory_kb, usage.peak_memory_kb),
        peak_disk_kb=max(facts.peak_disk_kb, usage.disk_kb),
    )


def applies(kind: type[E]) -> Callable[[Callable[[Pool, E, float], None]], None]:
    return lambda apply: APPLY.__setitem__(kind, apply)


def change(pool: Pool, event: ev.JobEvent, changed: Callable[[JobFacts], JobFacts]) -> None:
    cluster, proc = pool.clusters[event.cluster], event.proc
    facts, edits, checkpoint, backoff = cluster.queued_record(proc)
    cluster.put(proc, Record(changed(facts), edits, checkpoint, backoff))


def change_all(pool: Pool, event: ev.JobsEvent, changed: Callable[[JobFacts], JobFacts]) -> None:
    pool.clusters[event.cluster].change(
        event.procs, lambda record: record._replace(facts=changed(record.facts))
    )
