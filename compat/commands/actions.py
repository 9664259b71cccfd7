"""`condor_rm`, `_hold`, `_release`, `_vacate_job`, `_suspend` and `_continue`.

As in HTCondor, each exits 0 if it changed any job at all, and names on standard error those it could not.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from roost.client.pool import Client
from roost.compat.commands.options import ANY_POOL, REFUSED, Options, Table, command
from roost.compat.commands.restrictions import Wanted, as_constraint, job_id, narrowed, restrict
from roost.compat.commands.terminal import complain, confirm
from roost.events.errors import RoostError
from roost.protocol.commands import ActionResult
from roost.protocol.selection import JobIds

_REASON: Table = {"r|eason TEXT": "the reason to record"}
_OPTIONS: Table = {
    "c|onstraint EXPR": "the jobs for which this is true",
    "a|ll": "every job",
    "t|otals": "count the jobs by outcome",
    **ANY_POOL,
    **dict.fromkeys(["l|ong", "ad|dr"], REFUSED),
}


class _Act(Protocol):
    def __call__(self, jobs: JobIds | None, *, owner: str | None, constraint: str | None) -> ActionResult: ...


class _Words(NamedTuple):
    verb: str
    done: str
    unfit: str
    """Said of a job whose status rules the action out."""


def _action(name: str, table: Table) -> Callable[[Callable[[Options], int]], Callable[[list[str]], int]]:
    return command(
        f"{name} [CLUSTER | CLUSTER.PROC | OWNER]... [options]", {**table, **_OPTIONS}, changes_jobs=True
    )


@_action(
    "condor_rm",
    {
        **_REASON,
        "f|orcex": "drop jobs that are already marked for removal from the queue",
        "held": "only those of the jobs that are held",
        "tr|ansfer": REFUSED,
    },
)
def condor_rm(options: Options) -> int:
    with Client() as client:
        remove = partial(client.remove, reason=options.last("reason") or "via condor_rm")
        if options.has("forcex"):
            words = _Words(
                "remove", "removed locally (remote state unknown)", "not in `X' state to be forcibly removed"
            )
            return _apply(options, partial(remove, force=True), words, only="JobStatus == 3")
        if options.has("held"):
            words = _Words("remove", "marked for removal", "not held to be removed")
            return _apply(options, remove, words, only="JobStatus == 5")
        return _apply(options, remove, _Words("remove", "marked for removal", "already marked for removal"))


@_action("condor_hold", {**_REASON, "s|ubcode NUMBER": "the HoldReasonSubCode to record"})
def condor_hold(options: Options) -> int:
    reason, subcode = options.last("reason") or "via condor_hold", options.number("subcode") or 0
    with Client() as client:
        hold = partial(client.hold, reason=reason, subcode=subcode)
        return _apply(options, hold, _Words("hold", "held", "not idle or running to be held"))


@_action("condor_release", _REASON)
def condor_release(options: Options) -> int:
    with Client() as client:
        release = partial(client.release, reason=options.last("reason") or "via condor_release")
        return _apply(options, release, _Words("release", "released", "not held to be released"))


@_action("condor_vacate_job", {"f|ast": "kill at once, with no soft signal"})
def condor_vacate_job(options: Options) -> int:
    verb = "fast-vacate" if options.has("fast") else "vacate"
    with Client() as client:
        vacate = partial(client.vacate, reason="via condor_vacate_job", fast=options.has("fast"))
        return _apply(options, vacate, _Words(verb, f"{verb}d", f"not running to be {verb}d"))


@_action("condor_suspend", {})
def condor_suspend(options: Options) -> int:
    with Client() as client:
        return _apply(options, client.suspend, _Words("suspend", "suspended", "not running to be suspended"))


@_action("condor_continue", {})
def condor_continue(options: Options) -> int:
    with Client() as client:
        return _apply(options, client.resume, _Words("continue", "continued", "not running to be continued"))


def _apply(options: Options, act: _Act, words: _Words, only: str | None = None) -> int:
    constraints = options.all("constraint")
    if options.has("all") == bool(options.words or constraints):
        raise RoostError("name the jobs by id, owner or -constraint, or else give -all")
    singles = [word for word in options.words if (jobs := job_id(word)) and not jobs.whole_clusters]
    others = [word for word in options.words if word not in singles]
    # Read before anything is done, so that a mistake in it changes nothing.
    group = restrict(others, constraints)
    if singles and constraints:
        complain("Warning, -constraint is ignored for fully qualified job ids")

    def change(wanted: Wanted) -> ActionResult:
        return act(**(narrowed(wanted, only) if only else wanted))

    results = []
    for job in dict.fromkeys(singles):
        results.append(result := change(restrict([job])))
        if result.changed:
            confirm(f"Job {job} {words.done}")
        else:
            complain(("\n" if len(results) == 1 else "") + _refusal(job, result, words))
    if others or constraints or options.has("all"):
        results.append(result := change(group))
        which = _describe(others, constraints, group)
        if result.changed:
            confirm(f"All jobs{which} have been {words.done}")
        else:
            complain(f"\nCouldn't find/{words.verb} all jobs{which}")
    if options.has("totals"):
        confirm(_totals(results, words))
    return 0 if any(result.changed for result in results) else 1


def _refusal(job: str, result: ActionResult, words: _Words) -> str:
    if result.missing:
        return f"Job {job} not found"
    if result.denied:
        return f"Permission denied to {words.verb} job {job}"
    if words.verb == "hold" and "held" in result.skipped:
        return f"Job {job} already held"
    return f"Job {job} {words.unfit}"


def _describe(names: list[str], constraints: list[str], group: Wanted) -> str:
    if len(names) == 1 and not constraints:
        return f" in cluster {names[0]}" if group["jobs"] else f' of user "{names[0]}"'
    if len(constraints) == 1 and not names:
        return f" matching constraint ({constraints[0]})"
    return f" matching constraint ({as_constraint(group)})" if names or constraints else ""


def _totals(results: list[ActionResult], words: _Words) -> str:
    skipped = sum(sum(result.skipped.values()) for result in results)
    already = sum(
        result.skipped.get("removed" if words.verb == "remove" else words.done, 0) for result in results
    )
    return (
        f"{sum(result.changed for result in results)} Succeeded, 0 Failed, "
        f"{sum(len(result.missing) for result in results)} Not Found, {skipped - already} Bad Status, "
        f"{already} Already Done, {sum(result.denied for result in results)} Permission Denied"
    )
