"""`roost wait`, and the waiting of `roost submit --wait`."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from roost.cli import options
from roost.cli.jobs.fetch import name_left_behind
from roost.cli.terminal import output, words
from roost.client.pool import Client
from roost.events.errors import NoPoolError, RoostError
from roost.protocol.commands import Progress
from roost.protocol.rows import Job

MAX_NAMED = 10
EXPLAIN_AFTER_S, REASON_PATIENCE_S = 15, 5
NOT_OF_AN_APP = "RoostApp is undefined"


def wait(
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    check: Annotated[bool, typer.Option("--check", help="Fail if a job failed or was removed.")] = False,
    through_holds: Annotated[
        bool, typer.Option("--through-holds", help="Go on waiting when only held jobs are left.")
    ] = False,
) -> None:
    """Wait until jobs have ended: by default, all of yours but the instances of apps."""
    timeout_s = options.timeout_s(timeout)
    with Client() as client:
        wait_for(client, jobs, timeout_s=timeout_s, check=check, through_holds=through_holds)


def wait_for(
    client: Client,
    jobs: list[str] | None,
    *,
    timeout_s: float | None = None,
    check: bool = False,
    through_holds: bool = False,
    quiet: bool = False,
) -> None:
    owner = None if jobs else client.user
    updates = _explained(client, jobs, client.watch(jobs, timeout_s=timeout_s, through_holds=through_holds))
    for progress in _with_bar(updates, _size(client, jobs)) if sys.stderr.isatty() else updates:
        held = progress.held
    # What cannot be looked up is still named by `roost why`, and must not fail the wait.
    with contextlib.suppress(NoPoolError):
        name_left_behind(client, jobs)
    if held:
        fail_for_held(client, jobs, held)
    if not (jobs or check):
        output.confirm("All of your jobs have ended.")
        return
    try:
        constraint = _without_apps(client, jobs)
        rows = client.summary(jobs, owner=owner, constraint=constraint, scope="all")
    except NoPoolError as error:
        unknown = f"the jobs have ended, but how is not known: {error}. `roost history` will show it"
        if check:
            output.fail(unknown)
        output.warn(unknown)
        return
    ended = words.totals(rows, "succeeded", "failed", "removed")
    verdict = f"{sum(ended.values())} job(s) ended: {words.counts(ended)}".removesuffix(": ")
    if check and (bad := ended["failed"] + ended["removed"]):
        _name(_first_failures(client, jobs, owner, constraint), bad)
        output.fail(verdict)
    if not quiet:
        output.confirm(f"{verdict}.")


def fail_for_held(client: Client, jobs: list[str] | None, count: int) -> NoReturn:
    owner = None if jobs else client.user
    held = client.queue(
        jobs,
        owner=owner,
        constraint="JobStatus == 5" + ("" if jobs else f" && {NOT_OF_AN_APP}"),
        limit=MAX_NAMED,
    )
    if jobs and (workflows := client.workflows(jobs, live=True, nested=True)):
        ids = ", ".join(str(workflow.id) for workflow in workflows)
        held += client.queue(constraint=f"JobStatus == 5 && member(DAGManJobId, {{{ids}}})", limit=MAX_NAMED)
    _name(list(dict.fromkeys(held))[:MAX_NAMED], count)
    output.fail(f"{count} job(s) are held and will not run until `roost release` frees them")


def _without_apps(client: Client, jobs: list[str] | None) -> str | None:
    """A constraint slows a long history down, so there is none unless the pool has had an app."""
    return NOT_OF_AN_APP if not jobs and client.apps(with_deleted=True) else None


def _size(client: Client, jobs: list[str] | None) -> int:
    return sum(row.jobs for row in client.summary(jobs, scope="all")) if jobs else 0


def _explained(client: Client, jobs: list[str] | None, updates: Iterator[Progress]) -> Iterator[Progress]:
    """Says once why nothing happens, when none of the jobs has run or changed for a while."""
    last, explain_at, has_explained = None, 0.0, False
    for progress in updates:
        if progress != last or progress.running:
            last, explain_at = progress, time.monotonic() + EXPLAIN_AFTER_S
        elif not (has_explained or progress.settled) and time.monotonic() > explain_at:
            has_explained = True
            left = words.counts({"idle": progress.idle, "held": progress.held})
            output.note(f"Waiting for {progress.remaining} job(s): {left}.", _first_reason(client, jobs))
        yield progress


def _first_reason(client: Client, jobs: list[str] | None) -> str:
    try:
        reasons = client.reasons(jobs, owner=None if jobs else client.user, timeout_s=REASON_PATIENCE_S)
    except RoostError:
        return ""
    return f" `roost why {reasons[0].cluster}` says more: {reasons[0].reason}" if reasons else ""


def _with_bar(updates: Iterator[Progress], total: int) -> Iterator[Progress]:
    with output.progress_bar() as bar:
        task = bar.add_task("", total=total or None)
        for progress in updates:
            total = max(total, progress.remaining)
            left = words.counts({"running": progress.running, "idle": progress.idle, "held": progress.held})
            bar.update(task, total=total, completed=total - progress.remaining, description=left)
            yield progress


def _first_failures(
    client: Client, jobs: list[str] | None, owner: str | None, constraint: str | None
) -> list[Job]:
    failures: list[Job] = []
    for batch in client.stream_jobs(jobs, owner=owner, constraint=constraint, scope="all"):
        failures += [job for job in batch if job.status == "removed" or job.succeeded is False]
        if len(failures) >= MAX_NAMED:
            break
    return failures[:MAX_NAMED]


def _name(jobs: list[Job], count: int) -> None:
    for job in jobs:
        reason = words.reason(job)
        output.note(
            f"{job.id} ",
            f"(node {job.node}) " if job.node else "",
            words.state(job),
            f": {reason}" if reason else "",
        )
    if count > len(jobs):
        output.note(f"... and {count - len(jobs)} more")
