"""Which VMs the waiting jobs need.

The scheduler matches at once, so a job that is still idle is one that no machine can take. Those jobs are
packed, with the scheduler's own tests, into the room that is free or on its way, and the rest into new VMs.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roost.events import models as ev
from roost.services.model.cluster import Cluster, Record
from roost.services.model.fleet import Cloud
from roost.services.model.job_spans import JobSpan, Sample, spans, split
from roost.services.model.matching import admission, fair_share, fit
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.fit import Fit, Interests
from roost.services.model.matching.placement import allowances, copies, is_whole
from roost.services.model.run import Amounts, Machine
from roost.services.model.world import World

# Of each cluster, so many idle jobs are looked at, or as many as the quotas have cpus.
MIN_JOBS_SEEN = 10_000
WINDOW = 4096
# How often a job whose requirements depend on the time is judged again.
VOLATILE_S = 10.0


class Wish(NamedTuple):
    vm_type: str
    reason: str


@dataclass
class Plan:
    wishes: defaultdict[str, list[Wish]] = field(default_factory=lambda: defaultdict(list))
    """The VMs to start on each cloud."""
    needed: set[str] = field(default_factory=set)
    """The machines and booting VMs that waiting jobs will use."""
    considered: set[tuple[str, str]] = field(default_factory=set)
    """Each cloud and type that fits a job for which there was no room."""
    starved: set[str] = field(default_factory=set)
    """The clouds that would start one more, but for their quota."""
    due: float = math.inf
    """When time alone will change it."""


@dataclass(eq=False)
class _Room:
    name: str | None
    machine: Machine
    free: Amounts
    is_real: bool = False
    fixed_ports: frozenset[int] = frozenset()


@dataclass(eq=False)
class _Group:
    """Jobs that are judged alike. The ranks of a parallel job are one, and are placed all or none."""

    applicant: Applicant
    clouds: frozenset[str]
    """Those for which it has waited long enough."""
    is_parallel: bool
    left: int = 0
    rooms_tried: int = 0
    fits: dict[int, Fit | None] = field(default_factory=dict)


class Planner:
    """It keeps only how jobs were grouped, which is most of the cost of a long queue."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._roots: frozenset[str] = frozenset()
        self._splits: dict[tuple[int, int, int], tuple[Record, list[tuple[JobSpan, Sample]]]] = {}

    def plan(self, now: float) -> Plan:
        packing = _Packing(self._world, now)
        if packing.can_matter():
            packing.pack(self._groups(packing, now))
        return packing.plan

    def _groups(self, packing: "_Packing", now: float) -> list[_Group]:
        world, plan, interests = self._world, packing.plan, Interests()
        types = world.fleet.types()
        for machine in (*(room.machine for room in packing.rooms), *(c.machine(kind) for c, kind in types)):
            interests.add(machine)
        known = self._splits if interests.roots == self._roots else {}
        self._roots, self._splits = interests.roots, {}
        most = max(MIN_JOBS_SEEN, sum(cloud.max_vms * kind.offer.cpus for cloud, kind in types))
        waits = {cloud.name: cloud.config.boot_after_s for cloud, _ in types}
        groups: dict[Hashable, _Group] = {}
        for cluster in world.pool.clusters.values():
            for span in _idle_spans(world, cluster, most):
                key = cluster.number, span.first, span.last
                if key not in known or known[key][0] is not span.record:
                    known[key] = span.record, list(split(world.pool, span, self._roots))
                self._splits[key] = known[key]
                ripe_at = {name: span.record.facts.status_since + s for name, s in waits.items() if s}
                plan.due = min([plan.due, *(at for at in ripe_at.values() if at > now)])
                clouds = frozenset(name for name in waits if ripe_at.get(name, 0) <= now)
                for alike, sample in known[key][1]:
                    if sample.volatile or interests.are_volatile:
                        plan.due = min(plan.due, now + VOLATILE_S)
                    kind = sample.signature, cluster.number if cluster.is_parallel else clouds
                    if kind not in groups:
                        applicant = Applicant((cluster.number, alike.first), Demand.of(sample.ad, now))
                        groups[kind] = _Group(applicant, clouds, cluster.is_parallel)
                    groups[kind].left += alike.size
        return sorted(
            (group for group in groups.values() if fit.takes_slot(group.applicant.demand.ad)),
            key=lambda group: (
                fair_share.standing(world, group.applicant.demand.account, now),
                -group.applicant.demand.priority,
                group.applicant.job,
            ),
        )


class _Packing:
    def __init__(self, world: World, now: float) -> None:
        self._world, self._now = world, now
        self.plan = Plan()
        self._offers = {name: cloud.offers() for name, cloud in world.fleet.clouds.items()}
        # How many jobs are placed that compete for the same licences and group quota, or placement rule.
        self._admitted: Counter[Hashable] = Counter()
        leaving = {vm.id for vm in world.fleet.vms.values() if vm.is_leaving}
        self.rooms = [
            _Room(name, machine, {each: machine.free(each) for each in machine.total}, is_real=True)
            for name, machine in world.pool.machines.items()
            if machine.free("cpus") > 0 and name not in leaving
        ]
        self.rooms += [
            _Room(vm.id, vm.expected, dict(vm.expected.total))
            for vm in world.fleet.vms.values()
            if vm.is_coming and vm.id not in world.pool.machines
        ]

    def can_matter(self) -> bool:
        """Not while every quota is used up by busy VMs, which is when the queue is longest."""
        fleet = self._world.fleet
        return any(room.name in fleet.vms for room in self.rooms) or any(
            not cloud.disabled and not cloud.excess([*self._offers[cloud.name], kind.offer])
            for cloud, kind in fleet.types()
        )

    def pack(self, groups: list[_Group]) -> None:
        """Groups take turns at new VMs, so that one does not use up a quota that others need too."""
        ranks: dict[int, list[_Group]] = defaultdict(list)
        for group in filter(lambda group: group.is_parallel, groups):
            ranks[group.applicant.job[0]].append(group)
        for group in groups:
            if group.is_parallel:
                self._place_all_or_none(ranks.pop(group.applicant.job[0], []))
            else:
                self._fill(group)
        waiting = [group for group in groups if group.left and not group.is_parallel]
        while waiting:
            waiting = [group for group in waiting if self._grow(group)]

    def _place_all_or_none(self, ranks: list[_Group]) -> None:
        plan = self.plan
        rooms = [replace(room, free=dict(room.free)) for room in self.rooms]
        offers = {name: list(each) for name, each in self._offers.items()}
        wishes = defaultdict(list, {name: list(each) for name, each in plan.wishes.items()})
        before = rooms, offers, Counter(self._admitted), wishes, set(plan.needed)
        for group in ranks:
            while self._grow(group):
                pass
        if any(group.left for group in ranks):
            self.rooms, self._offers, self._admitted, plan.wishes, plan.needed = before

    def _grow(self, group: _Group) -> bool:
        """Add a VM for it, if it needs one and may have one."""
        self._fill(group)
        if not group.left or not (options := list(self._options(group))):
            return False
        _, cloud, kind = min(options, key=lambda option: option[0])
        job = "{}.{}".format(*group.applicant.job)
        like = f" and {group.left - 1:,} like it" if group.left > 1 else ""
        self.plan.wishes[cloud.name].append(Wish(kind.name, f"no machine could take job {job}{like}"))
        self._offers[cloud.name].append(kind.offer)
        self.rooms.append(_Room(None, cloud.machine(kind), dict(cloud.machine(kind).total)))
        self._fill(group)
        return True

    def _options(self, group: _Group) -> Iterator[tuple[tuple[float, ...], Cloud, ev.VmType]]:
        """The most preferred cloud is best, then the least cost for each job, then the least waste."""
        for cloud, kind in self._world.fleet.types():
            machine = cloud.machine(kind)
            share = self._fit(group, machine) if cloud.name in group.clouds else None
            rules = allowances(self._world, group.applicant, machine, len(self.rooms))
            if not share or not (jobs := self._allowed(group, share, machine.total, rules)):
                continue
            self.plan.considered.add((cloud.name, kind.name))
            if cloud.ban(kind, self._now):
                continue
            if cloud.excess([*self._offers[cloud.name], kind.offer]):
                self.plan.starved.add(cloud.name)
                continue
            has_idle_gpus = bool(kind.offer.gpus) and not share.suitable_gpus
            size = kind.offer.cpus, kind.offer.memory_mb
            yield (cloud.config.priority, cloud.price(kind) / jobs, has_idle_gpus, -jobs, *size), cloud, kind

    def _fill(self, group: _Group) -> None:
        while group.left and group.rooms_tried < len(self.rooms):
            number, room = group.rooms_tried, self.rooms[group.rooms_tried]
            group.rooms_tried += 1
            share = self._fit(group, room.machine) if room.free["cpus"] > 0 else None
            if not share or not room.fixed_ports.isdisjoint(share.fixed_ports):
                continue
            if room.is_real and admission.obstacle(
                self._world, group.applicant, share, room.machine, self._now
            ):
                continue
            rules = allowances(self._world, group.applicant, room.machine, None if room.is_real else number)
            if jobs := self._allowed(group, share, room.free, rules):
                group.left -= jobs
                self._admitted.update(dict.fromkeys([self._rivalry(group), *rules], jobs))
                room.fixed_ports |= set(share.fixed_ports)
                for name, amount in share.amounts.items():
                    room.free[name] -= amount * jobs
                self.plan.needed.update(filter(None, [room.name]))

    def _fit(self, group: _Group, machine: Machine) -> Fit | None:
        if id(machine) not in group.fits:
            verdict = fit.judge(group.applicant.demand.ad, machine, self._now)
            group.fits[id(machine)] = verdict if isinstance(verdict, Fit) else None
        return group.fits[id(machine)]

    def _allowed(self, group: _Group, share: Fit, free: Amounts, rules: dict[Hashable, int]) -> int:
        """A job that a licence, its group's quota or its deferral holds back needs no machine."""
        demand, before = group.applicant.demand, self._admitted[self._rivalry(group)]
        if demand.not_before > self._now:
            self.plan.due = min(self.plan.due, demand.not_before)

        def is_too_many(jobs: int) -> bool:
            cpus = share.amounts["cpus"]
            return admission.pool_obstacle(self._world, demand, cpus, self._now, before + jobs) is not None

        most = min(copies(share, free), group.left, *(n - self._admitted[rule] for rule, n in rules.items()))
        return bisect.bisect_left(range(1, most + 1), True, key=is_too_many)

    def _rivalry(self, group: _Group) -> Hashable:
        demand = group.applicant.demand
        return frozenset(demand.licences), fair_share.group_of(self._world, demand.account)


def _idle_spans(world: World, cluster: Cluster, most: int) -> Iterator[JobSpan]:
    proc = cluster.first("idle")
    if proc is None or cluster.manager or cluster.after or not is_whole(world, cluster):
        return
    # A job that is matched early is still idle.
    while proc is not None and (most > 0 or cluster.is_parallel):
        last = (proc // WINDOW + 1) * WINDOW - 1
        for span in spans(cluster, proc, last):
            if span.record.facts.status == "idle" and (cluster.number, span.first) not in world.pool.runs:
                most -= span.size
                yield span
        proc = cluster.first("idle", last + 1)
