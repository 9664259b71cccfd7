"""Whether a machine could run a job, were it empty. The code that says no also says why."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from roost.formats.classad import ClassAd, Expr, Value, unparse
from roost.services.state.cluster import SCHEDULER_UNIVERSE
from roost.services.state.run import Amounts, Machine

# The attributes of a job that the matcher reads, besides custom requests and those that machines refer to.
JUDGED = frozenset(
    """
    requirements rank requestcpus requestmemory requestdisk requestgpus requiregpus requestports hostports
    concurrencylimits jobuniverse filesystemdomain deferraltime deferralpreptime jobprio owner acctgroup
    acctgroupuser niceuser urgent allowedjobduration allowedexecuteduration maxwalltime avoidmachines
    """.split()  # noqa: SIM905
)
MAX_CLAUSE_CHARS = 300
LOCAL_UNIVERSE = 12
# A job's image implies these requirements, so its owner cannot drop them.
_RUNTIME_FIXES = {
    "TARGET.HasDocker": "install Podman or Docker",
    **dict.fromkeys(("TARGET.HasContainer", "TARGET.HasDockerURL"), "install a container runtime"),
    **dict.fromkeys(
        ("TARGET.HasSingularity", "TARGET.HasSIF", "TARGET.HasSandboxImage"), "install Apptainer"
    ),
}


class Resource(NamedTuple):
    attribute: str
    command: str
    unit: str
    least: int = 0


RESOURCES = {
    "cpus": Resource("RequestCpus", "request_cpus", "cpus", least=1),
    "memory_mb": Resource("RequestMemory", "request_memory", "MB of memory", least=1),
    "disk_kb": Resource("RequestDisk", "request_disk", "KB of disk", least=1),
    "gpus": Resource("RequestGPUs", "request_gpus", "GPUs"),
    "ports": Resource("RequestPorts", "request_ports", "ports"),
}


class Fit(NamedTuple):
    """What the job would hold of the machine."""

    amounts: Amounts
    suitable_gpus: tuple[str, ...] = ()
    fixed_ports: tuple[int, ...] = ()
    rank: float = 0.0


class Obstacle(NamedTuple):
    test: str
    """What was tested, in a few words. It is the same for every machine."""
    reason: str
    passing: bool = False
    """Whether it is so only now, as against for ever."""
    lacks: str | None = None
    """The resource, if it is one."""
    fix: str | None = None
    cost: float = 1.0
    """How large a change the fix is, from 0 to 1."""


def resource(name: str) -> Resource:
    return RESOURCES.get(name) or Resource(f"Request{name}", f"request_{name}", name)


def takes_slot(job: ClassAd) -> bool:
    return job.get("JobUniverse") not in (SCHEDULER_UNIVERSE, LOCAL_UNIVERSE)


def judge(job: ClassAd, machine: Machine, now: float) -> Fit | Obstacle:
    return next(verdicts(job, machine, now))


def verdicts(job: ClassAd, machine: Machine, now: float) -> Iterator[Fit | Obstacle]:
    """Every obstacle, in the order of the tests, and last what the job would hold."""
    if not takes_slot(job):
        if job.get("FileSystemDomain") != machine.ad.get("FileSystemDomain"):
            yield Obstacle("the submit host", "it is not the host the job was submitted from")
        yield Fit({})
        return
    amounts: Amounts = {}
    yield from _amounts(job, machine, amounts, now)
    suitable = _suitable_gpus(job, machine, now) if "gpus" in amounts else ()
    if len(suitable) < amounts.get("gpus", 0) <= machine.total["gpus"]:
        wanted = unparse(job["RequireGPUs"])[:MAX_CLAUSE_CHARS]
        yield Obstacle(
            "require_gpus", f"{len(suitable)} of its GPUs meet {wanted}", fix=f"loosen require_gpus, {wanted}"
        )
    fixed = tuple(dict.fromkeys(int(port) for port in re.findall(r"\d{1,5}", text(job, "HostPorts"))))
    for clause, value in _failing_clauses(job, machine.ad, now):
        # A request that is too large has been named already, in plainer words.
        if not _is_about_a_large_request(clause, amounts, machine):
            fix = _RUNTIME_FIXES.get(clause) or f"drop the requirement {clause}"
            yield Obstacle(clause, f"the job requires {clause}, which is {value}", fix=fix)
    for clause, value in _failing_clauses(machine.ad, job, now):
        reason = f"the machine requires {clause}, which is {value}"
        yield Obstacle("the machine's START", reason, passing=_depends_on_the_moment(machine))
    yield Fit(amounts, suitable, fixed, number(job.evaluate("Rank", machine.ad, now)) or 0.0)


def number(value: Value) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def text(job: ClassAd, name: str) -> str:
    return value if isinstance(value := job.get(name), str) else ""


def _amounts(job: ClassAd, machine: Machine, amounts: Amounts, now: float) -> Iterator[Obstacle]:
    for name in (*RESOURCES, *machine.offer.resources):
        attribute, command, unit, least = resource(name)
        if not least and attribute not in job:
            continue
        value, total = job.evaluate(attribute, machine.ad, now), machine.total[name]
        if (asked := number(value)) is None:
            yield Obstacle(
                command, f"{command} is {unparse(value)[:80]}, not a number", fix=f"make {command} a number"
            )
        elif amount := max(least, math.ceil(asked)):
            amounts[name] = amount
            if amount > total:
                reason = f"the job asks for {amount:,} {unit} and the machine has {total:,} in all"
                fix = f"lower {command} to {total}" if total >= least else None
                yield Obstacle(command, reason, lacks=name, fix=fix, cost=1 - total / amount)


def _suitable_gpus(job: ClassAd, machine: Machine, now: float) -> tuple[str, ...]:
    wanted = job.get("RequireGPUs", True)
    return tuple(
        str(gpu["Id"])
        for gpu in machine.offer.gpus
        if (wanted.holds(ClassAd.from_stored(gpu), job, now) if isinstance(wanted, Expr) else wanted)
    )


def _failing_clauses(ad: ClassAd, other: ClassAd, now: float) -> Iterator[tuple[str, str]]:
    requirements = ad.get("Requirements", True)
    if not isinstance(requirements, Expr):
        if not number(requirements):
            yield unparse(requirements)[:MAX_CLAUSE_CHARS], "false"
    elif not requirements.holds(ad, other, now):
        failing = [clause for clause in requirements.clauses() if not clause.holds(ad, other, now)]
        for clause in failing or [requirements]:
            yield str(clause)[:MAX_CLAUSE_CHARS], unparse(clause.evaluate(ad, other, now))[:MAX_CLAUSE_CHARS]


def _is_about_a_large_request(clause: str, amounts: Amounts, machine: Machine) -> bool:
    too_large = (resource(name).attribute.lower() for name in amounts if amounts[name] > machine.total[name])
    return any(clause.lower().strip("()").endswith(f">= {attribute}") for attribute in too_large)


def _depends_on_the_moment(machine: Machine) -> bool:
    start = machine.ad.get("Requirements")
    live = {name.lower() for name in machine.live_attributes}
    return isinstance(start, Expr) and (start.volatile or any(name in live for _, name in start.references()))
