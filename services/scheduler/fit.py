"""Whether a machine can take a job. The code that says no also says why, and `roost why` prints it."""

import math
from typing import NamedTuple

from roost.formats.classad import ClassAd, Expr, Value, parse, unparse
from roost.services.state.cluster import SCHEDULER_UNIVERSE
from roost.services.state.run import Machine

# The attributes of a job that `judge` reads, besides those that machines refer to.
JUDGED = frozenset(
    (
        "requirements",
        "rank",
        "requestcpus",
        "requestmemory",
        "requestdisk",
        "jobuniverse",
        "filesystemdomain",
        "deferraltime",
        "deferralpreptime",
    )
)
LOCAL_UNIVERSE = 12
MAX_SLOTLESS_RUNS = 200

_TOO_EARLY = parse("time() < DeferralTime - (DeferralPrepTime ?: 300)")
_REQUESTS = (
    ("RequestCpus", "request_cpus", "cpus"),
    ("RequestMemory", "request_memory", "MB of memory"),
    ("RequestDisk", "request_disk", "KB of disk"),
)


class Fit(NamedTuple):
    """What the job would hold of a machine that could run it, were that machine empty."""

    cpus: int
    memory_mb: int
    disk_kb: int
    rank: float


class Obstacle(NamedTuple):
    reason: str
    passing: bool = False
    """Whether the machine is merely full or away now, as against unable to run the job."""


def takes_slot(job: ClassAd) -> bool:
    return job.get("JobUniverse") not in (SCHEDULER_UNIVERSE, LOCAL_UNIVERSE)


def judge(job: ClassAd, machine: Machine, now: float) -> Fit | Obstacle:
    """Two-way matching against the whole machine, whatever runs on it."""
    if "DeferralTime" in job and _TOO_EARLY.holds(job, now=now):
        return Obstacle(
            f"it is deferred until {unparse(job.evaluate('DeferralTime', now=now))}", passing=True
        )
    if not takes_slot(job):
        on_submit_host = job.get("FileSystemDomain") == machine.ad.get("FileSystemDomain")
        return (
            Fit(0, 0, 0, 0.0) if on_submit_host else Obstacle("it is not the host the job was submitted from")
        )
    amounts = []
    totals = machine.offer.cpus, machine.offer.memory_mb, machine.offer.disk_kb
    for (attribute, command, unit), total in zip(_REQUESTS, totals, strict=True):
        value = job.evaluate(attribute, machine.ad, now)
        amount = _number(value)
        if amount is None:
            return Obstacle(f"{command} is {unparse(value)}, not a number")
        amounts.append(max(1, math.ceil(amount)))
        if amounts[-1] > total:
            return Obstacle(f"the job asks for {amounts[-1]:,} {unit} and the machine has {total:,} in all")
    if clause := _failing_clause(job, machine.ad, now):
        return Obstacle(f"the job requires {clause}")
    if clause := _failing_clause(machine.ad, job, now):
        return Obstacle(f"the machine requires {clause}")
    cpus, memory_mb, disk_kb = amounts
    return Fit(cpus, memory_mb, disk_kb, _number(job.evaluate("Rank", machine.ad, now)) or 0.0)


def lack_of_room(fit: Fit, machine: Machine) -> Obstacle | None:
    if machine.absent_reason is not None:
        return Obstacle(f"it is absent: {machine.absent_reason}", passing=True)
    if fit.cpus == 0:
        crowded = sum(run.match.slot == 0 for run in machine.runs.values()) >= MAX_SLOTLESS_RUNS
        return Obstacle(f"it already runs {MAX_SLOTLESS_RUNS} local jobs", passing=True) if crowded else None
    offer = machine.offer
    free = (
        offer.cpus - machine.held_cpus,
        offer.memory_mb - machine.held_memory_mb,
        offer.disk_kb - machine.held_disk_kb,
    )
    for asked, available, (_, _, unit) in zip(fit, free, _REQUESTS, strict=False):
        if asked > available:
            return Obstacle(
                f"the job asks for {asked:,} {unit} and {max(0, available):,} are free", passing=True
            )
    return None


def _failing_clause(ad: ClassAd, other: ClassAd, now: float) -> str | None:
    requirements = ad.get("Requirements", True)
    if not isinstance(requirements, Expr):
        return None if _number(requirements) else unparse(requirements)
    if requirements.holds(ad, other, now):
        return None
    clause = next((each for each in requirements.clauses() if not each.holds(ad, other, now)), requirements)
    return f"{clause}, which is {unparse(clause.evaluate(ad, other, now))}"


def _number(value: Value) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None
