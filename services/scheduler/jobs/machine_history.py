"""What a job's ad remembers of its machines: `MachineAttr<Name><N>`, `LastMatchName<N>` and `MATCH_*`.

A machine's attributes change, and some are in no event. So the values are edits of the job, and only a job
that has `job_machine_attrs`, `match_list_length` or a `$$()` costs one.
"""

import contextlib
import re

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.formats.classad import ClassAd, Stored, to_stored
from roost.formats.errors import FormatError
from roost.formats.submit import launch
from roost.services.model.cluster import Cluster
from roost.services.model.pool import Pool
from roost.services.model.slots import slot_attributes
from roost.services.scheduler.jobs import changes

MAX_NAMES, MAX_LENGTH, MAX_VALUE_CHARS = 30, 20, 1000
_UNDEFINED: Stored = {"expr": "undefined"}
_NAMED_MACRO = re.compile(r"\$\$\(([A-Za-z_]\w{0,99})(?::[^$)]*)?\)", re.ASCII)


def note(pool: Pool, match: ev.JobMatched) -> ev.Event | None:
    """The edit that goes with a match."""
    cluster, proc = pool.clusters[match.cluster], match.proc
    may_have_macros = cluster.part(proc).has_match_macros or cluster.queued_record(proc).edits
    if not may_have_macros and not _keeps_histories(cluster, proc):
        return None
    job, slot = cluster.ad(proc), ClassAd(slot_attributes(match), pool.machines[match.machine].ad)
    found = _filled_in(job, slot)
    for prefix, name, length in _histories(job):
        earlier = [_value(job, f"{prefix}{place}") for place in range(length - 1)]
        now = _within_limit(to_stored(slot.evaluate(name, job, match.occurred_at)))
        found |= {f"{prefix}{place}": each for place, each in enumerate([now, *earlier])}
    return _edit(cluster, proc, found, match.occurred_at)


def undo(pool: Pool, declined: ev.RunClosed) -> ev.Event | None:
    """A job that avoids its earlier machines must not avoid one on which it never was."""
    cluster, proc = pool.clusters[declined.cluster], declined.proc
    if not _keeps_histories(cluster, proc):
        return None
    job = cluster.ad(proc)
    found = {
        f"{prefix}{place}": _value(job, f"{prefix}{place + 1}")
        for prefix, _, length in _histories(job)
        for place in range(length)
    }
    return _edit(cluster, proc, found, declined.occurred_at)


def _keeps_histories(cluster: Cluster, proc: int) -> bool:
    return bool(cluster.value(proc, "JobMachineAttrs") or cluster.value(proc, "LastMatchListLength"))


def _histories(job: ClassAd) -> list[tuple[str, str, int]]:
    """The start of the job's names for each, the machine's attribute, and for how many runs it is kept."""
    listed, length = job.evaluate("JobMachineAttrs"), _length(job, "JobMachineAttrsHistoryLength", 1)
    words = re.findall(r"\w{1,100}", listed, re.ASCII)[:MAX_NAMES] if isinstance(listed, str) else []
    # Every job has these two for its last run.
    names = {name.lower(): name for name in (*words, *(("Cpus", "SlotWeight") if length > 1 else ()))}
    found = [(f"MachineAttr{name}", name, length) for name in names.values()]
    found.append(("LastMatchName", "Name", _length(job, "LastMatchListLength", 0)))
    return [each for each in found if each[2] > 0]


def _length(job: ClassAd, name: str, default: int) -> int:
    return min(length, MAX_LENGTH) if isinstance(length := job.evaluate(name), int) else default


def _filled_in(job: ClassAd, slot: ClassAd) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    for attribute, text in job.pairs():
        if not isinstance(text, str) or "$$(" not in text or attribute.lower().endswith("reason"):
            continue
        # Other users may read what is found, and must see no part of an environment.
        is_public = attribute.lower() not in ("env", "environment")
        for macro in _NAMED_MACRO.finditer(text):
            if macro[1] in slot:
                found[f"MATCH_{macro[1]}"] = to_stored(slot.evaluate(macro[1], job))
            elif is_public and ":" in macro[0]:
                found[f"MATCH_{macro[1]}"] = macro[0][:-1].partition(":")[2]
        if is_public:
            # The worker reports a fault, or knows more.
            with contextlib.suppress(FormatError):
                found[f"MATCH_EXP_{attribute}"] = launch.substitute(attribute, text, job, slot)
    kept = [(name, value) for name, value in found.items() if _within_limit(value) == value]
    return dict(kept[:MAX_NAMES])


def _within_limit(value: Stored) -> Stored:
    """The worker would take a `$$(` for a macro to fill in."""
    return _UNDEFINED if len(text := str(value)) > MAX_VALUE_CHARS or "$$(" in text else value


def _value(job: ClassAd, name: str) -> Stored:
    return _within_limit(to_stored(job[name])) if name in job else _UNDEFINED


def _edit(cluster: Cluster, proc: int, found: dict[str, Stored], now: float) -> ev.Event | None:
    changed = {name: value for name, value in found.items() if _differs(cluster.value(proc, name), value)}
    return changes.edit(cluster.number, [(proc, proc)], BY_POOL, changed, now) if changed else None


def _differs(old: Stored | None, new: Stored) -> bool:
    return type(old) is not type(new) or old != new
