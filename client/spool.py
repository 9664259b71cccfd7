"""Spooled jobs: preparing them, collecting their outputs, and deleting the copies that none needs."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from roost.client.views import AsyncViews
from roost.events.errors import RefusedError, RoostError
from roost.formats.submit import Submission, spooling
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.formats.submit.spooling import FOLDER_ATTRIBUTE, OUTPUTS_ATTRIBUTE
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.selection import JobIds

# From when its last job left the queue, for a folder with outputs that nobody has collected.
KEPT_S = 10 * 86400
# The job's own cluster, so that it says nothing of a rerun, which gets a copy of it.
_COLLECTED_IN = "SpoolCollectedIn"
_COMPLETED = 4


async def prepare(connection: Connection, submission: Submission) -> Submission:
    if any(group.is_spooled for group in submission.groups):
        await _sweep(connection)
    return await waiting.to_thread(spooling.prepare, submission, connection.home.folder)


async def collect(
    connection: Connection,
    jobs: JobIds | None,
    constraint: str | None,
    edit: Callable[..., Awaitable[object]],
) -> int:
    """Returns how many spooled jobs there were. Those that have left the queue count only if named by id."""
    sent = await _collect_sent(connection, jobs, constraint) if connection.home.is_logged_in() else 0
    wanted = f"{OUTPUTS_ATTRIBUTE} =!= undefined && ({constraint or 'true'})"
    names = ["ClusterId", "ProcId", "JobStatus", FOLDER_ATTRIBUTE, OUTPUTS_ATTRIBUTE]
    # A job's owner chooses its paths, so nobody else may write to them.
    ads = await AsyncViews(connection).ads(
        jobs, owner=connection.user, constraint=wanted, scope="all" if jobs else "queue", attributes=names
    )
    completed = defaultdict(list)
    for ad in ads:
        job, folder = f"{ad['ClusterId']}.{ad['ProcId']}", str(ad.get(FOLDER_ATTRIBUTE))
        if not os.path.isdir(folder):
            raise RefusedError(f"the spooled files of job {job} are not in {folder} any more")
        try:
            await waiting.to_thread(spooling.collect, str(ad[OUTPUTS_ATTRIBUTE]))
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
            raise RefusedError(
                f"cannot write an output of job {job}, and all are still kept. {cause}"
            ) from None
        if ad["JobStatus"] == _COMPLETED:
            completed[ad["ClusterId"]].append(job)
    for cluster, ids in completed.items():
        await edit(ids, {"StageOutFinish": int(time.time()), _COLLECTED_IN: cluster})
    await _sweep(connection)
    return len(ads) + sent


async def _collect_sent(connection: Connection, jobs: JobIds | None, constraint: str | None) -> int:
    """The same for jobs whose files were sent to the pool."""
    from roost.client.laptop import results

    views, wanted = AsyncViews(connection), f"isString({SPOOL_ID_ATTRIBUTE}) && ({constraint or 'true'})"
    rows = await views.summary(
        jobs, owner=connection.user, constraint=wanted, scope="all" if jobs else "queue"
    )
    if rows:
        named = jobs or [row.cluster for row in rows]
        await results.fetch(
            connection, await results.spools_of(views, named, wanted, connection.user), None, False
        )
    return sum(row.jobs for row in rows)


def is_own_copy(home: str, folder: str) -> bool:
    """Not the copy of a program alone, which a submission that is under way may be about to share."""
    top, name = os.path.split(folder)
    return top == spooling.spool_of(home) and name.startswith("files-")


async def delete_copies(folders: list[str]) -> None:
    for folder in filter(os.path.lexists, folders):
        try:
            await waiting.to_thread(shutil.rmtree, folder)
        except OSError as error:
            raise RefusedError(f"cannot delete the spooled files in {folder}: {error.strerror}") from None


async def _sweep(connection: Connection) -> None:
    """Tidying up must not fail the command that it goes with."""
    with suppress(RoostError, OSError):
        await _delete_unneeded(connection)


async def _delete_unneeded(connection: Connection) -> None:
    top, since = spooling.spool_of(connection.home.folder), int(time.time()) - KEPT_S
    if not os.path.isdir(top) or not (names := os.listdir(top)):
        return
    views, spooled = AsyncViews(connection), f"{FOLDER_ATTRIBUTE} =!= undefined"
    are_needed: dict[str, list[bool]] = defaultdict(list)
    # The queue comes first, so that a job which leaves it meanwhile is not missed.
    for ad in await views.ads(owner=connection.user, constraint=spooled, attributes=[FOLDER_ATTRIBUTE]):
        are_needed[os.path.basename(str(ad[FOLDER_ATTRIBUTE]))].append(True)
    for ad in await views.ads(
        owner=connection.user,
        constraint=f"{spooled} && EnteredCurrentStatus > {since}",
        scope="history",
        attributes=["ClusterId", FOLDER_ATTRIBUTE, _COLLECTED_IN],
    ):
        are_needed[os.path.basename(str(ad[FOLDER_ATTRIBUTE]))].append(
            ad.get(_COLLECTED_IN) != ad["ClusterId"]
        )
    for name in names:
        path = os.path.join(top, name)
        # One that no job names may be of a submission that is under way.
        if not any(are_needed.get(name) or [os.path.exists(path) and os.path.getmtime(path) > since]):
            await waiting.to_thread(shutil.rmtree, path, True)
