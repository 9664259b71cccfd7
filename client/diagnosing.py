"""What `why` adds from the views and the kept tails: what a job last wrote and used, and what to change."""

import contextlib
import re

from roost.client import hold_advice, job_output, usage, words
from roost.client.failures import VARYING
from roost.client.views import AsyncViews
from roost.client.words import how_it_ended
from roost.events.errors import NotNowError, RefusedError
from roost.formats import holds
from roost.formats.lazy_dataclasses import replace
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import TAIL_BYTES, Explanation, Failure
from roost.protocol.rows import Job
from roost.protocol.selection import Selection


def last_exit(job: Job) -> list[str]:
    """For a held job. A policy such as `on_exit_hold` gives no exit code in its reason."""
    is_said = re.search("The job (exited|was killed)", job.hold_reason or "")
    if is_said or (job.exit_code is None and job.exit_signal is None):
        return []
    when = "In its last run" if job.exits == job.runs else "The last time that it ended by itself,"
    return [f"{when} it {how_it_ended(job.exit_code, job.exit_signal)}."]


async def with_details(
    connection: Connection, views: AsyncViews, found: Explanation, job: Job
) -> Explanation:
    notes = []
    if job.starts:
        with contextlib.suppress(NotNowError):
            found = replace(found, samples=await usage.samples_of(connection, job))
    if job.status == "held":
        [ad] = await views.ads(job.id, scope="all")
        alike = sum(each.jobs for each in found.failures if _is_alike(each, job))
        machines = await views.machines() if job.hold_subcode == holds.OUT_OF_MEMORY else []
        found = replace(found, suggestion=hold_advice.advice(job, ad, alike, found.samples, machines))
        notes += last_exit(job)
    elif job.status == "completed" and job.in_queue:
        notes.append(f"It {how_it_ended(job.exit_code, job.exit_signal)}.")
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
    return failure.status == "held" and VARYING.sub("", failure.cause) == VARYING.sub(
        "", job.hold_reason or ""
    )
