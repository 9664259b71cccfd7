"""One job: why it is where it is, what its runs wrote and used, their phases, and its events."""

import asyncio
from collections import defaultdict
from typing import Any

from roost.client import diagnosing, hold_advice, words
from roost.events.errors import RoostError
from roost.formats.classad import ClassAd
from roost.formats.lazy_dataclasses import replace
from roost.protocol.diagnosis import Explanation, why_stopped
from roost.protocol.history import ERASED
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange
from roost.web import output, run_use, timelines
from roost.web.look import ROWS_A_PAGE, Look, Row, as_job
from roost.web.rendering import as_time
from roost.web.shared_reasons import SharedReasons

MAX_EVENTS = 100
MAX_METRICS = 100
MAX_STATUSES = 1000
MAX_MACHINES_SHARED = 200
WHY_PATIENCE_S = 3


async def job(look: Look, job: str) -> dict[str, Any]:
    named = JobRange.parse(job)
    cluster, proc = named.first_cluster, named.first_proc
    found = await _ask(look, cluster, proc)
    if not found["job"]:
        raise look.missing(f"job {cluster}.{proc}")
    row, ad = as_job(found["job"][0]), found["job"][0]["ad"] or {}
    phases = defaultdict(list)
    for phase in found["phases"]:
        phases[phase["run"]].append(phase)
    runs = [
        run | timelines.of_run(phases[run["run"]]) | {"took_s": _took_s(look, run)}
        for run in reversed(found["runs"])
    ]
    shown = _chosen_run(look, runs)
    is_forgotten = row.command == ERASED
    until = min(look.event.position if look.event else 0, look.number("until", 2**62))
    events = [event async for event in look.views.events(row.id, until=until, last=MAX_EVENTS + 1)]
    why = await _why(look, row, ad)
    return {
        "job": row,
        "ad": ad,
        "is_workflow": bool(found["workflow"]),
        "is_forgotten": is_forgotten,
        "reruns": found["reruns"],
        "metrics": found["metrics"],
        "statuses": found["statuses"][::-1],
        "life": timelines.of_job(found["statuses"][::-1], look.now),
        "runs": runs,
        "events": events[-MAX_EVENTS:],
        "earlier": events[0].position if len(events) > MAX_EVENTS else None,
        "why": why,
        "shared": _for_a_link(look, why) if why and look.live and row.status == "idle" else "",
        "has_room": any(_has_room(machine, row) for machine in found["machines"]),
        "shown": shown,
        "outputs": await output.ends(look, ad, shown) if shown and not is_forgotten else [],
        "use": await run_use.charts(look, shown) if shown else [],
    }


async def _ask(look: Look, cluster: int, proc: int) -> dict[str, list[Row]]:
    chosen = f"cluster = {cluster} AND proc = {proc}"
    runs = f"FROM runs WHERE {chosen} ORDER BY run DESC LIMIT {ROWS_A_PAGE}"
    return await look.tables(
        job=f"FROM jobs WHERE {chosen}",
        runs=runs,
        phases=f"FROM phases WHERE {chosen} AND run IN (SELECT run FROM ({runs})) ORDER BY run, number",
        statuses=f"""
            FROM job_events WHERE {chosen} AND status IS NOT NULL ORDER BY position DESC LIMIT {MAX_STATUSES}
        """,
        metrics=f"""
            SELECT name, max(run) AS run, arg_max_null(value, position) AS value FROM metrics WHERE {chosen}
            GROUP BY name ORDER BY name LIMIT {MAX_METRICS}
        """,
        reruns=f"""
            SELECT cluster, proc FROM jobs WHERE cluster > {cluster} AND rerun_of = '{cluster}.{proc}'
            ORDER BY cluster LIMIT {ROWS_A_PAGE}
        """,
        workflow=f"FROM job_events WHERE {chosen} AND type = 'manager_started' LIMIT 1",
        machines="SELECT free_cpus, free_memory_mb, free_gpus, pool FROM machines WHERE present",
    )


def _took_s(look: Look, run: Row) -> float | None:
    """From its match to its close, as in its job's run time. A lost run ends when it was last heard of."""
    if run["outcome"] == "lost" or run["wall_s"] is None:
        wall_s: float | None = run["wall_s"]
        return wall_s
    return max(0, (as_time(run["closed_at"] or look.now) - as_time(run["matched_at"])).total_seconds())


def _chosen_run(look: Look, runs: list[Row]) -> Row | None:
    """The run whose output and use are shown: the one that the address names, or the last that started."""
    started = {run["run"]: run for run in runs if run["started"]}
    return started.get(look.number("run", 0)) or started.get(max(started, default=0))


async def _why(look: Look, job: Job, ad: Row) -> Explanation | None:
    """A page that is rewound to a wait gets the present reason, if the job is idle now too."""
    if job.status == "idle" and look.saw and look.saw.why and look.saw.why.job == job.id:
        return look.saw.why
    if look.client and (look.live or job.status == "idle"):
        try:
            async with asyncio.timeout(WHY_PATIENCE_S):
                why = await look.client.why(job.id)
            if why.status == job.status:
                return why
        except (RoostError, TimeoutError) as error:
            if look.live and job.status == "idle":
                reason = f"The scheduler cannot say: {str(error) or 'it does not answer'}."
                return Explanation(job.id, job.status, reason)
    return _from_the_log(job, ad)


def _from_the_log(job: Job, ad: Row) -> Explanation | None:
    if job.status not in ("held", "removed"):
        return None
    reason = why_stopped(job.status, words.reason(job), job.hold_code)
    if job.status == "removed":
        return Explanation(job.id, job.status, reason)
    # A user log has too little of a job to advise on.
    advice = hold_advice.advice(job, ClassAd.from_stored(ad)) if job.owner else None
    return Explanation(job.id, job.status, "\n".join([reason, *diagnosing.last_exit(job)]), suggestion=advice)


def _for_a_link(look: Look, why: Explanation) -> str:
    """It has none of the job's output."""
    machines = why.machines if len(why.machines) <= MAX_MACHINES_SHARED else {}
    bare = replace(why, machines=machines, stderr=None, stderr_from=None, samples=[], failures=[])
    return SharedReasons(position=look.last or 0, why=bare).pack()


def _has_room(machine: Row, job: Job) -> bool:
    """A link's far end may have any room."""
    return bool(machine["pool"]) or all(
        (machine[f"free_{name}"] or 0) >= (getattr(job, f"request_{name}") or 0)
        for name in ("cpus", "memory_mb", "gpus")
    )
