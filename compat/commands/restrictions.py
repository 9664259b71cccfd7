"""The jobs that a command line names: clusters, jobs and owners, any of which will do, and constraints."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypedDict

from roost.events.errors import RoostError
from roost.protocol.selection import JobRange

# The language is loaded late, since a command that names jobs by their ids needs none of it.
if TYPE_CHECKING:
    from roost.formats.classad import Expr


class Wanted(TypedDict):
    """The client's arguments that choose jobs."""

    jobs: list[JobRange] | None
    owner: str | None
    constraint: str | None


def expression(text: str) -> "Expr":
    from roost.formats.classad import ClassAdError, parse_old

    try:
        return parse_old(text)
    except ClassAdError as error:
        raise RoostError(f"cannot read the expression {text[:200]!r}: {error}") from None


def job_id(word: str) -> JobRange | None:
    """None for a word that does not start as an id does. Ranges are Roost's own, and not read here."""
    if not re.match(r"[-+.0-9]|$", word):
        return None
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", word):
        raise RoostError(f"{word!r} is not a job: write 12 for a cluster or 12.3 for a job")
    return JobRange.parse(word)


def restrict(words: Iterable[str], constraints: Iterable[str] = (), also: Sequence[str] = ()) -> Wanted:
    """A job of which a clause in `also` is true counts as named."""
    named = {word: job_id(word) for word in words}
    ids = [jobs for jobs in named.values() if jobs]
    owners = [word for word, jobs in named.items() if not jobs]
    clauses = [str(expression(text)) for text in constraints]
    if not owners and not also:
        return Wanted(jobs=ids or None, owner=None, constraint=_all_of(clauses))
    either = " || ".join([*map(_about, ids), *map(_owned_by, owners), *also])
    return Wanted(jobs=None, owner=None, constraint=_all_of([*clauses, either]))


def narrowed(wanted: Wanted, clause: str) -> Wanted:
    return {**wanted, "constraint": _all_of([*filter(None, [wanted["constraint"]]), clause])}


def as_constraint(wanted: Wanted) -> str:
    """What `restrict` gave, as one expression."""
    if wanted["jobs"]:
        wanted = narrowed(wanted, " || ".join(map(_about, wanted["jobs"])))
    return wanted["constraint"] or "true"


def _about(jobs: JobRange) -> str:
    cluster = f"ClusterId == {jobs.first_cluster}"
    return cluster if jobs.whole_clusters else f"({cluster} && ProcId == {jobs.first_proc})"


def _owned_by(name: str) -> str:
    from roost.formats.classad import quote

    return f"{'User' if '@' in name else 'Owner'} == {quote(name)}"


def _all_of(clauses: list[str]) -> str | None:
    return clauses[0] if len(clauses) == 1 else " && ".join(f"({clause})" for clause in clauses) or None
