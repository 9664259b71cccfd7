"""Why an app, or one of its instances, is as it is. The scheduler explains an instance that waits."""

from collections.abc import Awaitable, Callable

from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import replace
from roost.protocol.apps import App, Instance
from roost.protocol.diagnosis import Explanation

ExplainJob = Callable[[str], Awaitable[Explanation]]


async def why(views: AsyncViews, name: str, number: str | None, explain_job: ExplainJob) -> Explanation:
    """For a whole app, it goes on with the instance that is most in need of it."""
    if number is not None:
        for instance in await views.instances(name, with_ended=True):
            if str(instance.instance) == number:
                return await _instance(instance, explain_job)
        raise RefusedError(f"the app {name} has no instance {number[:80]}")
    app = await views.app_status(name)
    lines = summary(app)
    troubled = [each for each in await views.instances(name) if each.state not in ("healthy", "stopping")]
    if not troubled:
        return Explanation(name, app.status, "\n".join(lines))
    first = await _instance(min(troubled, key=lambda each: each.state != "waiting"), explain_job)
    reason = "\n".join([*lines, f"{first.job} {first.status}: {first.reason}"])
    return replace(first, job=name, status=app.status, reason=reason)


def summary(app: App) -> list[str]:
    """In sentences."""
    if app.status == "deleted":
        return ["It has no instances, and its name is free."]
    is_stalled, has_fallback = app.status == "stalled", app.fallback not in (None, app.version)
    lines = [f"{app.healthy} of {app.wanted} instance(s) are healthy."]
    if has_fallback and (is_stalled or app.status == "updating"):
        lines = [f"{app.healthy} instance(s) are healthy, {app.up_to_date} of them of version {app.version}."]
    if is_stalled:
        lines.append(f"The update stalled: {app.reason}.")
    if is_stalled and has_fallback:
        advice = f"Apply a mended file, or `roost app rollback {app.name}`."
        return [*lines, f"Version {app.fallback} is kept running. {advice}"]
    if is_stalled:
        lines.append("There is no other version to fall back on, so it is still being tried.")
    if app.retry_at and app.status != "healthy":
        if not is_stalled:
            lines.append(f"An instance failed: {app.last_failure}.")
        lines.append(f"It is backing off until {app.retry_at.astimezone():%H:%M:%S}.")
    return lines


async def _instance(instance: Instance, explain_job: ExplainJob) -> Explanation:
    subject, job = f"{instance.app}:{instance.instance}", f"{instance.cluster}.0"
    if instance.cluster is None:
        return Explanation(subject, instance.state, "The scheduler has not queued its job yet.")
    if instance.state == "waiting":
        found = await explain_job(job)
        return replace(found, job=subject, status=instance.state, reason=f"Job {job}. {found.reason}")
    place = f" on {instance.machine}" if instance.machine else ""
    default = "it has not passed a health check yet" if instance.state == "starting" else None
    reason = f": {instance.reason or default}" if instance.reason or default else ""
    return Explanation(subject, instance.state, f"Job {job}{place}{reason}.")
