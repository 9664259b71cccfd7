"""One job: its life, its runs cut into phases, its events, why it waits, and the end of its output."""

import asyncio
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

from roost.events.errors import RoostError
from roost.protocol.diagnosis import Explanation
from roost.protocol.selection import JobRange
from roost.web import output
from roost.web.look import ROWS_A_PAGE, Look, Row
from roost.web.pages.listing import shown_columns
from roost.web.rendering import as_time

MAX_EVENTS = 100
MAX_METRICS = 100
MAX_STATUSES = 1000
WHY_PATIENCE_S = 3
# The time at which each phase begins. A restart begins at F if it follows a checkpoint.
LETTERS = {"dispatch": "A", "transfer_in": "B", "restart": "C", "work": "D", "checkpoint": "E"}
# In per cent of a timeline: the room that a letter needs, and how far it may be pushed from its place.
LETTER_WIDTH = 1.3
MAX_PUSH = 4


class Piece(NamedTuple):
    """A part of a timeline. Its place and width are in per cent."""

    kind: str
    left: float
    width: float
    duration_s: float


async def job(look: Look, job: str) -> dict[str, Any]:
    named = JobRange.parse(job)
    cluster, proc = named.first_cluster, named.first_proc
    chosen = f"cluster = {cluster} AND proc = {proc}"
    runs = f"FROM runs WHERE {chosen} ORDER BY run DESC LIMIT {ROWS_A_PAGE}"
    found = await look.tables(
        job=f"SELECT *, {shown_columns(look)} FROM jobs WHERE {chosen}",
        runs=runs,
        phases=f"FROM phases WHERE {chosen} AND run IN (SELECT run FROM ({runs})) ORDER BY run, number",
        statuses=f"""
            FROM job_events WHERE {chosen} AND status IS NOT NULL ORDER BY position DESC LIMIT {MAX_STATUSES}
        """,
        metrics=f"""
            SELECT name, max(run) AS run, arg_max_null(value, position) AS value FROM metrics WHERE {chosen}
            GROUP BY name ORDER BY name LIMIT {MAX_METRICS}
        """,
        workflow=f"FROM job_events WHERE {chosen} AND type = 'manager_started' LIMIT 1",
        machines="SELECT free_cpus, free_memory_mb, free_gpus FROM machines WHERE present",
    )
    if not found["job"]:
        raise look.missing(f"job {cluster}.{proc}")
    [row], name = found["job"], f"{cluster}.{proc}"
    phases = defaultdict(list)
    for phase in found["phases"]:
        phases[phase["run"]].append(phase)
    until = min(look.event.position if look.event else 0, look.number("until", 2**62))
    events = [event async for event in look.views.events(name, until=until, last=MAX_EVENTS + 1)]
    return {
        "job": row,
        "is_workflow": bool(found["workflow"]),
        "metrics": found["metrics"],
        "statuses": found["statuses"][::-1],
        "life": _life(found["statuses"][::-1], look),
        "runs": [run | _timeline(phases[run["run"]]) for run in reversed(found["runs"])],
        "events": events[-MAX_EVENTS:],
        "earlier": events[0].position if len(events) > MAX_EVENTS else None,
        "why": await _why(look, name) if row["status"] == "idle" else None,
        "present": len(found["machines"]),
        "with_room": sum(_has_room(machine, row) for machine in found["machines"]),
        "outputs": await output.ends(look, row),
    }


async def _why(look: Look, job: str) -> Explanation | None:
    if not look.live:
        return None
    try:
        async with asyncio.timeout(WHY_PATIENCE_S):
            return await look.live.why(job)
    except (RoostError, TimeoutError) as error:
        return Explanation(job, "idle", f"The scheduler cannot say: {str(error) or 'it does not answer'}.")


def _has_room(machine: Row, job: Row) -> bool:
    return all(
        (machine[f"free_{name}"] or 0) >= (job[f"request_{name}"] or 0)
        for name in ("cpus", "memory_mb", "gpus")
    )


def _life(statuses: list[Row], look: Look) -> list[Piece]:
    times = [*(as_time(row["at"]) for row in statuses), look.now]
    return _pieces(
        [
            (row["status"], max(0, (end - begin).total_seconds()))
            for row, (begin, end) in zip(statuses, pairwise(times), strict=True)
            if row["status"] not in ("completed", "removed")
        ]
    )


def _pieces(intervals: list[tuple[str, float]]) -> list[Piece]:
    whole_s, left, pieces = sum(duration_s for _, duration_s in intervals) or 1, 0.0, []
    for kind, duration_s in intervals:
        pieces.append(Piece(kind, round(left, 3), round(100 * duration_s / whole_s, 3), duration_s))
        left += 100 * duration_s / whole_s
    return pieces


def _timeline(phases: list[Row]) -> Row:
    pieces = _pieces([(phase["counts_as"], phase["duration_s"]) for phase in phases])
    letters: list[tuple[str, float]] = []
    free, previous = 0.0, None
    for phase, piece in zip(phases, pieces, strict=True):
        # A run that goes on after a suspension begins nothing anew.
        if phase["phase"] in ("suspended", previous):
            continue
        letter = "F" if previous == "checkpoint" else LETTERS.get(phase["phase"])
        previous, left = phase["phase"], max(free, piece.left)
        if letter and left - piece.left <= MAX_PUSH:
            letters.append((letter, round(left, 3)))
            free = left + LETTER_WIDTH
    return {"pieces": pieces, "letters": letters}
