"""What the folds have in common: a table of handlers, and the changes to a job's facts."""

from collections.abc import Callable
from typing import Any, TypeVar

from roost.events import models as ev
from roost.events.details import NO_DETAILS, Hold, RunFacts
from roost.events.facts import JobFacts
from roost.events.lifecycle import JOB, JobStatus
from roost.services.model.cluster import Record
from roost.services.model.pool_state import PoolState

E = TypeVar("E", bound=ev.Event)


class Handlers(dict[type[ev.Event], Callable[[PoolState, Any, float], None]]):
    """As a decorator, it enters a function as the handler of one kind of event."""

    def __call__(self, kind: type[E]) -> Callable[[Callable[[PoolState, E, float], None]], None]:
        return lambda handler: self.__setitem__(kind, handler)


def with_status(facts: JobFacts, status: JobStatus, at: float, **changes: Any) -> JobFacts:
    if facts.status == "suspended":
        changes["suspended_s"] = facts.suspended_s + max(0.0, at - facts.status_since)
    return facts._replace(status=status, status_since=at, last_status=facts.status, **changes)


def with_run(
    facts: JobFacts, run: RunFacts, started_at: float | None, usage: ev.Usage, wall_s: float = 0.0
) -> JobFacts:
    return facts._replace(
        starts=facts.starts + (started_at is not None),
        started_at=started_at,
        run_time_s=facts.run_time_s + max(0.0, wall_s),
        user_cpu_s=facts.user_cpu_s + usage.user_cpu_s,
        system_cpu_s=facts.system_cpu_s + usage.system_cpu_s,
        peak_memory_kb=max(facts.peak_memory_kb, usage.peak_memory_kb),
        peak_disk_kb=max(facts.peak_disk_kb, usage.disk_kb),
        details=(facts.details or NO_DETAILS).with_run(run),
    )


def moved(facts: JobFacts, event: ev.Event, at: float, **changes: Any) -> JobFacts:
    """With the changes, and with the status that the event gives the job, if it gives one."""
    if JOB.move(event):
        return with_status(facts, JOB.after(facts.status, event), at, **changes)
    return facts._replace(**changes)


def held(facts: JobFacts, event: ev.JobsHeld, at: float) -> JobFacts:
    before = Hold(facts.hold_reason, facts.hold_code, facts.hold_subcode) if facts.holds else None
    hold = {"hold_code": event.code, "hold_subcode": event.subcode, "hold_reason": event.reason}
    details = (facts.details or NO_DETAILS).with_hold(event.code, before)
    return moved(facts, event, at, holds=facts.holds + 1, details=details, **hold)


def change(pool: PoolState, event: ev.JobEvent, at: float, **changes: Any) -> None:
    cluster = pool.clusters[event.cluster]
    facts, edits, checkpoint, backoff, spare = cluster.queued_record(event.proc)
    cluster.put(event.proc, Record(moved(facts, event, at, **changes), edits, checkpoint, backoff, spare))


def change_all(pool: PoolState, event: ev.JobsEvent, changed: Callable[[JobFacts], JobFacts]) -> None:
    pool.clusters[event.cluster].change(
        event.procs, lambda record: record._replace(facts=changed(record.facts))
    )
