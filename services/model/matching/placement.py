"""Choosing where a job starts, and what it gets there."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from roost.events import models as ev
from roost.services.model import gpu_shares
from roost.services.model.cluster import Cluster
from roost.services.model.fleet import IDENTITY
from roost.services.model.gpu_shares import MILLIGPUS, WHOLE
from roost.services.model.matching import admission, fit, links, spreading, unlike_ranks
from roost.services.model.matching.admission import Applicant
from roost.services.model.matching.candidates import Place
from roost.services.model.matching.fit import Fit
from roost.services.model.run import Amounts, Machine, Run
from roost.services.model.world import World


def ranks(cluster: Cluster, proc: int) -> list[int]:
    """The jobs that start together with this one, itself included."""
    if not cluster.is_parallel:
        return [proc]
    return [each for first, last in cluster.queued_ranges() for each in range(first, last + 1)]


def is_whole(world: World, cluster: Cluster) -> bool:
    """A parallel job can start only when every rank is idle and none is still stopping."""
    if not cluster.is_parallel:
        return True
    return cluster.count("idle") == cluster.queued and all(
        world.pool.may_run(cluster.number, proc) for proc in range(len(cluster.records))
    )


def choose(
    world: World, applicant: Applicant, places: Iterable[Place], now: float, if_empty: bool = False
) -> list[Place] | None:
    """A place for each rank, or None if any rank has none. `if_empty` ignores what machines run."""
    number, proc = applicant.job
    cluster = world.pool.clusters[number]
    wanted, facts = len(ranks(cluster, proc)), cluster.facts(proc)
    if is_barred(world, applicant, now):
        return None
    if wanted > 1 and unlike_ranks.differ(world.pool, cluster):
        return unlike_ranks.choose(world, applicant, now, if_empty)
    if facts.exits:
        # A retry goes elsewhere if it can.
        places = _with_last(places, facts.machine)
    if cluster.instance:
        places = spreading.emptiest_first(world.pool, cluster.instance, places)
    chosen: list[Place] = []
    for machine, share in places:
        cpus = share.amounts.get("cpus", 0)
        if admission.policy_obstacle(world, applicant, machine, now) or admission.pool_obstacle(
            world, applicant.demand, cpus, now, wanted
        ):
            continue
        without = list(machine.runs.values()) if if_empty else []
        for copies in range(1, wanted - len(chosen) + 1):
            if admission.room_obstacle(world, applicant, share, machine, now, without, copies):
                break
            chosen.append((machine, share))
        if len(chosen) == wanted:
            return chosen
    return None


def is_barred(world: World, applicant: Applicant, now: float) -> bool:
    """Whether a deferral, a licence or a quota keeps it off every machine, so that none need be tried."""
    least_cpus = int(fit.takes_slot(applicant.demand.ad))
    return admission.pool_obstacle(world, applicant.demand, least_cpus, now) is not None


def _with_last(places: Iterable[Place], machine: str | None) -> Iterator[Place]:
    last = []
    for place in places:
        if place[0].name == machine:
            last.append(place)
        else:
            yield place
    yield from last


def start(
    world: World, applicant: Applicant, chosen: list[Place], now: float, lenders: Sequence[Run] = ()
) -> Iterator[ev.JobMatched]:
    """Each match must be applied before the next is asked for."""
    cluster, demand = world.pool.clusters[applicant.job[0]], applicant.demand
    hosts = [machine.name for machine, _ in chosen] if cluster.is_parallel else None
    for proc, (machine, share) in zip(ranks(cluster, applicant.job[1]), chosen, strict=True):
        record, amounts = cluster.queued_record(proc), dict(share.amounts)
        taken = {run.match.slot for run in machine.runs.values()}
        cpus, milligpus, ports = (amounts.pop(name, 0) for name in ("cpus", MILLIGPUS, "ports"))
        any_ports = admission.free_ports(world, share, machine, now)[:ports] if ports else []
        yield ev.JobMatched(
            occurred_at=now,
            cluster=cluster.number,
            proc=proc,
            run=record.facts.runs + 1,
            machine=machine.name,
            slot=next(slot for slot in itertools.count(1) if slot not in taken) if cpus else 0,
            cpus=cpus,
            memory_mb=amounts.pop("memory_mb", 0),
            disk_kb=amounts.pop("disk_kb", 0),
            checkpoint=record.checkpoint,
            account=None if demand.account == demand.owner else demand.account,
            gpus=gpu_shares.pick(admission.free_gpus(share, machine), milligpus) if milligpus else None,
            gpu_share=milligpus / WHOLE if 0 < milligpus < WHOLE else None,
            ports=[*share.fixed_ports, *any_ports] or None,
            resources=amounts or None,
            licences=demand.licences or None,
            borrowed_cpus=min(cpus, sum(run.match.cpus for run in lenders)) or None,
            lenders=[run.job for run in lenders] or None,
            hosts=hosts,
            pool=links.pool_name(machine.link, demand.ad) if machine.link else None,
        )


def behind(ahead: Run, job: tuple[int, int], now: float) -> ev.JobMatched:
    """The first match of another job of its family, which is to have the same room next."""
    changed = {
        "occurred_at": now,
        "cluster": job[0],
        "proc": job[1],
        "run": 1,
        "checkpoint": None,
        "early": True,
    }
    return ahead.match.model_copy(update=changed)


def hold_room(
    applicant: Applicant, chosen: list[Place], reason: str, backfill: bool, now: float
) -> ev.RoomHeld:
    amounts: dict[str, Counter[str]] = {}
    for machine, share in chosen:
        amounts.setdefault(machine.name, Counter()).update(share.amounts)
    rooms = [ev.Room(machine=name, amounts=dict(each)) for name, each in amounts.items()]
    cluster, proc = applicant.job
    return ev.RoomHeld(
        occurred_at=now, cluster=cluster, proc=proc, rooms=rooms, reason=reason, backfill=backfill
    )


def copies(share: Fit, free: Amounts) -> int:
    """How many such jobs fit in that room."""
    most = min(free.get(name, 0) // amount for name, amount in share.amounts.items())
    if milligpus := share.amounts.get(MILLIGPUS):
        if_empty = gpu_shares.usable(gpu_shares.free(share.suitable_gpus, ()), share.gpu_part)
        most = min(most, if_empty // milligpus)
    return max(0, min(most, 1) if share.fixed_ports else most)


def allowances(
    world: World, applicant: Applicant, machine: Machine, new_vm: Hashable | None
) -> dict[Hashable, int]:
    """For an app's instance: each of its placement rules, and how many more that allows on the machine.

    `new_vm` tells apart VMs that do not exist yet, for all of which one machine stands.
    """
    instances, instance = world.pool.instances, world.pool.clusters[applicant.job[0]].instance
    found: dict[Hashable, int] = {}
    if not instance:
        return found
    for attribute, most in instance.placement.max_per.items():
        value = instances.value_on(machine, attribute)
        is_its_own = new_vm is not None and attribute.lower() in map(str.lower, IDENTITY)
        there = len(instances.by_value(instance.app, attribute).get(value, ()))
        found[instance.app, attribute, new_vm if is_its_own else value] = 0 if value is None else most - there
    return found
