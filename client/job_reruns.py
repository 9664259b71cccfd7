"""`client.rerun`: new jobs that are the old ones over again, made from the log and not from a submit file."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from roost.client import answers, submitting, withheld
from roost.client.submitting import NothingToSubmitError
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.classad import Stored
from roost.formats.submit import Submission, canonical_name, urls
from roost.formats.submit.attributes import FROM_MATCHES, GETENV_ATTRIBUTE, RERUN_OF_ATTRIBUTE
from roost.formats.submit.commands import PARALLEL
from roost.formats.submit.paths import SECRETS_ATTRIBUTE
from roost.formats.submit.submission import JobGroup, make_group
from roost.formats.submit.translate import inherited
from roost.protocol import queries
from roost.protocol.attributes import KEPT_BY_POOL
from roost.protocol.connection import Connection
from roost.protocol.failure import STOPPED_ON_PURPOSE
from roost.protocol.selection import JobRange, Selection, merge_ranges
from roost.protocol.sessions import ATTACHED_ATTRIBUTE

RANGES_AT_ONCE = 500
# A request may be written from the sizes.
_NOT_COPIED = KEPT_BY_POOL - {"diskusage", "imagesize"} | {"servertime"}
_ATTEMPTS = f"""
    SELECT cluster, proc, first_id, owner, status, workflow, checkpoints, params, {STOPPED_ON_PURPOSE},
        description IN (
            SELECT position FROM events WHERE type = 'jobs_described' AND (data ->> 'environment') IS NOT NULL
                AND cluster IN (SELECT cluster FROM attempts)
        ),
        status = 'held' AND (cluster, proc, runs) IN (
            SELECT cluster, proc, run FROM events
            WHERE type = 'outputs_failed' AND (data ->> 'outputs') = 'kept'
        ),
        status = 'held' AND starts_with(hold_reason, 'It was to run after '),
        (
            SELECT any_value(data -> 'after')::BIGINT[][] FROM events
            WHERE type = 'cluster_reserved' AND events.cluster = first_place[1]
        )
    FROM attempts
"""


@dataclass(frozen=True)
class RerunResult:
    """The new jobs are `cluster.0` to `cluster.(count - 1)`, and stand for those in `jobs`, in that order."""

    cluster: int
    count: int
    jobs: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """Those of `jobs` that were held, and have been removed."""


class _Attempt(NamedTuple):
    """The latest at some job."""

    cluster: int
    proc: int
    first_id: str
    owner: str
    status: str
    workflow: int | None
    checkpoints: int
    params: dict[str, str] | None
    stopped_by_user: bool | None
    inherits: bool
    has_outputs_waiting: bool
    is_held_for_others: bool | None
    awaited: list[list[int]] | None
    """The ranges of jobs that the first attempt was to run after."""

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"


async def rerun(
    connection: Connection,
    remove: Callable[..., Awaitable[object]],
    selection: Selection,
    failed: bool,
    changes: Mapping[str, Stored],
    environ: Mapping[str, str] | None,
) -> RerunResult:
    attempts, warnings = await _choose(connection, selection, failed)
    if not failed:
        warnings += withheld.warnings(await AsyncViews(connection).sql(withheld.query(selection.ranges)))
    ads = await _ads(connection, attempts)
    _check_kinds(attempts, ads)
    for attempt, ad in zip(attempts, ads, strict=True):
        _renew(ad, attempt, changes)
    plain = _groups(attempts, ads, os.environ if environ is None else environ)
    groups = [each for group in plain for each in urls.concealed(group)]
    if any(attempt.inherits for attempt in attempts):
        warnings.append("the jobs use getenv, so they get your variables as they are now")
    most, most_idle = (ads[0].get(name) for name in ("JobMaterializeLimit", "JobMaterializeMaxIdle"))
    submission = Submission(0, groups, [], most if most and most > 0 else None, most_idle)

    cluster = await submitting.reserve(connection)
    async with submitting.abandoning(connection, cluster):
        warnings += await submitting.send(connection, cluster, submission)
    # Only now, so that a refusal leaves them as they were.
    held = [attempt for attempt in attempts if attempt.status == "held"]
    for ranges in _ranges(held):
        await remove(ranges, reason=f"rerun in cluster {cluster}")
    jobs, removed = tuple(attempt.id for attempt in attempts), tuple(attempt.id for attempt in held)
    return RerunResult(cluster, len(attempts), jobs, tuple(warnings), removed)


async def _choose(
    connection: Connection, selection: Selection, failed: bool
) -> tuple[list[_Attempt], list[str]]:
    """With warnings about the jobs that `failed` leaves out."""
    wanted = "outcome IN ('failed', 'held', 'removed')" if failed else "true"
    request = queries.QueryResults(
        f"{_ATTEMPTS} WHERE {wanted} ORDER BY first_place", None, selection=selection
    )
    _, *rows = await answers.all_lines(connection, request)
    attempts = [_Attempt(*row) for row in rows]
    held = [attempt for attempt in attempts if attempt.status == "held"]
    stopping = {
        (run.cluster, run.proc)
        for ranges in _ranges(held)
        for run in await AsyncViews(connection).runs(ranges, live=True)
    }
    chosen, left_out, examples = [], Counter[str](), dict[str, str]()
    followers = _followers(attempts)
    for attempt in attempts:
        if attempt.owner != connection.user:
            raise RefusedError(f"job {attempt.id} belongs to {attempt.owner}, who alone can rerun it")
        if attempt.workflow is not None:
            raise RefusedError(f"job {attempt.id} is a node's. Use `roost dag rerun {attempt.workflow}`")
        if not (obstacle := _obstacle(attempt, failed, attempt[:2] in stopping, attempt.id in followers)):
            chosen.append(attempt)
        elif failed:
            left_out[obstacle] += 1
            examples.setdefault(obstacle, attempt.id)
        else:
            raise RefusedError(f"job {attempt.id} {obstacle}")
    warnings = [f"{count} job(s) left out. Job {examples[why]} {why}" for why, count in left_out.items()]
    if not chosen:
        none = "none of these jobs has failed" if failed and not warnings else "there is no job to rerun"
        raise NothingToSubmitError(": ".join([none, *warnings[:1]]))
    return chosen, warnings


def _followers(attempts: list[_Attempt]) -> set[str]:
    """Those that were to run after others of them. In one cluster they would run side by side."""
    waiting = defaultdict(list)
    for attempt in attempts:
        for awaited in attempt.awaited or ():
            waiting[JobRange(*awaited)].append(attempt.id)
    if not waiting:
        return set()
    jobs = [JobRange.parse(name) for attempt in attempts for name in {attempt.id, attempt.first_id}]
    return {
        name
        for awaited, names in waiting.items()
        if any(
            awaited.first_cluster <= job.first_cluster <= awaited.last_cluster
            and awaited.first_proc <= job.first_proc <= awaited.last_proc
            for job in jobs
        )
        for name in names
    }


def _obstacle(attempt: _Attempt, failed: bool, is_stopping: bool, is_follower: bool) -> str | None:
    if attempt.status not in ("completed", "removed", "held") or is_stopping:
        return "has not ended, and two jobs would write its outputs. Wait for it, or remove it"
    if attempt.status == "held" and attempt.checkpoints:
        return (
            "is held with a checkpoint, which a rerun would lose. `roost release` lets it go on; "
            "to start it afresh, remove it and then name it"
        )
    if attempt.has_outputs_waiting:
        return "is done, but its outputs could not land. Mend that, and `roost release` delivers them"
    if attempt.is_held_for_others:
        return "was to run after a job that failed. Once that is made good, `roost release` starts it"
    if is_follower:
        return "was to run after another of these jobs. Rerun that one first, and this one when it has ended"
    if failed and attempt.stopped_by_user:
        return "did not fail, but was held or removed by a user. To rerun it, name it without --failed"
    return None


async def _ads(connection: Connection, attempts: list[_Attempt]) -> list[dict[str, Any]]:
    """As they were submitted and edited."""
    found, shared = {}, {}
    for ranges in _ranges(attempts):
        for record in await answers.all_lines(
            connection, queries.ListAds(Selection(ranges), "all", "id", None, None)
        ):
            if "shared" in record:
                shared = {name: value for name, value in record["shared"].items() if _is_copied(name)}
            else:
                own = {name: value for name, value in record["job"].items() if _is_copied(name)}
                found[record["job"]["ClusterId"], record["job"]["ProcId"]] = shared | own
    return [found[attempt[:2]] for attempt in attempts]


def _is_copied(name: str) -> bool:
    return name.lower() not in _NOT_COPIED and not name.lower().startswith(FROM_MATCHES)


def _check_kinds(attempts: list[_Attempt], ads: list[dict[str, Any]]) -> None:
    is_one_cluster = all(job[:2] == (attempts[0].cluster, proc) for proc, job in enumerate(attempts))
    for attempt, ad in zip(attempts, ads, strict=True):
        if "RoostApp" in ad:
            raise RefusedError(f"job {attempt.id} is an app's. Use `roost app restart {ad['RoostApp']}`")
        if "RoostExecutor" in ad:
            raise RefusedError(
                f"job {attempt.id} is a worker of an executor, which starts its own. Run its program again"
            )
        if ad.get(SECRETS_ATTRIBUTE):
            raise RefusedError(f"the pool has not kept the credentials of job {attempt.id}. Submit it again")
        if ATTACHED_ATTRIBUTE in ad:
            raise RefusedError(f"job {attempt.id} was attached to a terminal or pipe. Run its command again")
        if ad.get("JobUniverse") == PARALLEL and not (is_one_cluster and len(attempts) == ad.get("MaxHosts")):
            raise RefusedError(
                f"job {attempt.id} is a rank of a parallel job. Use `roost rerun {attempt.cluster}` alone"
            )


def _renew(ad: dict[str, Any], attempt: _Attempt, changes: Mapping[str, Stored]) -> None:
    if isinstance(start := ad.get("DeferralTime"), int | float) and start < time.time():
        del ad["DeferralTime"]
    spellings = {name.lower(): name for name in ad}
    changed = {spellings.get(name.lower()) or canonical_name(name): value for name, value in changes.items()}
    # Only a request that a job states is also its limit.
    if unstated := [
        name for name in ad.pop("DefaultRequests", "").split(",") if name and name not in changed
    ]:
        ad["DefaultRequests"] = ",".join(unstated)
    ad |= changed | {RERUN_OF_ATTRIBUTE: attempt.first_id}
    if attempt.inherits:
        # The first release did not record which variables.
        ad.setdefault(GETENV_ATTRIBUTE, "true")


def _groups(
    attempts: list[_Attempt], ads: list[dict[str, Any]], environ: Mapping[str, str]
) -> Iterator[JobGroup]:
    first = 0
    for getenv, alike in groupby(ads, lambda ad: str(ad.get(GETENV_ATTRIBUTE, ""))):
        own = list(alike)
        params = _columns([attempt.params or {} for attempt in attempts[first : first + len(own)]])
        yield make_group(first, len(own), {**_columns(own)}, False, inherited(getenv, environ), params)
        first += len(own)


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {
        name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)
    }


def _ranges(attempts: list[_Attempt]) -> Iterator[tuple[JobRange, ...]]:
    procs = defaultdict(list)
    for attempt in attempts:
        procs[attempt.cluster].append((attempt.proc, attempt.proc))
    ranges = [JobRange(each, each, *span) for each in procs for span in merge_ranges(procs[each])]
    return (tuple(ranges[start : start + RANGES_AT_ONCE]) for start in range(0, len(ranges), RANGES_AT_ONCE))
