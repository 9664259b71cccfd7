"""Placing a parallel job whose ranks differ in what they ask for.

Each kind of rank takes the first machines that have room for it. The choosiest kind goes first, and if that
leaves a rank without a place, some other orders are tried.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from roost.services.model import gpu_shares
from roost.services.model.cluster import Cluster
from roost.services.model.gpu_shares import MILLIGPUS, WHOLE
from roost.services.model.job_spans import spans, split
from roost.services.model.matching import admission, fit
from roost.services.model.matching.admission import Applicant
from roost.services.model.matching.candidates import Place
from roost.services.model.matching.fit import Fit
from roost.services.model.pool import Pool
from roost.services.model.run import Machine
from roost.services.model.world import World

MAX_ORDERS_TRIED = 24
# What ranks come to differ in by themselves, and is no request.
_ROOTS = fit.JUDGED - {"jobprio", "avoidmachines", "checkpointedinplace", "lastcheckpointplatform"}


class _Kind(NamedTuple):
    procs: list[int]
    places: list[Place]


def differ(pool: Pool, cluster: Cluster) -> bool:
    return len(kinds(pool, cluster)) > 1


def kinds(pool: Pool, cluster: Cluster) -> list[list[int]]:
    """The ranks that ask for the same, in the order of the first of each."""
    found: dict[object, list[int]] = {}
    for span in spans(cluster):
        for alike, sample in split(pool, span, _ROOTS):
            found.setdefault(sample.signature, []).extend(range(alike.first, alike.last + 1))
    return list(found.values())


def choose(world: World, applicant: Applicant, now: float, if_empty: bool) -> list[Place] | None:
    """As `placement.choose`."""
    pool = world.pool
    machines = [
        machine
        for machine in pool.machines.values()
        if (if_empty or machine.free("cpus") > 0)
        and not admission.policy_obstacle(world, applicant, machine, now)
    ]

    def has_room(machine: Machine, together: Fit) -> bool:
        without = list(machine.runs.values()) if if_empty else []
        return admission.room_obstacle(world, applicant, together, machine, now, without) is None

    chosen = _arrange(_judged(pool, pool.clusters[applicant.job[0]], machines, now), has_room)
    if chosen is None:
        return None
    # Each rank takes the licences, and the quota counts the cpus of all.
    cpus = sum(share.amounts.get("cpus", 0) for _, share in chosen)
    whole = applicant.demand._replace(
        licences={name: amount * len(chosen) for name, amount in applicant.demand.licences.items()}
    )
    return None if admission.pool_obstacle(world, whole, cpus, now) else chosen


def could_fit(pool: Pool, cluster: Cluster, now: float) -> bool:
    """Were all machines empty."""

    def has_room(machine: Machine, together: Fit) -> bool:
        if_empty = gpu_shares.usable(gpu_shares.free(together.suitable_gpus, ()), together.gpu_part)
        has_gpus = together.amounts.get(MILLIGPUS, 0) <= if_empty
        return has_gpus and all(
            amount <= machine.total.get(name, 0) for name, amount in together.amounts.items()
        )

    return _arrange(_judged(pool, cluster, list(pool.machines.values()), now), has_room) is not None


def first_without_place(pool: Pool, cluster: Cluster, now: float) -> int:
    """The first rank that fits no machine, or else the first of all."""
    if len(found := kinds(pool, cluster)) == 1:
        return found[0][0]
    judged = _judged(pool, cluster, list(pool.machines.values()), now)
    return next((kind for kind in judged if not kind.places), judged[0]).procs[0]


def _judged(pool: Pool, cluster: Cluster, machines: list[Machine], now: float) -> list[_Kind]:
    found = []
    for procs in kinds(pool, cluster):
        ad = cluster.ad(procs[0])
        verdicts = ((machine, fit.judge(ad, machine, now)) for machine in machines)
        places = [(machine, share) for machine, share in verdicts if isinstance(share, Fit)]
        found.append(_Kind(procs, sorted(places, key=lambda place: -place[1].rank)))
    return found


def _arrange(judged: list[_Kind], has_room: Callable[[Machine, Fit], bool]) -> list[Place] | None:
    if not all(kind.places for kind in judged):
        return None
    judged = sorted(judged, key=lambda kind: (len(kind.places), -kind.places[0][1].amounts.get("cpus", 0)))
    for order in itertools.islice(itertools.permutations(judged), MAX_ORDERS_TRIED):
        taken: dict[str, Fit] = {}
        chosen: dict[int, Place] = {}
        if all(_place(kind, has_room, taken, chosen) for kind in order):
            return [chosen[proc] for proc in sorted(chosen)]
    return None


def _place(
    kind: _Kind, has_room: Callable[[Machine, Fit], bool], taken: dict[str, Fit], chosen: dict[int, Place]
) -> bool:
    waiting = kind.procs[::-1]
    for machine, share in kind.places:
        while waiting and (together := _sum(taken.get(machine.name), share)) and has_room(machine, together):
            taken[machine.name], chosen[waiting.pop()] = together, (machine, share)
    return not waiting


def _sum(first: Fit | None, second: Fit) -> Fit | None:
    """None if both want one port.

    Only GPUs that suit both count, and each share as the larger one, so it does not matter who picks first.
    """
    if first is None:
        return second
    if set(first.fixed_ports) & set(second.fixed_ports):
        return None
    with_gpus = [each for each in (first, second) if MILLIGPUS in each.amounts]
    suitable = [each.suitable_gpus for each in with_gpus] or [()]
    part = max((each.gpu_part for each in with_gpus), default=WHOLE)
    amounts = dict(Counter(first.amounts) + Counter(second.amounts))
    if with_gpus:
        amounts[MILLIGPUS] = part * sum(each.amounts[MILLIGPUS] // each.gpu_part for each in with_gpus)
    return Fit(
        amounts,
        tuple(gpu for gpu in suitable[0] if gpu in suitable[-1]),
        first.fixed_ports + second.fixed_ports,
        gpu_part=part,
    )
