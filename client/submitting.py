"""Sending a submission: reserve a cluster, describe its jobs in parts that each fit a commit, submit.

A small one that does not use its cluster's number takes all three steps in one call.
"""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from roost.client import answers
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError, RoostError
from roost.formats.lazy_dataclasses import dataclass, replace
from roost.formats.submit import Context, Description, Submission
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.protocol import commands, parts, waiting
from roost.protocol.addresses import read_address
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.selection import JobRange

if TYPE_CHECKING:
    from roost.client.laptop.submitting import Spooler

ABANDON_PATIENCE_S = 2
# Access is silent while it takes in a large submission.
JOBS_LOGGED_A_SECOND = 20_000
# The scheduler gives up a cluster that stays reserved for an hour.
RESERVATION_S = 3000


class NothingToSubmitError(RefusedError):
    """The description is sound but makes no job, as after `queue 0`."""


@dataclass(frozen=True)
class Submitted:
    """A submission that is in the log. Its `count` jobs are numbered from `first_proc` in their cluster."""

    cluster: int
    count: int
    warnings: tuple[str, ...] = ()
    first_proc: int = 0
    spooled: str | None = None
    """If the pool does not see the caller's files: what was sent to it, and how the results come home."""


def local_context(
    cluster: int,
    cwd: str | os.PathLike[str] | None = None,
    environ: Mapping[str, str] | None = None,
    home: Home | None = None,
) -> Context:
    """What a description takes from the process that submits it."""
    home = home or Home()
    address = read_address(home.address_file) if os.path.exists(home.address_file) else None
    variables = dict(os.environ if environ is None else environ)
    if address and address.authority:
        # A workflow's scripts reach a shared pool by this login, however the submitter named it.
        variables["ROOST_HOME"] = str(home.path)
    # os.umask can only read the mask by changing it, which other threads would see.
    with open("/proc/self/status", "rb") as status:
        umask = status.read().partition(b"\nUmask:")[2].split()[0]
    return Context(
        cluster=cluster,
        cwd=os.path.abspath(cwd or "."),
        environ=variables,
        umask=int(umask, 8),
        host=address.domain if address else os.uname().nodename,
    )


async def submit(
    connection: Connection,
    description: Description,
    cwd: str | os.PathLike[str] | None,
    environ: Mapping[str, str] | None,
    after: tuple[JobRange, ...] = (),
) -> Submitted:
    context = local_context(1, cwd, environ, connection.home)
    spooler = _spooler(connection, context.cwd, after)
    small = None if after else description.expand_unnumbered(context, commands.MAX_SMALL_JOBS)
    if spooler and small and small.count:
        small = await spooler.take(small)
    if (
        small
        and not small.needs_preparing
        and (whole := parts.small_submission(commands.Reserve(connection.address.domain), small))
    ):
        answer = json.loads(await connection.ask(commands.BulkSubmit([whole])))
        [cluster] = answer["clusters"]
        late = await _await_user_logs(connection, cluster, small, answer["sequence"])
        warnings = (*small.warnings, *answer["warnings"], *late)
        return Submitted(cluster, small.count, warnings, spooled=spooler.note if spooler else None)
    description.check(context)
    while True:
        cluster, began = await reserve(connection, after), waiting.now()
        async with abandoning(connection, cluster):
            await _check_awaited(connection, after)
            submission = await _expand(description, replace(context, cluster=cluster))
            submission = await spooler.take(submission) if spooler else submission
            if not spooler or waiting.now() - began < RESERVATION_S:
                warnings = (*submission.warnings, *await _send(connection, cluster, submission))
                return Submitted(
                    cluster, submission.count, warnings, spooled=spooler.note if spooler else None
                )
        await abandon(connection, cluster, "its files took long to send, so it takes another number")


async def add(
    connection: Connection,
    description: Description,
    cwd: str | os.PathLike[str] | None,
    environ: Mapping[str, str] | None,
    cluster: int,
) -> Submitted:
    """The jobs' macros depend on their numbers, so they are expanded anew if others are added first."""
    context = local_context(cluster, cwd, environ, connection.home)
    first = await _size(connection, cluster)
    # The cluster has environments already, and another addition may be under way.
    first_environment = int.from_bytes(os.urandom(6))
    spooler = _spooler(connection, context.cwd)
    while True:
        submission = await _expand(description, replace(context, first_proc=first))
        submission = await _prepared(connection, await spooler.take(submission) if spooler else submission)
        try:
            for request in parts.addition(first, submission, first_environment):
                answer = await connection.ask(request)
        except RefusedError:
            earlier, first = first, await _size(connection, cluster)
            if first == earlier:
                raise
        else:
            late = await _await_user_logs(connection, cluster, submission, None)
            warnings = (*submission.warnings, *json.loads(answer)["warnings"], *late)
            return Submitted(cluster, submission.count, warnings, first, spooler.note if spooler else None)


def _spooler(connection: Connection, cwd: str | None, after: tuple[JobRange, ...] = ()) -> "Spooler | None":
    """Only a user who has logged in can be on another computer than the head."""
    if not connection.home.is_logged_in():
        return None
    from roost.client.laptop.submitting import Spooler

    return Spooler(connection, cwd, after)


async def _size(connection: Connection, cluster: int) -> int:
    for row in await AsyncViews(connection).summary(f"{cluster}.0", scope="all"):
        return row.cluster_size
    raise RefusedError(f"there is no cluster {cluster}")


async def _expand(description: Description, context: Context) -> Submission:
    submission = await waiting.to_thread(description.expand, context)
    if submission.count == 0:
        raise NothingToSubmitError(" ".join(["nothing to submit.", *submission.warnings]))
    return submission


async def _prepared(connection: Connection, submission: Submission) -> Submission:
    if not submission.needs_preparing:
        return submission
    from roost.client import spool

    return await spool.prepare(connection, submission)


async def _check_awaited(connection: Connection, after: tuple[JobRange, ...]) -> None:
    """The scheduler watches these jobs from the reservation on; what happened before is in the views."""
    if not after:
        return
    found = await AsyncViews(connection).summary(after, scope="all")
    for jobs in after:
        if not any(
            jobs.first_cluster <= row.cluster <= jobs.last_cluster and jobs.first_proc < row.cluster_size
            for row in found
        ):
            raise RefusedError(f"there is no job {jobs} to run after")
    for row in found:
        if row.failed or row.removed:
            raise RefusedError(
                f"cannot run after cluster {row.cluster}: {row.failed + row.removed} job(s) did not succeed"
            )


async def reserve(connection: Connection, after: tuple[JobRange, ...] = ()) -> int:
    answer = await connection.ask(commands.Reserve(connection.address.domain, after))
    return int(json.loads(answer)["cluster"])


async def abandon(connection: Connection, cluster: int, reason: str) -> None:
    with contextlib.suppress(RoostError):
        await connection.ask(commands.Abandon(cluster, reason), ABANDON_PATIENCE_S)


@contextlib.asynccontextmanager
async def abandoning(connection: Connection, cluster: int) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        await abandon(connection, cluster, str(error))
        raise


async def send(connection: Connection, cluster: int, submission: Submission) -> list[str]:
    """Returns the pool's warnings."""
    spooler = _spooler(connection, None)
    return await _send(connection, cluster, await spooler.take(submission) if spooler else submission)


async def _send(connection: Connection, cluster: int, submission: Submission) -> list[str]:
    for request in parts.requests(cluster, await _prepared(connection, submission)):
        answer = await connection.ask(request)
    late = await _await_user_logs(connection, cluster, submission, None)
    return [*json.loads(answer).get("warnings", ()), *late]


async def _await_user_logs(
    connection: Connection, cluster: int, submission: Submission, sequence: int | None
) -> list[str]:
    if not any("UserLog" in group.shared or "UserLog" in group.columns for group in submission.groups):
        return []
    request = commands.SyncUserLogs(sequence, cluster, (JobRange(cluster, cluster),))
    patience_s = answers.USER_LOGS_PATIENCE_S + submission.count / JOBS_LOGGED_A_SECOND
    warnings = await answers.user_logs_caught_up(connection, request, patience_s)
    if connection.home.is_logged_in() and (spool := submission.groups[0].shared.get(SPOOL_ID_ATTRIBUTE)):
        from roost.client.laptop import results

        await results.bring_logs(connection, str(spool))
    return warnings
