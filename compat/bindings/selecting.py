"""The ways in which callers of the bindings name jobs."""

import re
from collections.abc import Iterable

from roost.compat.bindings.errors import HTCondorValueError
from roost.compat.classad import ExprTree
from roost.formats.classad import ClassAdError, parse_old

Constraint = str | bool | ExprTree | None
JobSpec = str | int | ExprTree | Iterable[str | int]

_JOB_ID = re.compile(r"\s*(\d+)(?:\.(\d+))?\s*", re.ASCII)


def constraint_text(constraint: Constraint) -> str | None:
    """A constraint in the syntax that the client takes, or None if it lets everything through."""
    if isinstance(constraint, ExprTree):
        return str(constraint.unwrap())
    if constraint is None or str(constraint).strip().lower() in ("", "true"):
        return None
    try:
        return str(parse_old(str(constraint)))
    except ClassAdError as error:
        raise HTCondorValueError(f"Invalid constraint: {error}") from None


def chosen(job_spec: JobSpec) -> tuple[list[str] | None, str | None]:
    """Ids or a constraint. A number or an id names jobs, though as a constraint it is true of them all."""
    if isinstance(job_spec, bool | ExprTree):
        return None, constraint_text(job_spec)
    if isinstance(job_spec, str | int):
        if _JOB_ID.fullmatch(str(job_spec)):
            return [str(job_spec).strip()], None
        if not str(job_spec).strip() or isinstance(job_spec, int):
            raise HTCondorValueError(f"{job_spec!r} names no job. For all jobs, write 'true'")
        return None, constraint_text(job_spec)
    if not isinstance(job_spec, Iterable):
        raise TypeError("job_spec must be a list of job ids, a string, an int or an ExprTree")
    ids = [str(job).strip() for job in job_spec]
    for job in ids:
        if not _JOB_ID.fullmatch(job):
            raise HTCondorValueError(f"{job!r} is not a job id of the form cluster or cluster.proc")
    return ids, None


def since_text(since: int | Constraint) -> str | None:
    """The constraint that is true of the job at which a search of the history stops."""
    if job := _JOB_ID.fullmatch(str(since)):
        return f"ClusterId == {int(job[1])}" + (f" && ProcId == {int(job[2])}" if job[2] else "")
    return constraint_text(since if isinstance(since, ExprTree | None) else str(since))
