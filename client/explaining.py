"""Why a job, a workflow or a node is where it is: from the services while it is live, then from the views."""

import contextlib
import json

from roost.client import app_explaining, diagnosing, fetching, words
from roost.client.answers import Source
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import replace
from roost.protocol import steering, waiting
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import Explanation, FunnelStep, Why, why_stopped
from roost.protocol.rows import Node
from roost.protocol.selection import JobRange

# For a held job, the details are most of the answer.
DETAILS_PATIENCE_S = {"idle": 3, "running": 10, "suspended": 10, "held": 10}


async def why(source: Connection, views: AsyncViews, subject: str) -> Explanation:
    job, is_node, name = subject.partition(":")
    if job[:1].isalpha() and any(app.name == job for app in await views.apps(with_deleted=True)):
        return await app_explaining.why(
            views, job, name if is_node else None, lambda id: why(source, views, id)
        )
    if job[:1].isalpha():
        from roost.client.executor import listing

        if of_executor := await listing.why(
            source, views, source.user, subject, lambda id: why(source, views, id)
        ):
            return of_executor
    named = JobRange.parse(job)
    if is_node:
        return await _node(source, views, named.first_cluster, name)
    found = await _job(source, views, named)
    cluster, proc = map(int, found.job.split("."))
    if proc == 0 and found.status not in ("idle", "held") and await views.workflows(cluster):
        reason, failures = await _workflow(source, views, cluster), await views.failures(named)
        reason = "\n".join([reason, *await _notes_on_spool(source, found.job)])
        return replace(found, reason=reason, failures=failures)
    # The scheduler's word on a queued job must not wait for the views.
    with contextlib.suppress(TimeoutError):
        async with waiting.timeout(DETAILS_PATIENCE_S.get(found.status)):
            if named.first_proc != named.last_proc:
                found = await _with_failures(source, views, found, named)
            notes = await fetching.notes_for_why(views, found.job)
            notes += await _notes_on_spool(source, found.job)
            found = replace(found, reason="\n".join([found.reason, *notes]))
            for row in await views.jobs(found.job):
                # It may have moved on since the scheduler spoke.
                if row.status == found.status:
                    found = await diagnosing.with_details(source, views, found, row)
    return found


async def _notes_on_spool(source: Connection, job: str) -> list[str]:
    if not source.home.is_logged_in():
        return []
    from roost.client.laptop import results

    return await results.notes_for_why(source, job)


async def _with_failures(
    source: Connection, views: AsyncViews, found: Explanation, named: JobRange
) -> Explanation:
    """Once all have ended, the commonest failure is what people ask about."""
    failures = await views.failures(named)
    if failures and found.status in ("completed", "removed"):
        found = await _job(source, views, JobRange.parse(failures[0].examples[0]))
    is_all_said = [(each.jobs, each.examples) for each in failures] == [(1, [found.job])]
    return found if is_all_said else replace(found, failures=failures)


async def ask_service(source: Source, workflow: int, name: str | None) -> steering.NodeExplanation | None:
    """None unless the workflow is live. It answers once the DAG files have been read."""
    answer = json.loads(await source.ask(steering.WhyNode(workflow, name)))
    return steering.NodeExplanation(**answer) if answer else None


async def _job(source: Connection, views: AsyncViews, named: JobRange) -> Explanation:
    if answer := json.loads(await source.ask(Why(named))):
        return Explanation(**answer | {"funnel": [FunnelStep(**step) for step in answer["funnel"]]})
    for ended in await views.history(named, limit=1):
        if ended.status == "removed":
            reason = why_stopped("removed", ended.remove_reason)
        else:
            how = words.how_it_ended(ended.exit_code, ended.exit_signal)
            skipped = None if ended.starts else await _why_skipped(views, ended.id)
            reason = (
                f"It did not run, as {skipped}. It counts as one that {how}." if skipped else f"It {how}."
            )
        return Explanation(ended.id, ended.status, reason)
    raise RefusedError(f"there is no job {named}")


async def _why_skipped(views: AsyncViews, job: str) -> str | None:
    [ad] = await views.ads(job, scope="all")
    if ad.evaluate("IsNoopJob") is True:
        return "noop_job was true"
    return "its outputs were newer than its inputs" if ad.get("DataflowJobSkipped") is True else None


async def _workflow(source: Connection, views: AsyncViews, workflow: int) -> str:
    if live := await ask_service(source, workflow, None):
        return live.reason
    ended = await views.workflow(workflow)
    return f"The workflow ended with exit code {ended.exit_code} ({ended.status}): {ended.reason}"


async def _node(source: Connection, views: AsyncViews, workflow: int, name: str) -> Explanation:
    subject = f"{workflow}:{name}"
    if live := await ask_service(source, workflow, name):
        if live.job_cluster is None:
            found = Explanation(subject, live.status, live.reason)
            nodes = await views.nodes(workflow, [name]) if live.status == "failed" else []
            return await _with_failed_job(source, views, found, nodes[0]) if nodes else found
        job = await why(source, views, str(live.job_cluster))
        return replace(job, job=subject, status=live.status, reason=f"{live.reason}\n{words.explained(job)}")
    for node in await views.nodes(workflow, [name]):
        found = Explanation(subject, node.status, await _ended_node(source, views, node))
        return await _with_failed_job(source, views, found, node)
    raise RefusedError(f"workflow {workflow} has no node {name}")


async def _with_failed_job(
    source: Connection, views: AsyncViews, found: Explanation, node: Node
) -> Explanation:
    if node.status != "failed" or node.cluster is None:
        return found
    try:
        job = await why(source, views, str(node.cluster))
    except RefusedError:
        # The cluster was reserved, and its submission failed.
        return found
    # The node's own reason usually says how its job exited.
    is_said = f"job {job.job} {job.reason.removeprefix('It ').removesuffix('.')}" in found.reason
    reason = found.reason if is_said else f"{found.reason}\n{words.explained(job)}"
    return replace(job, job=found.job, status=found.status, reason=reason)


async def _ended_node(source: Connection, views: AsyncViews, node: Node) -> str:
    if node.status == "futile":
        return "It never ran, since an ancestor failed."
    if node.status == "waiting":
        return f"It never ran. {await _workflow(source, views, node.workflow)}"
    state = "It failed" if node.status == "failed" else f"It is {node.status}"
    return state + (f": {node.reason}" if node.reason else ".")
