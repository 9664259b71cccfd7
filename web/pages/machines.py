"""The machines, and one machine: what each run holds, and what ran there."""

import contextlib
from collections import defaultdict
from typing import Any

from roost.events.errors import RoostError
from roost.protocol.sharing import MachineDetail
from roost.web.look import Look, quoted

STATES = {
    "present": "present",
    "absent": "NOT present",
    "draining": "drain_reason IS NOT NULL AND live_runs > 0",
    "drained": "drain_reason IS NOT NULL AND live_runs = 0",
    "quarantined": "len(quarantines) > 0",
}
MAX_RUNS_DRAWN = 256
DETAIL_PATIENCE_S = 1
# The runs that a machine's own totals count.
_HOLDING = "FROM runs WHERE outcome IS NULL AND holds_room"


async def machines(look: Look) -> dict[str, Any]:
    state = look.choice("state", STATES, "")
    named = f"FROM machines WHERE contains(lower(machine), lower({quoted(look.get('text'))}))"
    shown = f"{named} AND {STATES.get(state, 'true')} ORDER BY machine {look.one_page()}"
    counts = ", ".join(f"count(*) FILTER ({test}) AS {name}" for name, test in STATES.items())
    found = await look.tables(
        counts=f"SELECT count(*) AS machines, {counts} {named}",
        machines=f"SELECT * EXCLUDE (attributes) {shown}",
        runs=f"""
            SELECT machine, cluster, proc, owner, cpus, memory_mb, phase {_HOLDING}
                AND machine IN (SELECT machine {shown})
            QUALIFY row_number() OVER (PARTITION BY machine ORDER BY slot) <= {MAX_RUNS_DRAWN}
            ORDER BY slot
        """,
    )
    [counted] = found["counts"]
    runs = defaultdict(list)
    for run in found["runs"]:
        runs[run["machine"]].append(run)
    return {
        "machines": found["machines"],
        "runs": runs,
        "counts": {name: counted[name] for name in STATES},
        "all": counted["machines"],
        "pages": look.pages(counted[state or "machines"]),
    }


async def machine(look: Look, name: str) -> dict[str, Any]:
    here = f"machine = {quoted(name)}"
    closed = f"FROM runs WHERE {here} AND outcome IS NOT NULL"
    found = await look.tables(
        machine=f"FROM machines WHERE {here}",
        joined=f"SELECT position FROM events WHERE {here} AND type = 'machine_joined' LIMIT 1",
        live=f"{_HOLDING} AND {here} ORDER BY slot, cluster, proc",
        in_line=f"SELECT count(*) AS runs FROM runs WHERE outcome IS NULL AND NOT holds_room AND {here}",
        closed=f"""
            SELECT cluster, proc, run, owner, outcome, reason, exit_code, exit_signal, closed_at, wall_s,
                goodput_s, cpus, memory_mb, peak_memory_kb, failed, far_job, started, resumed
            {closed} ORDER BY closed_at DESC, cluster DESC, proc DESC, run DESC {look.one_page()}
        """,
        total=f"SELECT count(*) AS runs, sum(goodput_s) AS goodput_s, sum(wall_s) AS wall_s {closed}",
    )
    # A machine that has left for good, as a VM does, keeps only its runs.
    if not (found["machine"] or found["joined"]):
        raise look.missing(f"machine {name}")
    detail = await _detail(look, name)
    return {
        "name": name,
        "machine": next(iter(found["machine"]), None),
        "live": found["live"],
        "in_line": found["in_line"][0]["runs"],
        "closed": found["closed"],
        "total": found["total"][0],
        "pages": look.pages(found["total"][0]["runs"]),
        "used": {run.job: run.used for run in detail.runs} if detail else {},
        "notes": detail.notes if detail else None,
    }


async def _detail(look: Look, name: str) -> MachineDetail | None:
    """What only the scheduler knows, and only of the present."""
    with contextlib.suppress(RoostError):
        if client := look.live:
            return next(iter(await client.inspect_machines(name, timeout_s=DETAIL_PATIENCE_S)), None)
    return None
