"""Checks on attributes from a client. What gets into the log must never stop a later replay."""

import math
import re
from collections.abc import Iterable

from roost.events.errors import RefusedError
from roost.events.facts import JobFacts, pool_attributes
from roost.formats.classad import Stored, parse

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,255}")


def _kept_by_pool() -> frozenset[str]:
    everything = dict.fromkeys(JobFacts._fields, 1) | {"last_status": "idle", "machine": "any"}
    examples = [JobFacts(**everything | {"status": status}) for status in ("running", "held")]  # type: ignore[arg-type]
    return frozenset(name.lower() for facts in examples for name in pool_attributes(1, 0, "", "", facts))


KEPT_BY_POOL = _kept_by_pool()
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
