"""What to ask for next time: the requests of jobs that have run, set beside what they used."""

import math
from typing import Any

from roost.client import memory_guess, usage, words
from roost.client.listings import Rows
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.amounts import size_text
from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.connection import Connection
from roost.protocol.rows import Machine
from roost.protocol.selection import JobIds, Selection

HEADROOM = 1.2
# A request is left alone unless this share of it would do, or its use comes nearer to it than this.
WORTH_LOWERING, TOO_CLOSE = 0.8, 0.95
MEMORY_STEP_MB, DISK_STEP_MB = 128, 16
# A run that averages a little over a whole number of cpus does not need another.
CPU_SLACK = 0.15
IDLE_GPU = 0.01
# With fewer jobs, there is no telling the usual from the rare.
ENOUGH_JOBS = 20
MAX_SERIES_READ = 100
MAX_PROGRAMS = 50

_USE = f"""
    WITH chosen AS (
        SELECT cluster, proc, command, succeeded, status NOT IN ('completed', 'removed') AS is_unended,
            json_exists(ad, 'DockerImage') OR (ad ->> 'ContainerImage') LIKE 'docker://%' AS in_engine
        FROM jobs WHERE {{chosen}}
    ), measured AS (
        SELECT *, reason LIKE '%its memory limit of%' AS out_of_memory,
            reason LIKE '%its disk limit of%' AS out_of_disk,
            restart_s + goodput_s + badput_s + at_risk_s + checkpoint_s AS running_s
        FROM runs JOIN chosen USING (cluster, proc) WHERE started AND slot > 0
    ), per_job AS (
        SELECT command, max(peak_memory_kb) / 1024 AS memory, max(peak_disk_kb) / 1024 AS disk,
            max((user_cpu_s + system_cpu_s) / running_s)
                FILTER (outcome IS NOT NULL AND running_s > 0) AS cpus
        FROM measured GROUP BY command, cluster, proc
    ), used AS (
        SELECT command, count(*) AS jobs,
            quantile_disc(COLUMNS('^(memory|disk|cpus)$'), [0.5, 0.95, 1]::DOUBLE[]) AS "\\1_used"
        FROM per_job GROUP BY command
    ), asked AS (
        SELECT command, count(*) AS runs, bool_or(succeeded) AS any_succeeded,
            bool_or(in_engine) AS in_engine, sum(wall_s) / 3600 AS hours,
            max(cpus) AS cpus, max(memory_mb) AS memory, max(disk_kb) / 1024 AS disk, max(held_gpus) AS gpus,
            sum(cpus * wall_s) / 3600 AS cpus_hours, sum(memory_mb * wall_s) / 3600 AS memory_hours,
            sum(disk_kb / 1024 * wall_s) / 3600 AS disk_hours,
            sum(gpu_s) / 3600 AS gpus_hours,
            count(*) FILTER (out_of_memory) AS memory_kills, count(*) FILTER (out_of_disk) AS disk_kills,
            sum(wall_s) FILTER (out_of_memory) AS memory_lost_s,
            sum(wall_s) FILTER (out_of_disk) AS disk_lost_s,
            max(peak_memory_kb / 1024) FILTER (out_of_memory AND succeeded IS NOT true) AS memory_short,
            arg_max([cluster, proc, run], peak_memory_kb)
                FILTER (out_of_memory AND succeeded IS NOT true) AS short_run,
            max(peak_disk_kb / 1024) FILTER (out_of_disk AND succeeded IS NOT true) AS disk_short,
            arg_max([cluster, proc, run], wall_s, {MAX_SERIES_READ}) FILTER (gpus IS NOT NULL) AS gpu_runs
        FROM measured GROUP BY command
    )
    FROM asked JOIN used USING (command)
    JOIN (SELECT command, count(*) FILTER (is_unended) AS unended FROM chosen GROUP BY command)
        USING (command)
    ORDER BY hours DESC, command LIMIT {MAX_PROGRAMS}
"""


@dataclass(frozen=True)
class ResourceAdvice:
    """Memory and disk are in MB. Use is that of each job's hungriest run, and None where it is not known."""

    resource: str
    """cpus, memory, disk or gpus."""
    requested: float
    """The most that a run was given."""
    median: float | None
    most: float | None
    proposed: float
    """The same as `requested` if that should stay."""
    held_hours: float
    """What the runs held, times their hours."""
    saved_hours: float
    """How much less that would have been. It is negative for a higher request."""
    kills: int = 0
    """How many runs were killed at this limit."""
    lost_s: float = 0.0
    """The time of those runs."""


@dataclass(frozen=True)
class Advice:
    """For the jobs of one executable."""

    command: str
    jobs: int
    runs: int
    resources: list[ResourceAdvice]
    lines: list[str]
    """For the submit file. There are none if the requests fit."""
    at_once: int
    """How many such jobs the pool's own machines that are present could hold, were they empty."""
    proposed_at_once: int
    notes: list[str]


async def advise(connection: Connection, views: AsyncViews, jobs: JobIds) -> Rows[Advice]:
    spans = [
        f"cluster BETWEEN {each.first_cluster} AND {each.last_cluster}"
        f" AND proc BETWEEN {each.first_proc} AND {each.last_proc}"
        + (f" OR workflow BETWEEN {each.first_cluster} AND {each.last_cluster}" * (each.first_proc == 0))
        for each in Selection.of(jobs).ranges
    ]
    result = await views.sql(_USE.replace("{chosen}", " OR ".join(spans)))
    if not result.rows:
        is_known = await views.jobs(jobs, limit=1)
        raise RefusedError(
            "none of these jobs has run on a machine yet" if is_known else "there is no such job"
        )
    names, machines = [each.name for each in result.columns], await views.machines()
    found = Rows([], Advice)
    for row in result.rows:
        facts = dict(zip(names, row, strict=True))
        series = await usage.stored_samples(connection, facts["gpu_runs"]) if facts["gpu_runs"] else []
        timed = [[(each.gpus, each.length_s) for each in some if each.gpus is not None] for some in series]
        busy = sorted(sum(g * s for g, s in some) / sum(s for _, s in some) for some in timed if some)
        was_busy = any(gpus >= IDLE_GPU for some in timed for gpus, _ in some)
        facts["gpus_used"] = [busy[(len(busy) - 1) // 2], busy[-1], busy[-1]] if busy else None
        if facts["memory_short"]:
            [facts["short_samples"]] = await usage.stored_samples(connection, [facts["short_run"]])
        found.append(advice_from(facts, was_busy, [each for each in machines if each.present]))
    return found


def advice_from(facts: dict[str, Any], gpus_were_busy: bool, machines: list[Machine]) -> Advice:
    """`facts` is a row of the query above."""
    notes, retry_mb = [], None
    if facts["in_engine"]:
        notes.append("Cpus and memory are left alone, since under Docker or Podman they are only sampled.")
        facts = facts | {"cpus_used": None, "memory_used": None}
    wanted = {
        "cpus": _cpus(facts),
        "memory": _size(facts, "memory", MEMORY_STEP_MB),
        "disk": _size(facts, "disk", DISK_STEP_MB),
        **(
            {"gpus": facts["gpus"] if gpus_were_busy or not facts["gpus_used"] else 0}
            if facts["gpus"]
            else {}
        ),
    }
    if facts["memory_short"] and facts["memory_used"]:
        guess_mb = memory_guess.after_kill(facts["memory_short"], facts.get("short_samples", []), machines)
        wanted["memory"] = max(wanted["memory"], guess_mb)
    if facts["disk_short"]:
        wanted["disk"] = _rounded_up(max(wanted["disk"], 2 * facts["disk_short"]), DISK_STEP_MB)
    if facts["jobs"] >= ENOUGH_JOBS and facts["memory_used"] and facts["any_succeeded"]:
        usual_mb = _rounded_up(facts["memory_used"][1] * HEADROOM, MEMORY_STEP_MB)
        if usual_mb <= wanted["memory"] / 2 and facts["memory_used"][2] > usual_mb:
            wanted["memory"], retry_mb = usual_mb, wanted["memory"]
            notes.append(
                "Few jobs need much memory. Those are killed, and run again with the second request."
            )
    if not facts["any_succeeded"]:
        notes.append("No request is lowered, since no job has succeeded and shown all that it needs.")
        wanted = {name: max(amount, facts[name]) for name, amount in wanted.items()}
    elif facts["unended"]:
        notes.append(f"{facts['unended']:,} job(s) have not ended, and may need more.")
    if facts["memory_short"] or facts["disk_short"]:
        notes.append("A run that was killed does not show what it needs, so the proposal is a guess.")
    lines = [
        f"request_{name} = {_written(name, amount)}"
        for name, amount in wanted.items()
        if amount != facts[name]
    ]
    lines += [f"retry_request_memory = {_written('memory', retry_mb)}"] if retry_mb else []
    return Advice(
        facts["command"] or words.UNKNOWN,
        facts["jobs"],
        facts["runs"],
        [_resource(facts, name, amount) for name, amount in wanted.items()],
        lines,
        _at_once({name: facts[name] for name in wanted}, machines),
        _at_once(wanted, machines),
        notes,
    )


def _cpus(facts: dict[str, Any]) -> float:
    """A job that uses more than it was given takes them from its neighbours."""
    used = facts["cpus_used"]
    return max(1, math.ceil(used[1] - CPU_SLACK)) if used else int(facts["cpus"])


def _size(facts: dict[str, Any], name: str, step_mb: int) -> float:
    requested_mb: float = facts[name]
    if not (used := facts[f"{name}_used"]):
        return requested_mb
    needed_mb = _rounded_up(used[2] * HEADROOM, step_mb)
    is_short = facts[f"{name}_short"] or used[2] > requested_mb * TOO_CLOSE
    return needed_mb if is_short or needed_mb <= requested_mb * WORTH_LOWERING else requested_mb


def _rounded_up(size_mb: float, step_mb: int) -> int:
    return max(1, math.ceil(size_mb / step_mb)) * step_mb


def _written(name: str, amount: float) -> str:
    if name == "gpus":
        return f"{amount:g}"
    if name == "cpus":
        return str(round(amount))
    return size_text(math.ceil(amount) * 1024)


def _resource(facts: dict[str, Any], name: str, proposed: float) -> ResourceAdvice:
    median, _, most = facts[f"{name}_used"] or (None, None, None)
    held = facts[f"{name}_hours"]
    saved = 0.0 if proposed == facts[name] else held - proposed * facts["hours"]
    kills, lost_s = facts.get(f"{name}_kills", 0), facts.get(f"{name}_lost_s") or 0.0
    return ResourceAdvice(name, facts[name], median, most, proposed, held, saved, kills, lost_s)


def _at_once(request: dict[str, float], machines: list[Machine]) -> int:
    def copies(machine: Machine) -> int:
        has = {"cpus": machine.cpus, "memory": machine.memory_mb, "disk": machine.disk_kb / 1024}
        has["gpus"] = machine.gpus
        counts = {name: int(has[name] // amount) for name, amount in request.items() if amount}
        if 0 < request.get("gpus", 0) < 1:
            counts["gpus"] = machine.gpus * int(1 / request["gpus"])
        return min(counts.values(), default=0)

    return sum(copies(machine) for machine in machines if not machine.pool)
