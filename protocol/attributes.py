"""Checks on attributes from a client. What gets into the log must never stop a later replay."""

import math
import re
from collections.abc import Iterable

from roost.events.details import Details, Hold, RunFacts
from roost.events.errors import RefusedError
from roost.events.facts import COLUMNS, INITIAL_ATTRIBUTES, JobFacts, pool_attributes
from roost.formats.classad import Stored, parse

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,255}")


def _examples() -> list[JobFacts]:
    """Between them, they have every attribute."""
    run = RunFacts(**dict.fromkeys(RunFacts._fields, 1) | {"outcome": "lost"})  # type: ignore[arg-type]
    details = Details().with_hold(1, Hold("", 1, 1)).with_run(run._replace(started_at=None)).with_run(run)
    known = dict.fromkeys(COLUMNS, 1) | {"last_status": "idle", "machine": "any"}
    facts = JobFacts(**known, details=details.with_run(run._replace(outcome=None)))  # type: ignore[arg-type]
    return [facts._replace(status="suspended"), facts._replace(status="held")]


def _names(examples: Iterable[JobFacts]) -> frozenset[str]:
    return frozenset(name.lower() for facts in examples for name in pool_attributes(1, 0, "", "", facts, 1))


# A job has this once it has left the queue.
LEFT_AT_ATTRIBUTE = "JobFinishedHookDone"
KEPT_BY_POOL = _names(_examples()) | set(map(str.lower, (LEFT_AT_ATTRIBUTE, *INITIAL_ATTRIBUTES)))
# Those that no job has without its details.
DETAILED = _names(_examples()) - _names(facts._replace(details=None) for facts in _examples())
IDENTITY = frozenset(["clusterid", "procid", "owner", "user", "jobstatus"])


def check_names(names: Iterable[str], reserved: frozenset[str]) -> None:
    for name in names:
        if not _NAME.fullmatch(name):
            raise RefusedError(f"{name[:80]!r} is not an attribute name: use letters, digits and _")
        if name.lower() in reserved:
            raise RefusedError(f"{name} is kept by the pool and cannot be set")


def check_values(name: str, values: Iterable[Stored | None]) -> None:
    for value in values:
        if isinstance(value, str) or value is None:
            continue
        if isinstance(value, dict):
            if value.keys() != {"expr"}:
                raise RefusedError(f'{name} must be a literal or {{"expr": TEXT}}')
            parse(value["expr"])
        elif not (math.isfinite(value) if isinstance(value, float) else -(2**63) <= value < 2**63):
            raise RefusedError(f"{name} is outside the range of 64-bit numbers")
