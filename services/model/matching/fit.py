"""Whether a machine could run a job, were it empty. The code that says no also says why."""

import math
import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from roost.events.models import Link
from roost.formats.amounts import size_text
from roost.formats.classad import ClassAd, Expr, Value, parse, unparse
from roost.services.model import gpu_shares
from roost.services.model.cluster import SCHEDULER_UNIVERSE
from roost.services.model.gpu_shares import MILLIGPUS, WHOLE
from roost.services.model.matching import links
from roost.services.model.run import Amounts, Machine

# The attributes of a job that the matcher reads, besides custom requests and those that machines refer to.
JUDGED = frozenset(
    """
    requirements rank requestcpus requestmemory requestdisk requestgpus requiregpus requestports hostports
    concurrencylimits jobuniverse filesystemdomain deferraltime deferralpreptime jobprio owner acctgroup
    acctgroupuser niceuser urgent allowedjobduration allowedexecuteduration maxwalltime avoidmachines
    checkpointedinplace transfercheckpoint roostapp roostappversion wantprocesscheckpoints
    lastcheckpointplatform gridresource
    """.split()  # noqa: SIM905
)
MAX_CLAUSE_CHARS = 300
MAX_VALUES_SAID = 3
LOCAL_UNIVERSE = 12
# The requirements that a job's image implies.
_RUNTIMES = {
    "TARGET.HasDocker": "Podman or Docker",
    **dict.fromkeys(("TARGET.HasContainer", "TARGET.HasDockerURL"), "a container runtime"),
    **dict.fromkeys(("TARGET.HasSingularity", "TARGET.HasSIF", "TARGET.HasSandboxImage"), "Apptainer"),
}
_IMPLIED_BY_REQUEST = re.compile(r"\(?TARGET\.(\w+) >= Request\1\)?", re.IGNORECASE)


class Resource(NamedTuple):
    attribute: str
    command: str
    unit: str
    least: int = 0

    def as_typed(self, count: int) -> int | float:
        """In the unit of the submit command."""
        return gpu_shares.in_gpus(count) if self.unit == "GPUs" else count

    def lowered_to(self, count: int) -> str:
        unit_kb = {"request_memory": 1024, "request_disk": 1}.get(self.command)
        return f"lower {self.command} to {size_text(count * unit_kb) if unit_kb else self.as_typed(count)}"

    def amount(self, count: int) -> str:
        typed = self.as_typed(count)
        is_one_thing = typed == 1 and self.unit in ("cpus", "GPUs", "ports")
        return f"{typed:,} {self.unit.removesuffix('s') if is_one_thing else self.unit}"


RESOURCES = {
    "cpus": Resource("RequestCpus", "request_cpus", "cpus", least=1),
    "memory_mb": Resource("RequestMemory", "request_memory", "MB of memory", least=1),
    "disk_kb": Resource("RequestDisk", "request_disk", "KB of disk", least=1),
    MILLIGPUS: Resource("RequestGPUs", "request_gpus", "GPUs"),
    "ports": Resource("RequestPorts", "request_ports", "ports"),
}


class Fit(NamedTuple):
    """What the job would hold of the machine."""

    amounts: Amounts
    suitable_gpus: tuple[str, ...] = ()
    fixed_ports: tuple[int, ...] = ()
    rank: float = 0.0
    gpu_part: int = WHOLE
    """How much of its `milligpus` must be on one GPU."""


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
    cause: Hashable = None
    """Jobs with one cause all wait for as long as those with the least of each of the `needs` still do."""
    needs: tuple[float, ...] = (0,)


class Interests:
    """What the machines' own expressions depend on, all taken together."""

    def __init__(self) -> None:
        # The attributes of a job that can change a verdict, and every name that a machine reads.
        self.roots = JUDGED
        self.reads: set[str] = set()
        self.are_volatile = self.rank_jobs = False

    def add(self, machine: Machine) -> None:
        expressions = [value for value in machine.ad.values() if isinstance(value, Expr)]
        references = [each for expression in expressions for each in expression.references()]
        self.roots |= {name for scope, name in references if scope != "my"}
        self.roots |= {f"request{name}" for name in machine.offer.resources}
        self.roots |= links.JUDGED if machine.link else frozenset()
        self.reads.update(name for _, name in references)
        self.are_volatile |= any(expression.volatile for expression in expressions)
        self.rank_jobs |= "Rank" in machine.ad


def resource(name: str) -> Resource:
    return RESOURCES.get(name) or Resource(f"Request{name}", f"request_{name}", name)


def takes_slot(job: ClassAd) -> bool:
    return job.get("JobUniverse") not in (SCHEDULER_UNIVERSE, LOCAL_UNIVERSE)


def judge(job: ClassAd, machine: Machine, now: float) -> Fit | Obstacle:
    return next(verdicts(job, machine, now))


def verdicts(job: ClassAd, machine: Machine, now: float) -> Iterator[Fit | Obstacle]:
    """Every obstacle, in the order of the tests, and last what the job would hold."""
    if machine.link:
        return _verdicts_of_link(job, machine, machine.link, now)
    if links.is_grid(job):
        return iter([Obstacle("universe", "a grid job runs only where its grid_resource says"), Fit({})])
    return _verdicts_of_machine(job, machine, now)


def _verdicts_of_link(job: ClassAd, machine: Machine, link: Link, now: float) -> Iterator[Fit | Obstacle]:
    """Only cpus, memory and disk are counted here. The far end gives out all else."""
    if not takes_slot(job):
        yield Obstacle("the submit host", "it is not the host the job was submitted from")
    for test, reason, fix in links.refusals(job, link, now):
        yield Obstacle(test, reason, fix=fix)
    for scheme in links.schemes_lacking(job, machine.ad):
        yield Obstacle(
            "its URLs", f"the head would make the job's transfers, and has nothing for {scheme}://"
        )
    for clause, value in _failing_clauses(machine.ad, job, now):
        yield Obstacle("the link's start", f"the link requires {_brief(clause)}, which is {value}")
    amounts: Amounts = {}
    if links.is_for_slurm(job):
        yield from (each for each in _amounts(job, machine, amounts, now) if each.lacks in (None, "cpus"))
    elif not machine.far_machines:
        reason = machine.absent_reason or f"pool {link.name} has no machines"
        yield Obstacle("the other pool", reason)
    else:
        judged = ((far.name, list(_verdicts_of_machine(job, far, now))) for far in machine.far_machines)
        name, (*obstacles, share) = min(judged, key=lambda pair: len(pair[1]))
        for obstacle in obstacles:
            assert isinstance(obstacle, Obstacle)
            yield obstacle._replace(reason=f"in pool {link.name}, on {name}: {obstacle.reason}")
        assert isinstance(share, Fit)
        amounts = share.amounts
    yield Fit({name: amounts[name] for name in ("cpus", "memory_mb", "disk_kb") if name in amounts})


def _verdicts_of_machine(job: ClassAd, machine: Machine, now: float) -> Iterator[Fit | Obstacle]:
    if not takes_slot(job):
        if job.get("FileSystemDomain") != machine.ad.get("FileSystemDomain"):
            yield Obstacle("the submit host", "it is not the host the job was submitted from")
        yield Fit({})
        return
    is_pinned = "CheckpointedInPlace" in job and "TransferCheckpoint" not in job
    if is_pinned and job.get("FileSystemDomain") != machine.ad.get("FileSystemDomain"):
        reason = "it does not see the submit folder, in which the job left its checkpoint"
        yield Obstacle("its checkpoint", reason, fix="name the files in transfer_checkpoint_files")
    yield from _process_checkpoints(job, machine.ad)
    amounts: Amounts = {}
    yield from _amounts(job, machine, amounts, now)
    milligpus = amounts.get(MILLIGPUS, 0)
    meeting = _gpus_meeting(job, machine, now) if milligpus else ()
    # CUDA lets a process use one MIG device, and no GPU beside it.
    suitable = tuple(gpu for gpu in meeting if milligpus <= WHOLE or not gpu.startswith("MIG-"))
    if len(meeting) * WHOLE < milligpus <= machine.total[MILLIGPUS]:
        wanted = unparse(job["RequireGPUs"])[:MAX_CLAUSE_CHARS]
        yield Obstacle(
            "require_gpus", f"{len(meeting)} of its GPUs meet {wanted}", fix=f"loosen require_gpus, {wanted}"
        )
    elif len(suitable) * WHOLE < milligpus <= machine.total[MILLIGPUS]:
        reason = (
            f"{len(meeting) - len(suitable)} of its GPUs are MIG devices, of which a job can use only one"
        )
        yield Obstacle("MIG devices", reason, fix=f"lower request_gpus to {max(1, len(suitable))}")
    fixed = tuple(dict.fromkeys(int(port) for port in re.findall(r"\d{1,5}", text(job, "HostPorts"))))
    for clause, value in _failing_clauses(job, machine.ad, now):
        if obstacle := _unmet_requirement(clause, value, job, machine, now):
            yield obstacle
    for clause, value in _failing_clauses(machine.ad, job, now):
        reason = f"the machine requires {_brief(clause)}, which is {value}"
        yield Obstacle("the machine's START", reason, passing=_depends_on_the_moment(machine))
    rank = number(job.evaluate("Rank", machine.ad, now)) or 0.0
    yield Fit(amounts, suitable, fixed, rank, min(milligpus, WHOLE) or WHOLE)


def number(value: Value) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def text(job: ClassAd, name: str) -> str:
    return value if isinstance(value := job.get(name), str) else ""


def _process_checkpoints(job: ClassAd, machine: ClassAd) -> Iterator[Obstacle]:
    saved_on, platform = job.get("LastCheckpointPlatform"), machine.get("CheckpointPlatform")
    if platform is None and (saved_on or job.get("WantProcessCheckpoints") is True):
        reason = "the job has process checkpoints, and the machine has no CRIU that works"
        yield Obstacle("needs CRIU", reason, fix="install CRIU and zstd")
    elif saved_on and saved_on != platform:
        reason = f"it cannot restore the job's processes, which were saved on {saved_on}; it has {platform}"
        yield Obstacle("its checkpoint", reason, fix=f"add a machine that has {saved_on}")


def _amounts(job: ClassAd, machine: Machine, amounts: Amounts, now: float) -> Iterator[Obstacle]:
    for name in (*RESOURCES, *machine.offer.resources):
        attribute, command, _, least = kind = resource(name)
        if not least and attribute not in job:
            continue
        value, total = job.evaluate(attribute, machine.ad, now), machine.total[name]
        if (asked := number(value)) is None:
            yield Obstacle(
                command, f"{command} is {unparse(value)[:80]}, not a number", fix=f"make {command} a number"
            )
        elif amount := max(least, _rounded(name, asked, machine)):
            amounts[name] = amount
            if amount > total:
                has = kind.as_typed(total)
                reason = f"the job asks for {kind.amount(amount)} and the machine has {has:,} in all"
                fix = kind.lowered_to(total) if total else None if least else f"drop {command}"
                yield Obstacle(command, reason, lacks=name, fix=fix, cost=1 - total / amount)


def _rounded(name: str, asked: float, machine: Machine) -> int:
    if name != MILLIGPUS:
        return math.ceil(asked)
    return gpu_shares.asked(asked, not machine.offer.gpus or machine.ad.get("CanShareGPUs") is True)


def _gpus_meeting(job: ClassAd, machine: Machine, now: float) -> tuple[str, ...]:
    wanted = job.get("RequireGPUs", True)
    return tuple(
        str(gpu["Id"])
        for gpu in machine.offer.gpus
        if (wanted.holds(ClassAd.from_stored(gpu), job, now) if isinstance(wanted, Expr) else wanted)
    )


def _failing_clauses(ad: ClassAd, other: ClassAd, now: float) -> Iterator[tuple[Expr, str]]:
    requirements = ad.get("Requirements", True)
    if not isinstance(requirements, Expr):
        if not number(requirements):
            yield parse(unparse(requirements)), "false"
    elif not requirements.holds(ad, other, now):
        failing = [clause for clause in requirements.clauses() if not clause.holds(ad, other, now)]
        for clause in failing or [requirements]:
            yield clause, _brief(clause.evaluate(ad, other, now))


def _brief(value: Value | Expr) -> str:
    return (str(value) if isinstance(value, Expr) else unparse(value))[:MAX_CLAUSE_CHARS]


def _unmet_requirement(
    failing: Expr, value: str, job: ClassAd, machine: Machine, now: float
) -> Obstacle | None:
    """A clause that submit added is told in the words of the command behind it, which a user can change."""
    clause = _brief(failing)
    if runtime := _RUNTIMES.get(clause):
        reason = f"the job needs {runtime}, and the machine has none that works"
        return Obstacle(f"needs {runtime}", reason, fix=f"install {runtime}")
    if (implied := _IMPLIED_BY_REQUEST.fullmatch(clause)) and f"Request{implied[1]}" in job:
        name = implied[1].lower()
        kinds = {resource(each): total for each, total in machine.total.items()}
        offered = {kind.attribute.lower(): kind.as_typed(total) for kind, total in kinds.items()}
        if (total := offered.get(f"request{name}")) is not None:
            asked = number(job.evaluate(f"Request{name}", machine.ad, now))
            if asked is None or asked > total:
                return None  # `_amounts` has named it.
        elif name not in machine.ad:
            command = f"request_{name}"
            return Obstacle(command, f"the machine has no resource called {name}", fix=f"drop {command}")
    reason = f"the job requires {clause}, which is {value}{_machine_values(failing, job, machine, now)}"
    return Obstacle(clause, reason, fix=f"drop the requirement {clause}")


def _machine_values(clause: Expr, job: ClassAd, machine: Machine, now: float) -> str:
    """What the machine has for the attributes in a clause. Not its name, so that alike machines group."""
    said: dict[str, str] = {}
    for scope, key in sorted(clause.references()):
        is_the_machines = scope == "target" or (not scope and key not in job)
        if is_the_machines and key not in ("machine", "name", "currenttime") and len(said) < MAX_VALUES_SAID:
            typed = re.search(rf"\b{re.escape(key)}\b", str(clause), re.IGNORECASE)
            name, value = typed[0] if typed else key, unparse(machine.ad.evaluate(key, job, now))[:80]
            said[key] = f"its {name} is {value}" if key in machine.ad else f"it has no {name}"
    return f": {', '.join(said.values())}" if said else ""


def _depends_on_the_moment(machine: Machine) -> bool:
    start = machine.ad.get("Requirements")
    live = {name.lower() for name in machine.live_attributes}
    return isinstance(start, Expr) and (start.volatile or any(name in live for _, name in start.references()))
