"""Why a job, a workflow or a node is where it is: from the services while it is live, then from the views."""

import contextlib
import json

from roost.client import app_explaining, fetching
from roost.client.answers import Source
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import replace
from roost.protocol import commands, steering, waiting
from roost.protocol.commands import Explanation, FunnelStep
from roost.protocol.rows import Node
from roost.protocol.selection import JobRange

NOTES_PATIENCE_S = 3


async def why(source: Source, views: AsyncViews, subject: str) -> Explanation:
    job, is_node, name = subject.partition(":")
    if job[:1].isalpha() and any(app.name == job for app in await views.apps(with_deleted=True)):
        return await app_explaining.why(
            views, job, name if is_node else None, lambda id: why(source, views, id)
        )
    named = JobRange.parse(job)
    if is_node:
        return await _node(source, views, named.first_cluster, name)
    found = await _job(source, views, named)
    cluster, proc = map(int, found.job.split("."))
    if proc == 0 and found.status not in ("idle", "held") and await views.workflows(cluster):
        return replace(found, reason=await _workflow(source, views, cluster))
    # The scheduler's word on a queued job must not wait for the views.
    with contextlib.suppress(TimeoutError):
        async with waiting.timeout(NOTES_PATIENCE_S):
            notes = await fetching.notes_for_why(views, found.job)
            return replace(found, reason="\n".join([found.reason, *notes]))
    return found


async def ask_service(source: Source, workflow: int, name: str | None) -> steering.NodeExplanation | None:
    """None unless the workflow is live. It answers once the DAG files have been read."""
    answer = json.loads(await source.ask(steering.WhyNode(workflow, name)))
    return steering.NodeExplanation(**answer) if answer else None


async def _job(source: Source, views: AsyncViews, named: JobRange) -> Explanation:
    if answer := json.loads(await source.ask(commands.Why(named))):
        return Explanation(**answer | {"funnel": [FunnelStep(**step) for step in answer["funnel"]]})
    for ended in await views.history(named, limit=1):
        if ended.status == "removed":
            reason = f"It was removed: {ended.remove_reason}"
        elif ended.exit_signal is not None:
            reason = f"It was killed by signal {ended.exit_signal}."
        else:
            reason = f"It exited with code {ended.exit_code}."
        return Explanation(ended.id, ended.status, reason)
    raise RefusedError(f"there is no job {named}")


async def _workflow(source: Source, views: AsyncViews, workflow: int) -> str:
    if live := await ask_service(source, workflow, None):
        return live.reason
    ended = await views.workflow(workflow)
    return f"The workflow ended with exit code {ended.exit_code} ({ended.status}): {ended.reason}"


async def _node(source: Source, views: AsyncViews, workflow: int, name: str) -> Explanation:
    subject = f"{workflow}:{name}"
    if live := await ask_service(source, workflow, name):
        if live.job_cluster is None:
            return Explanation(subject, live.status, live.reason)
        job = await why(source, views, str(live.job_cluster))
        return replace(job, job=subject, status=live.status, reason=f"{live.reason}\n{job.job}: {job.reason}")
    for node in await views.nodes(workflow, [name]):
        return Explanation(subject, node.status, await _ended_node(source, views, node))
    raise RefusedError(f"workflow {workflow} has no node {name}")


async def _ended_node(source: Source, views: AsyncViews, node: Node) -> str:
    if node.status == "futile":
        return "It never ran, since an ancestor failed."
    if node.status == "waiting":
        return f"It never ran. {await _workflow(source, views, node.workflow)}"
    return f"It is {node.status}" + (f": {node.reason}" if node.reason else ".")
