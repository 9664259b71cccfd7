"""What another pool's row of `jobs` means for the far job."""

from datetime import datetime
from typing import Any

from roost.formats import holds
from roost.protocol import links
from roost.protocol.diagnosis import Explanation
from roost.services.worker.link.far_jobs import State
from roost.services.worker.runs.records import Exceeded

MAX_MACHINES_QUOTED = 3
_EXCEEDED: dict[int, Exceeded] = {holds.OUT_OF_MEMORY: "memory", holds.OUT_OF_DISK: "disk"}

_KEPT = "outputs are kept"
# A release may come late, and must not reach a job that has since been held for good.
MAY_BE_RELEASED = (
    f"HoldReasonCode == {holds.SUBMITTED_ON_HOLD} || "
    f'HoldReasonCode == {holds.TRANSFER_OUTPUT_ERROR} && regexp("{_KEPT}", HoldReason)'
)

Row = dict[str, Any]


def is_spent(row: Row) -> bool:
    """Whether it is in the queue and will not run again, so that it is to be removed."""
    if row["status"] == "held":
        return row["hold_code"] != holds.SUBMITTED_ON_HOLD and not _awaits_delivery(row)
    is_delivering = row["last_status"] == "held" and _awaits_delivery(row)
    return bool(row["status"] == "idle" and row["starts"] and not is_delivering)


def _awaits_delivery(row: Row) -> bool:
    return bool(row["hold_code"] == holds.TRANSFER_OUTPUT_ERROR and _KEPT in row["hold_reason"])


def state(row: Row | None, pool: str, now: float) -> State:
    """`now` is by that pool's clock. A job leaves the queue only when its processes are gone."""
    if row is None:
        return State(kind="lost", reason=f"pool {pool} knows nothing of it")
    ended_at, started_at = _time(row["left_at"]) or now, _time(row["started_at"])
    times = {"ran_s": started_at and max(0.0, ended_at - started_at), "ended_ago_s": max(0.0, now - ended_at)}
    if row["in_queue"]:
        is_held = row["status"] == "held" and not is_spent(row)
        return State.model_validate(
            {"kind": "held" if is_held else "running" if started_at else "waiting"} | times
        )
    usage = {name: row[name] for name in ("user_cpu_s", "system_cpu_s", "peak_memory_kb")}
    return State.model_validate(_end(row, pool) | times | usage)


def _end(row: Row, pool: str) -> Row:
    if row["status"] == "completed":
        return {"kind": "exited", "status": -row["exit_signal"] if row["exit_signal"] else row["exit_code"]}
    was_held = row["last_status"] == "held" and row["hold_code"] != holds.SUBMITTED_ON_HOLD
    if was_held and row["hold_code"] != holds.USER_REQUEST:
        exceeded = (
            _EXCEEDED.get(row["hold_subcode"]) if row["hold_code"] == holds.JOB_OUT_OF_RESOURCES else None
        )
        codes = {"code": row["hold_code"], "subcode": row["hold_subcode"], "exceeded": exceeded}
        return {"kind": "failed", "reason": f"In pool {pool}: {row['hold_reason']}", **codes}
    if "PeriodicRemove" in row["remove_reason"]:
        return {"kind": "lost", "reason": f"its lease ran out in pool {pool}"}
    if row["last_status"] == "idle" and row["starts"]:
        return {"kind": "evicted", "reason": f"pool {pool} evicted it"}
    return {
        "kind": "evicted",
        "reason": f"in pool {pool}: {row['hold_reason'] if was_held else row['remove_reason']}",
    }


def in_words(why: Explanation, pool: str) -> str:
    machines = {reason: name for name, reason in why.machines.items() if not name.startswith(links.PREFIX)}
    quoted = [f"On {name}, {reason}." for reason, name in list(machines.items())[:MAX_MACHINES_QUOTED]]
    return " ".join([f"Pool {pool} says: {why.reason}", *quoted])


def _time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
