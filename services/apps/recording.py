"""Recording what becomes of each instance, and seeing through the end of one that is to stop."""

import contextlib
from collections.abc import Iterator
from typing import TypedDict

from roost.events import models as ev
from roost.services.apps.state import App, Instance


class _Fields(TypedDict):
    occurred_at: float
    app: str
    instance: int


def record(app: App, instance: Instance, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    job = instance.job
    if instance.state != "stopping":
        if job.removed:
            yield retire(app, instance, f"its job was removed: {job.removed}", now)
        elif job.failure:
            if not instance.has_failed:
                yield _failure(app, instance, job.failure, now)
            yield retire(app, instance, job.failure, now)
        elif job.cluster and not _is_recorded(instance):
            yield _change(app, instance, *job.state(), now)
    if instance.state == "stopping" and instance.recorded:
        yield from _see_out(app, instance, instance.recorded, now)


def retire(app: App, instance: Instance, reason: str, now: float) -> ev.InstanceChanged:
    """Withdraw its endpoints. Its job is removed at `stop_time`."""
    return _change(app, instance, "stopping", reason, now)


def stop_time(app: App, instance: Instance) -> float:
    """Whoever has just read an endpoint gets a moment to use it."""
    is_in_use = instance.was_healthy and not instance.has_failed
    return instance.since + (app.versions[instance.version].update.stop_delay_s if is_in_use else 0)


def lost_time(app: App, instance: Instance) -> float:
    return instance.since + app.versions[instance.version].restart.lost_after_s


def is_lost(app: App, instance: Instance, now: float) -> bool:
    """Until then, one on a silent machine keeps its place, since it may well be running."""
    return instance.job.is_silent and now >= lost_time(app, instance)


def _see_out(app: App, instance: Instance, retired: ev.InstanceChanged, now: float) -> Iterator[ev.Event]:
    job = instance.job
    if job.cluster is None:
        return
    is_removed = bool(job.is_gone or job.removed or instance.is_asked_to_stop)
    if not is_removed and now >= stop_time(app, instance):
        yield ev.InstanceStopAsked(
            **_about(app, instance, now), cluster=job.cluster, reason=retired.reason or ""
        )
    # The job of a lost one stays in the queue until its lease ends, which the app need not wait for.
    if job.is_gone or (job.removed and is_lost(app, instance, now)):
        state = "failed" if instance.has_failed else "stopped" if job.is_gone else "lost"
        yield retired.model_copy(update={"occurred_at": now, "state": state, "cluster": job.cluster})


def _failure(app: App, instance: Instance, reason: str, now: float) -> ev.InstanceFailed:
    rules, healthy_at = app.versions[instance.version].restart, instance.first_healthy_at
    had_recovered = healthy_at is not None and now - healthy_at >= rules.reset_after_s
    earlier = 0 if had_recovered else instance.failures
    delay_s = rules.max_delay_s
    with contextlib.suppress(OverflowError):
        delay_s = min(delay_s, rules.delay_s * rules.factor**earlier)
    return ev.InstanceFailed(
        **_about(app, instance, now), reason=reason, failures=earlier + 1, retry_at=now + delay_s
    )


def _change(
    app: App, instance: Instance, state: ev.InstanceState, reason: str | None, now: float
) -> ev.InstanceChanged:
    job, names = instance.job, app.versions[instance.version].ports
    ports = dict(zip(names, (job.match and job.match.ports) or (), strict=False))
    # By the time a failure is known, its run may be closed.
    machine = job.machine or (job.last_machine if state == "stopping" else None)
    return ev.InstanceChanged(
        **_about(app, instance, now),
        state=state,
        reason=reason,
        cluster=job.cluster,
        machine=machine,
        host=job.host,
        ports=ports or None,
    )


def _is_recorded(instance: Instance) -> bool:
    job, was = instance.job, instance.recorded
    if was is None or (was.state, was.reason, was.machine, was.host) != (*job.state(), job.machine, job.host):
        return False
    return not was.ports or all(
        port in ((job.match and job.match.ports) or ()) for port in was.ports.values()
    )


def _about(app: App, instance: Instance, now: float) -> _Fields:
    return {"occurred_at": now, "app": app.name, "instance": instance.number}
