"""What the scheduler shows of its machines and accounts."""

from collections import Counter

from roost.protocol import sharing
from roost.services.model.gpu_shares import MILLIGPUS
from roost.services.model.job_spans import spans, split
from roost.services.model.matching import fair_share, fit
from roost.services.model.run import Amounts, Machine
from roost.services.model.world import World
from roost.services.scheduler.commands.administration import find_machine
from roost.services.scheduler.jobs import changes

_ACCOUNT_ATTRIBUTES = frozenset(["owner", "acctgroup", "acctgroupuser", "niceuser"])


def machines(world: World, name: str | None) -> list[sharing.MachineDetail]:
    names = [name] if name else sorted(world.pool.machines)
    return [_machine(world, find_machine(world, each)) for each in names]


def accounts(world: World, now: float) -> list[sharing.Account]:
    idle: Counter[str] = Counter()
    for cluster in world.pool.clusters.values():
        for span in spans(cluster):
            if span.status == "idle":
                for alike, sample in split(world.pool, span, _ACCOUNT_ATTRIBUTES):
                    idle[fair_share.account_of(sample.ad)] += alike.size
    return fair_share.describe(world, idle, now)


def _machine(world: World, machine: Machine) -> sharing.MachineDetail:
    runs = [
        sharing.RunDetail(
            run.id,
            run.match.run,
            run.owner,
            changes.status_of(world.pool, run),
            _as_typed(run.amounts),
            machine.used.get(run.match.run_id, {}),
            run.match.gpus or [],
            run.match.ports or [],
        )
        for run in machine.runs.values()
    ]
    total = {
        name: amount
        for name, amount in machine.total.items()
        if amount or name in ("cpus", "memory_mb", "disk_kb")
    }
    # A port asked for by number may lie outside the range that the machine gives out.
    first, last = machine.offer.ports or (1, 0)
    held = {name: machine.held[name] for name in total}
    if "ports" in total:
        held["ports"] = sum(first <= port <= last for run in runs for port in run.ports)
    used = {name: sum(run.used.get(name, 0) for run in runs) for name in ("cpus", "memory_mb", "disk_kb")}
    free = {name: total[name] - held[name] for name in total}
    return sharing.MachineDetail(
        machine.name,
        _as_typed(total),
        _as_typed(held),
        used,
        _as_typed(free),
        runs,
        _notes(world, machine),
        machine.live_attributes,
    )


def _as_typed(amounts: Amounts) -> dict[str, int | float]:
    return {
        "gpus" if name == MILLIGPUS else name: fit.resource(name).as_typed(amount)
        for name, amount in amounts.items()
    }


def _notes(world: World, machine: Machine) -> list[str]:
    closed = {
        "absent": machine.absent_reason,
        "draining" if machine.runs else "drained": machine.drain_reason,
    }
    notes = [f"{what}: {why}" for what, why in closed.items() if why]
    health = world.healths.of(machine.name)
    notes += ["trusted: never quarantined by the pool"] * health.trusted
    for scope, quarantine in health.quarantines.items():
        whom = f"cluster {scope.cluster}" if scope.cluster else scope.owner or "everyone"
        notes.append(f"quarantined for {whom}: {quarantine.reason}")
    for reserved in world.claims.reservations.values():
        if machine.name in reserved.machines:
            notes.append(f"reservation {reserved.reservation}, for {reserved.holder}")
    for hold in world.claims.holds(world.pool):
        if any(room.machine == machine.name for room in hold.rooms):
            notes.append(f"room held for job {hold.cluster}.{hold.proc}: {hold.reason}")
    return notes
