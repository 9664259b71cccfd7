"""What becomes of a far job, in the words in which a keeper tells its worker."""

from typing import Any

from roost.events import models as ev
from roost.services.worker.link.far_jobs import Record, State
from roost.services.worker.runs.run import Notice

_REPORTS = {"evicted": ev.RunEvicted, "failed": ev.RunFailed, "recalled": ev.RunDeclined, "lost": ev.RunLost}


def recalled(reason: str | None, waited_s: float) -> State:
    return State(kind="recalled", reason=f"it had not started after {waited_s:.0f} s. {reason or ''}".strip())


def lost(reason: str) -> State:
    return State(kind="lost", reason=reason)


def so_far(job: Record, now: float) -> list[Notice]:
    """For a worker that has started anew. There is always one, so that it does not stage the run again."""
    found = [] if job.started_at is None else [started(job) | {"time": min(job.started_at, now)}]
    if job.end:
        found.append(ended(job, now))
    return found or [forwarded(job, None)]


def forwarded(job: Record, reason: str | None) -> Notice:
    fields = {"far_job": job.id and job.id.split()[0]} | ({"reason": reason} if reason else {})
    return _notice(job, "forwarded", fields=fields)


def started(job: Record) -> Notice:
    return _notice(job, "started", time=job.started_at)


def ended(job: Record, now: float) -> Notice:
    end = job.end
    assert end
    if end.kind == "exited":
        usage = end.model_dump(include={"user_cpu_s", "system_cpu_s", "peak_memory_kb"})
        # After a reboot the monotonic clock has begun again.
        return _notice(job, "exited", time=min(job.ended_at, now), status=end.status, **usage)
    fields = end.model_dump(
        include={"reason", "code", "subcode", "exceeded"} if end.kind == "failed" else {"reason"}
    )
    return _notice(job, "ended", report=_REPORTS[end.kind], fields=fields)


def _notice(job: Record, kind: str, **details: Any) -> Notice:
    return {"tag": job.tag, "attempt": job.attempt, "kind": kind, **details}
