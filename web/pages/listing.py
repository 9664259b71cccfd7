"""The queue and the history. The pool filters, counts and sorts, and sends one page of rows."""

import contextlib
from typing import Any

from roost.events.errors import RoostError
from roost.protocol.selection import JobRange
from roost.web.look import Look, Row, quoted

# A job's status or, once it has completed, how that went.
STATE = "CASE WHEN status <> 'completed' THEN status WHEN succeeded THEN 'succeeded' ELSE 'failed' END"
STATES = ("idle", "running", "suspended", "held", "succeeded", "failed", "removed")
REASON = "CASE status WHEN 'held' THEN hold_reason WHEN 'removed' THEN remove_reason END"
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
_SEARCHED = ("command", "arguments", "batch_name", "node", REASON)


async def queue(look: Look) -> dict[str, Any]:
    found = await _listing(look, "in_queue", "job")
    await _add_waiting_reasons(look, found["jobs"])
    return found


async def history(look: Look) -> dict[str, Any]:
    return await _listing(look, "NOT in_queue", "-ended")


def shown_columns(look: Look) -> str:
    """A job's `state`, the `reason` for it, and `ran_s`: the time of its runs, the live one included."""
    live_s = f"greatest(0, {look.now.timestamp()} - epoch(matched_at))"
    ran_s = f"run_time_s + if(status IN ('running', 'suspended'), {live_s}, 0)"
    return f"{STATE} AS state, {REASON} AS reason, {ran_s} AS ran_s"


async def _listing(look: Look, scope: str, default_sort: str) -> dict[str, Any]:
    state = look.choice("state", STATES, "")
    sort = look.choice("sort", [sign + name for name in _SORTS for sign in ("", "-")], default_sort)
    direction = "DESC" if sort.startswith("-") else "ASC"
    order = ", ".join(f"{key} {direction}" for key in (_SORTS[sort.lstrip("-")], "cluster", "proc"))
    jobs = f"FROM jobs WHERE {' AND '.join([scope, *_filters(look)])}"
    found = await look.tables(
        counts=f"SELECT {STATE} AS state, count(*) AS jobs {jobs} GROUP BY ALL",
        jobs=f"""
            SELECT cluster, proc, owner, exit_code, exit_signal, command, arguments, batch_name,
                workflow, node, machine, runs, submitted_at, left_at, peak_memory_kb, {shown_columns(look)}
            {jobs} {f"AND state = '{state}'" if state else ""}
            ORDER BY {order} {look.one_page()}
        """,
    )
    counts = {row["state"]: row["jobs"] for row in found["counts"]}
    return {"jobs": found["jobs"], "sort": sort} | look.counted(counts, STATES, state)


def _filters(look: Look) -> list[str]:
    conditions = [f"{name} = {quoted(look.get(name))}" for name in ("owner", "machine") if look.get(name)]
    if spans := [JobRange.parse(named) for named in look.get("jobs").replace(",", " ").split()]:
        each = ("cluster BETWEEN {} AND {} AND proc BETWEEN {} AND {}".format(*span) for span in spans)
        conditions.append(f"({' OR '.join(each)})")
    if look.get("workflow"):
        conditions.append(f"workflow = {look.number('workflow', 0)}")
    if text := look.get("text"):
        each = (f"contains(lower({column}), lower({quoted(text)}))" for column in _SEARCHED)
        conditions.append(f"({' OR '.join(each)})")
    return conditions


async def _add_waiting_reasons(look: Look, jobs: list[Row]) -> None:
    idle = {(job["cluster"], job["proc"]): job for job in jobs if job["state"] == "idle"}
    if not (idle and look.live):
        return
    with contextlib.suppress(RoostError):
        ids = [f"{cluster}.{proc}" for cluster, proc in idle]
        for row in await look.live.reasons(ids, timeout_s=REASONS_PATIENCE_S):
            for (cluster, proc), job in idle.items():
                if cluster == row.cluster and row.first_proc <= proc <= row.last_proc:
                    job["reason"] = row.reason
