"""The queue and the history. The pool filters, counts and sorts, and sends one page of rows."""

import contextlib
import re
import signal
from collections.abc import Iterable, Sequence
from typing import Any

from roost.client import words
from roost.events.errors import RoostError
from roost.protocol.commands import MANAGER_COMMAND
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange
from roost.protocol.sharing import ShortReason
from roost.web.look import Look, as_job, quoted
from roost.web.shared_reasons import SharedReasons

# A job's status or, once it has completed, how that went.
STATE = "CASE WHEN status <> 'completed' THEN status WHEN succeeded THEN 'succeeded' ELSE 'failed' END"
STATES = ("idle", "running", "suspended", "held", "succeeded", "failed", "removed")
# The listing must not depend on the scheduler.
REASONS_PATIENCE_S = 1

_SORTS = {
    "job": "cluster",
    "owner": "owner",
    "submitted": "submitted_at",
    "ended": "left_at",
    "time": "ran_s",
    "runs": "runs",
    "memory": "peak_memory_kb",
}
_SHOWN = """
    cluster, proc, owner, status, succeeded, exit_code, exit_signal, hold_reason, remove_reason,
    command, arguments, batch_name, workflow, node, machine, pool,
    runs, submitted_at, matched_at, left_at, run_time_s, peak_memory_kb
"""
# The text of a row. A page quotes arguments otherwise than an ad, so quotes are not compared.
_SEARCHED = (
    "cluster || '.' || proc",
    "owner",
    "CASE status WHEN 'held' THEN hold_reason WHEN 'removed' THEN remove_reason END",
    "concat_ws(' ', command, arguments)",
    f"""CASE WHEN ends_with(command, '{MANAGER_COMMAND}') THEN
        'workflow ' || array_to_string(regexp_extract_all(arguments, {quoted(words.DAG_FILE)}, 1), ' ')
    END""",
    "batch_name",
    "node",
    "machine",
    "'in ' || pool",
)
_QUOTES = r"""['"\\]"""


async def queue(look: Look) -> dict[str, Any]:
    text = look.get("text").lower()
    notes = [*await _reasons(look, None), *await _uses(look, None)] if text else []
    found = await _listing(look, "in_queue", "job", [row for row in notes if text in row.reason.lower()])
    idle: list[Job] = [job for job in found["jobs"] if job.status == "idle"]
    rows = await _reasons(look, [job.id for job in idle]) if idle else []
    waits = {
        job.id: row.reason
        for row in rows
        for job in idle
        if job.cluster == row.cluster and row.first_proc <= job.proc <= row.last_proc
    }
    shared = SharedReasons(position=look.last or 0, short=waits).pack() if waits else ""
    running = [job.id for job in found["jobs"] if job.status == "running"]
    used = await _uses(look, running) if running else []
    uses = {f"{row.cluster}.{row.first_proc}": row.reason for row in used}
    return found | {"waits": look.saw.short if look.saw else waits, "uses": uses, "shared": shared}


async def history(look: Look) -> dict[str, Any]:
    return await _listing(look, "NOT in_queue", "-ended", []) | {"waits": {}, "uses": {}}


def in_ranges(ranges: Iterable[JobRange]) -> str:
    each = ("cluster BETWEEN {} AND {} AND proc BETWEEN {} AND {}".format(*span) for span in ranges)
    return f"({' OR '.join(each)})"


async def _listing(look: Look, scope: str, default_sort: str, noted: Sequence[ShortReason]) -> dict[str, Any]:
    state = look.choice("state", STATES, "")
    sort = look.choice("sort", [sign + name for name in _SORTS for sign in ("", "-")], default_sort)
    direction = "DESC" if sort.startswith("-") else "ASC"
    order = ", ".join(f"{key} {direction}" for key in (_SORTS[sort.lstrip("-")], "cluster", "proc"))
    live_s = f"greatest(0, {look.now.timestamp()} - epoch(matched_at))"
    jobs = f"FROM jobs WHERE {' AND '.join([scope, *_filters(look, noted)])}"
    found = await look.tables(
        counts=f"SELECT {STATE} AS state, count(*) AS jobs {jobs} GROUP BY ALL",
        jobs=f"""
            SELECT {_SHOWN}, run_time_s + if(status IN ('running', 'suspended'), {live_s}, 0) AS ran_s
            {jobs} {f"AND ({STATE}) = '{state}'" if state else ""}
            ORDER BY {order} {look.one_page()}
        """,
    )
    counts = {row["state"]: row["jobs"] for row in found["counts"]}
    return {"jobs": list(map(as_job, found["jobs"])), "sort": sort} | look.counted(counts, STATES, state)


def _filters(look: Look, noted: Sequence[ShortReason]) -> list[str]:
    conditions = []
    if owner := look.get("owner"):
        conditions.append(f"owner = {quoted(owner)}")
    if machine := look.get("machine"):
        conditions.append(f"{quoted(machine)} IN (machine, pool)")
    if spans := [JobRange.parse(named) for named in look.get("jobs").replace(",", " ").split()]:
        conditions.append(in_ranges(spans))
    if look.get("workflow"):
        conditions.append(f"workflow = {look.number('workflow', 0)}")
    if exit_status := look.get("exit"):
        conditions.append(_has_exit(exit_status))
    if text := look.get("text"):
        conditions.append(f"({' OR '.join([_has_text(text), *_has_state(text), *_is_among(noted)])})")
    return conditions


def _has_exit(text: str) -> str:
    if code := re.fullmatch("(?:exit *)?(-?[0-9]{1,10})", text):
        return f"exit_code = {code[1]}"
    if number := signal.Signals.__members__.get(f"SIG{text.upper().removeprefix('SIG')}"):
        return f"exit_signal = {number.value}"
    raise RoostError(f"{text!r} is neither an exit code nor a signal: write 3 or SIGKILL")


def _has_text(text: str) -> str:
    def plain(value: str) -> str:
        return f"regexp_replace(lower({value}), {quoted(_QUOTES)}, '', 'g')"

    row = f"concat_ws(chr(10), {', '.join(_SEARCHED)})"
    return f"contains({plain(row)}, {plain(quoted(text))})"


def _has_state(text: str) -> list[str]:
    """The states are few, so each is put into words here and compared."""

    def says(**fields: object) -> bool:
        return text.lower() in words.state(as_job(fields)).lower()

    conditions = [f"({STATE}) = '{state}'" for state in STATES if text.lower() in state]
    for succeeded in (True, False):
        for column, values in (("exit_code", range(256)), ("exit_signal", range(1, 65))):
            if found := [n for n in values if says(status="completed", succeeded=succeeded, **{column: n})]:
                conditions.append(f"succeeded = {succeeded} AND {column} IN {found}")
    return conditions


def _is_among(noted: Sequence[ShortReason]) -> list[str]:
    if not noted:
        return []
    rows = ", ".join(f"({row.cluster}, {row.first_proc}, {row.last_proc})" for row in noted)
    return [
        f"""status IN ('idle', 'running') AND EXISTS (
            FROM (VALUES {rows}) AS noted(number, low, high)
            WHERE number = cluster AND proc BETWEEN low AND high
        )"""
    ]


async def _reasons(look: Look, jobs: list[str] | None) -> Sequence[ShortReason]:
    with contextlib.suppress(RoostError):
        if client := look.live:
            return await client.reasons(jobs, timeout_s=REASONS_PATIENCE_S)
    return []


async def _uses(look: Look, jobs: list[str] | None) -> Sequence[ShortReason]:
    """What running jobs use, or that they have stalled."""
    with contextlib.suppress(RoostError):
        if client := look.live:
            found = await client.current_use(jobs, timeout_s=REASONS_PATIENCE_S)
            return [ShortReason(use.cluster, use.proc, use.proc, words.use(use)) for use in found]
    return []
