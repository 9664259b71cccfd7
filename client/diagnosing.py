"""What `why` adds from the views and the kept tails: what a job last wrote and used, and what to change."""

import contextlib
import re
from collections import defaultdict

from roost.client import answers, hold_advice, job_output, usage, words
from roost.client.views import AsyncViews
from roost.events.errors import NotNowError, RefusedError
from roost.formats.lazy_dataclasses import replace
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import TAIL_BYTES, AlikeFailures, Explanation, Failure, GroupFailures, RunId
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange, Selection

MAX_TAILS_COMPARED = 1000
MAX_EXAMPLES = 5
MAX_LINE_CHARS = 200

_VARYING = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")|\S*[/0-9]\S*""")


def how_it_ended(exit_code: int | None, exit_signal: int | None) -> str:
    if exit_signal is None:
        return f"exited with code {exit_code}"
    name = words.signal_name(exit_signal)
    return f"was killed by signal {exit_signal}" + (f" ({name})" if name.startswith("SIG") else "")


async def with_details(
    connection: Connection, views: AsyncViews, found: Explanation, job: Job
) -> Explanation:
    notes = []
    if job.status == "held":
        [ad] = await views.ads(job.id, scope="all")
        alike = sum(each.jobs for each in found.failures if _is_alike(each, job))
        found = replace(found, suggestion=hold_advice.advice(job, ad, alike))
    elif job.status == "completed" and job.in_queue:
        notes.append(f"It {how_it_ended(job.exit_code, job.exit_signal)}.")
    if job.starts:
        with contextlib.suppress(NotNowError):
            found = replace(found, samples=await usage.samples_of(connection, job))
    if job.status in ("running", "suspended"):
        for use in await usage.current(connection, Selection.of(job.id), None):
            found = replace(found, use=use)
            if use.stalled_s:
                quiet = words.duration(use.stalled_s)
                notes.append(
                    f"It may be stuck: it has neither computed nor written for {quiet}.\n"
                    f"`roost tail {job.id}` shows its output, and `roost shell {job.id}` lets you in."
                )
    elif job.starts and not job.succeeded:
        try:
            end = await job_output.of_job(connection, views, job, "stderr", None, TAIL_BYTES)
        except RefusedError as error:
            notes += [f"Its stderr is not shown: {error}."] * (job.status == "completed")
        else:
            if end.data or job.status == "completed":
                found = replace(found, stderr=end.text, stderr_from=end.path or f"run {end.run}")
    return replace(found, reason="\n".join([found.reason, *notes]))


def _is_alike(failure: Failure, job: Job) -> bool:
    return failure.status == "held" and _VARYING.sub("", failure.cause) == _VARYING.sub(
        "", job.hold_reason or ""
    )


async def failures(connection: Connection, named: JobRange) -> list[Failure]:
    """The failed jobs among these by cause, the commonest first."""
    groups = await answers.collect(connection, GroupFailures(Selection((named,))), AlikeFailures)
    found = []
    for group in groups:
        found += await _by_last_line(connection, group, MAX_TAILS_COMPARED // len(groups))
    return sorted(found, key=lambda each: (not each.is_compared, -each.jobs))


async def _by_last_line(connection: Connection, group: AlikeFailures, most: int) -> list[Failure]:
    cause = group.reason or how_it_ended(group.exit_code, group.exit_signal)

    def failure(last_line: str | None, count: int, runs: list[RunId], is_compared: bool = True) -> Failure:
        examples = [f"{cluster}.{proc}" for cluster, proc, _ in runs[:MAX_EXAMPLES]]
        return Failure(group.status, cause, last_line, count, examples, is_compared)

    # Where a job happened to be when it was stopped is no cause.
    if group.reason and not re.search("The job (exited|was killed)|OnExitHold", group.reason):
        return [failure(None, group.jobs, group.last_runs)]
    cause = re.sub(r", and its stderr ends: .*(?=\. It did not make )", "", cause)
    runs = [(cluster, proc, run) for cluster, proc, run in group.last_runs[:most]]
    ends = {}
    with contextlib.suppress(NotNowError):
        ends = await job_output.kept_ends(connection, runs, "stderr")
    if not ends:
        return [failure(None, group.jobs, runs)]
    lines = {run: _last_line(end.text) for run, end in ends.items()}
    alike = defaultdict(list)
    for run in runs:
        alike[_VARYING.sub("#", lines.get(run) or "")].append(run)
    found = [failure(lines.get(some[0]), len(some), some) for some in alike.values()]
    return found + [failure(None, group.jobs - len(runs), [], False)] * (group.jobs > len(runs))


def _last_line(text: str) -> str | None:
    return text.rstrip().rpartition("\n")[2].strip()[:MAX_LINE_CHARS] or None
