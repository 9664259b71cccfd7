"""Looking at executors and their calls, dropping them, and saying why one is as it is."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable

from roost.client import answers, words
from roost.client.answers import Source
from roost.client.listings import Rows
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import field_types, replace
from roost.protocol import executors
from roost.protocol.diagnosis import Explanation
from roost.protocol.executors import Call, ExecutorInfo

MAX_CAUSES = 5

WhyJob = Callable[[str], Awaitable[Explanation]]


async def kept(source: Source) -> Rows[ExecutorInfo]:
    found = json.loads(await source.ask(executors.ListExecutors()))
    return Rows([answers.from_service(ExecutorInfo, each) for each in found], ExecutorInfo)


async def calls(views: AsyncViews, name: str, user: str, condition: str = "true") -> Rows[Call]:
    query = f"SELECT {', '.join(field_types(Call))} FROM calls WHERE {_named(name, user)} AND {condition}"
    return Rows([Call(*row) for row in (await views.sql(f"{query} ORDER BY call")).rows], Call)


async def why(
    source: Source, views: AsyncViews, user: str, subject: str, why_job: WhyJob
) -> Explanation | None:
    """None if no executor of that name has had calls."""
    name, is_call, number = subject.partition(":")
    query = f"SELECT owner, status, reason, count(*), min(call) FROM calls WHERE {_named(name, user)}"
    groups = (await views.sql(f"{query} GROUP BY ALL ORDER BY 4 DESC, 5")).rows
    if not groups:
        return None
    live = next(
        (each for each in await kept(source) if (each.owner, each.name) == (groups[0][0], name)), None
    )
    if is_call:
        found = await calls(views, name, user, f"call = {int(number[:18])}") if number.isdecimal() else []
        if not found:
            raise RefusedError(f"the executor {name} has no call {number}")
        return await _why_call(source, found[0], live, why_job)
    counts = Counter[str]()
    for _, status, _, count, _ in groups:
        counts[status] += count
    lines = ["Its calls: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + "."]
    causes = [group for group in groups if group[1] in ("raised", "failed")][:MAX_CAUSES]
    lines += [
        f"{count:,} {status}, such as {name}:{first}: {reason}" for _, status, reason, count, first in causes
    ]
    status = "completed"
    if counts["running"]:
        status = "running"
    elif counts["waiting"]:
        status = "idle"
    explained = Explanation(name, status, "\n".join(lines))
    return await _with_worker(explained, live, why_job) if counts["waiting"] else explained


async def _why_call(source: Source, call: Call, live: ExecutorInfo | None, why_job: WhyJob) -> Explanation:
    subject, worker = f"{call.name}:{call.call}", f"worker {call.cluster}.{call.proc}"
    took = "" if call.duration_s is None else f" after {words.duration(call.duration_s)}"
    reason = {
        "waiting": "waits for a worker."
        + (f" It was taken before, but {call.reason}" if call.reason else ""),
        "running": f"has been taken by {worker}.",
        "returned": f"returned{took}, in {worker}.",
        "raised": f"raised {call.reason}{took}, in {worker}.",
        "failed": f"failed{took}. {call.reason}",
        "cancelled": "was cancelled by its program.",
    }[call.status]
    lines = [f"{call.function} {reason}"]
    if call.retries:
        lines.append(f"It was retried {call.retries} time(s).")
    if stored := await source.ask(executors.ReadOutcome(call.executor, call.call)):
        place, _, pack = stored.partition(b"\n")
        lines += str(json.loads(pack)["items"][int(place)].get("traceback", "")).splitlines()
    explained = Explanation(subject, call.status, "\n".join(lines))
    return await _with_worker(explained, live, why_job) if call.status == "waiting" else explained


async def _with_worker(explained: Explanation, live: ExecutorInfo | None, why_job: WhyJob) -> Explanation:
    """With why its newest worker is as it is."""
    if live is None or not live.workers:
        return explained
    job = await why_job(live.workers[-1])
    reason = (
        f"{explained.reason}\nWorker {job.job} is {job.status}{words.after_status(job.status, job.reason)}"
    )
    return replace(job, job=explained.job, status=explained.status, reason=reason)


def _named(name: str, user: str) -> str:
    """The last executor of that name: the user's own, if there is one."""
    quoted, owner = ("'" + text.replace("'", "''") + "'" for text in (name, user))
    return f"""executor = (
        SELECT arg_max((data ->> 'executor')::BIGINT, ((data ->> 'owner') = {owner}, position)) FROM events
        WHERE type = 'executor_opened' AND (data ->> 'name') = {quoted}
    )"""
