"""Whether a job that fits a machine may start there now. The matcher and `roost why` both ask here."""

import math
import re
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.formats.classad import ClassAd, parse
from roost.services.model import gpu_shares
from roost.services.model.health import FEW_MACHINES, name_jobs
from roost.services.model.job_families import family_of
from roost.services.model.matching import fair_share, fit, links, spreading
from roost.services.model.matching.fit import Fit, Obstacle
from roost.services.model.run import Amounts, Job, Machine, Run
from roost.services.model.world import World

MAX_SLOTLESS_RUNS = 200
DURATION_LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration", "MaxWallTime")

_MATCH_FROM = parse("DeferralTime - (DeferralPrepTime ?: 300)")


class Demand(NamedTuple):
    """What is the same for all jobs of a shape."""

    ad: ClassAd
    owner: str
    account: str
    priority: int
    licences: dict[str, float]
    most_s: float | None
    """The longest that it may run, if it says."""
    avoids: frozenset[str]
    not_before: float
    is_of_app: bool

    @classmethod
    def of(cls, ad: ClassAd, now: float) -> "Demand":
        limits = ad.evaluate("ConcurrencyLimits", now=now)
        named = re.findall(
            r"([\w.]+)(?::(\d+(?:\.\d+)?))?", limits.lower() if isinstance(limits, str) else ""
        )
        durations = [
            seconds for name in DURATION_LIMITS if (seconds := fit.number(ad.evaluate(name, now=now)))
        ]
        return cls(
            ad,
            fit.text(ad, "Owner"),
            fair_share.account_of(ad),
            int(fit.number(ad.evaluate("JobPrio", now=now)) or 0),
            {name: float(amount or 1) for name, amount in named},
            min(durations, default=None),
            frozenset(filter(None, fit.text(ad, "AvoidMachines").split(","))),
            fit.number(_MATCH_FROM.evaluate(ad, now=now)) or 0.0,
            "RoostApp" in ad,
        )


class Applicant(NamedTuple):
    job: Job
    demand: Demand


def pool_obstacle(world: World, demand: Demand, cpus: int, now: float, copies: int = 1) -> Obstacle | None:
    """What keeps a job off every machine alike."""
    if now < demand.not_before:
        return Obstacle(
            "deferral_time",
            f"it is deferred until {_time(demand.ad.evaluate('DeferralTime', now=now))}",
            True,
            cause="deferral",
            needs=(demand.not_before,),
        )
    for name, amount in demand.licences.items():
        limit, held = _licence_limit(world, name), world.accounts.licences_held.get(name, 0)
        if held + amount * copies > limit:
            reason = f"it needs {amount * copies:g} of the limit {name}, and {held:g} of {limit:g} are in use"
            fix = f"raise the limit {name} to {held + amount * copies:g}"
            lacks, need = f"licence {name}", amount * copies
            return Obstacle(f"limit {name}", reason, need <= limit, lacks, fix, cause=lacks, needs=(need,))
    if (group := fair_share.group_of(world, demand.account)) and not (
        rules := world.settings.groups[group]
    ).surplus:
        used, cpus = fair_share.group_cpus(world, group), cpus * copies
        if rules.quota is not None and used + cpus > rules.quota:
            reason = f"it needs {cpus} cpus, and its group {group} has {used} of its quota of {rules.quota}"
            return Obstacle(
                f"quota of {group}",
                reason,
                cpus <= rules.quota,
                "quota",
                f"raise the quota of {group} to {used + cpus}",
                cause=("quota", group),
                needs=(cpus,),
            )
    return None


def policy_obstacle(world: World, applicant: Applicant, machine: Machine, now: float) -> Obstacle | None:
    """What keeps a job off a machine, however much room there is."""
    demand = applicant.demand
    if machine.absent_reason is not None:
        reason = f"it is absent: {machine.absent_reason}"
        return Obstacle("presence", reason, True, fix=f"bring {machine.name} back", cause="absent")
    if not machine.is_heard:
        return Obstacle("presence", "it has not answered the new scheduler yet", True, cause="unheard")
    if machine.drain_reason is not None:
        reason = f"it is drained: {machine.drain_reason}"
        return Obstacle("drain", reason, True, fix=f"undrain {machine.name}", cause="drained")
    if machine.name in demand.avoids:
        fix = "hold and release the job"
        return Obstacle("earlier failures", "the job has failed there", True, fix=fix, cause="avoided")
    for quarantine in world.healths.of(machine.name).quarantines.values():
        may_probe = quarantine.event.by == BY_POOL and quarantine.probe is None
        is_time = world.pool.steady(now) >= quarantine.last_probe_at + world.settings.probe_every
        if quarantine.covers(demand.owner, applicant.job[0]) and not (
            may_probe and is_time and not demand.avoids
        ):
            reason = f"it is quarantined: {quarantine.reason}"
            fix, cause = f"lift the quarantine of {machine.name}", (quarantine.event.scope, not demand.avoids)
            return Obstacle("quarantine", reason, True, fix=fix, cause=cause)
    if failed := _awaits_comparison(world, applicant, machine, now):
        reason = f"it failed {name_jobs(failed)} at once, so it is held back while like jobs run elsewhere"
        family = family_of(world.pool.clusters[applicant.job[0]])
        return Obstacle("quick failures", reason, True, cause=("failures", family))
    for reservation in world.claims.reservations.values():
        overlaps = now + (demand.most_s or 0) >= reservation.start and now < reservation.end
        if (
            overlaps
            and machine.name in reservation.machines
            and not is_holder(reservation, demand.owner, demand.account)
        ):
            when = f"from {_time(reservation.start)} to {_time(reservation.end)}"
            reason = f"it is reserved for {reservation.holder} {when}"
            return Obstacle("reservation", reason, True, cause=("reservation", reservation.reservation))
    if machine.link and not (demand.avoids or links.is_grid(demand.ad)):
        since = world.pool.clusters[applicant.job[0]].facts(applicant.job[1]).status_since
        if now < (due := since + machine.link.after_s):
            reason = (
                f"the job may go to pool {machine.link.name} once it has waited {math.ceil(due - now)} s more"
            )
            return Obstacle("its turn to flock", reason, True, cause="flocking", needs=(due,))
    if demand.is_of_app and (instance := world.pool.clusters[applicant.job[0]].instance):
        return spreading.obstacle(world.pool, instance, machine)
    return None


def _awaits_comparison(world: World, applicant: Applicant, machine: Machine, now: float) -> list[Job]:
    """The jobs that it failed, if it is to pause. A black hole would empty the queue before any succeeded."""
    health, clusters, settings = world.healths.of(machine.name), world.pool.clusters, world.settings
    if not health.failing or health.trusted:
        return []
    family = family_of(clusters[applicant.job[0]])
    peers = health.failing.get(family)
    if peers is None or len(peers.streaks) > FEW_MACHINES:
        return []
    streak = peers.unlikely_streak(machine.name, settings.quarantine_after)
    if not streak or world.pool.steady(now) - streak[-1].at >= settings.quick_failure:
        return []
    others = (other for other in world.pool.machines.values() if other.name not in peers.streaks)
    elsewhere = (clusters[number] for other in others for number, _ in other.runs)
    return [strike.job for strike in streak] if family in map(family_of, elsewhere) else []


def room_obstacle(
    world: World,
    applicant: Applicant,
    share: Fit,
    machine: Machine,
    now: float,
    without: Collection[Run] = (),
    copies: int = 1,
) -> Obstacle | None:
    """What the machine lacks for so many copies of the job, or would still lack `without` some runs."""
    return next(room_obstacles(world, applicant, share, machine, now, without, copies), None)


def room_obstacles(
    world: World,
    applicant: Applicant,
    share: Fit,
    machine: Machine,
    now: float,
    without: Collection[Run] = (),
    copies: int = 1,
) -> Iterator[Obstacle]:
    if not share.amounts:
        if sum(run.match.slot == 0 for run in machine.runs.values()) >= MAX_SLOTLESS_RUNS:
            reason = f"it already runs {MAX_SLOTLESS_RUNS} local jobs"
            yield Obstacle("local jobs", reason, True, cause="local jobs")
        return
    free = {}
    for name, amount in share.amounts.items():
        free[name] = _free(world, share, machine, name, now, without)
        if amount * copies > free[name]:
            _, command, _, least = kind = fit.resource(name)
            most, where = max(0, free[name]), ""
            if name == gpu_shares.MILLIGPUS and amount <= gpu_shares.WHOLE and copies == 1:
                most = max([0, *free_gpus(share, machine, without).values()])
                where = " on any one GPU" if most else ""
            typed = kind.as_typed(most)
            left = "1 is" if typed == 1 else f"{typed:,} are"
            reason = f"the job asks for {kind.amount(amount * copies)} and {left} free{where}"
            fix = kind.lowered_to(most) if most >= max(1, least) and copies == 1 else None
            test, cause = f"free {command.removeprefix('request_')}", (name, *_what_is_counted(share))
            yield Obstacle(test, reason, True, name, fix, 1 - most / amount, cause, (amount,))
    for port in share.fixed_ports:
        if holder := _port_holder(world, machine, port, now, without) or (copies > 1 and "its other rank"):
            test = f"port {port}"
            yield Obstacle(
                test, f"{test} is in use by {holder}", True, test, "ask for another port", cause=test
            )
    yield from _held_for_others(world, applicant, share, machine, free, copies, now)


def _held_for_others(
    world: World, applicant: Applicant, share: Fit, machine: Machine, free: Amounts, copies: int, now: float
) -> Iterator[Obstacle]:
    demand, respected = applicant.demand, []
    for hold in _holds_before(world, applicant, machine, now):
        kept = next(room.amounts for room in hold.rooms if room.machine == machine.name)
        free = {name: amount - kept.get(name, 0) for name, amount in free.items()}
        respected.append((hold.cluster, hold.proc, world.pool.clusters[hold.cluster].owner == demand.owner))
        for name, amount in share.amounts.items():
            if amount * copies > free[name]:
                is_foreseen = hold.backfill and _expected_start(world, machine, kept) < math.inf
                yield Obstacle(
                    "room held for others",
                    f"its room is held for job {hold.cluster}.{hold.proc}: {hold.reason}",
                    True,
                    fix="state a shorter allowed_job_duration" if is_foreseen else None,
                    cause=(name, *_what_is_counted(share), *respected),
                    # A smaller job may fit beside the hold, and a shorter or more pressing one may ignore it.
                    needs=(amount, demand.most_s or math.inf, -demand.priority),
                )


def _what_is_counted(share: Fit) -> tuple[object, ...]:
    """How many GPUs and ports are free for a job depends on these."""
    return share.suitable_gpus, share.gpu_part, share.fixed_ports


def obstacle(world: World, applicant: Applicant, share: Fit, machine: Machine, now: float) -> Obstacle | None:
    return (
        policy_obstacle(world, applicant, machine, now)
        or pool_obstacle(world, applicant.demand, share.amounts.get("cpus", 0), now)
        or room_obstacle(world, applicant, share, machine, now)
    )


def is_holder(reservation: ev.MachinesReserved, owner: str, account: str) -> bool:
    return reservation.holder in (owner, account) or account.startswith(f"{reservation.holder}.")


def free_gpus(share: Fit, machine: Machine, without: Collection[Run] = ()) -> dict[str, int]:
    staying = (run.match for run in machine.runs.values() if run not in without)
    return gpu_shares.free(share.suitable_gpus, staying)


def free_ports(
    world: World, share: Fit, machine: Machine, now: float, without: Collection[Run] = ()
) -> list[int]:
    first, last = machine.offer.ports or (1, 0)
    taken = {port for run in machine.runs.values() if run not in without for port in run.match.ports or ()}
    busy = world.claims.busy_ports.get(machine.name, {})
    taken |= {port for port, until in busy.items() if world.pool.steady(now) < until}
    return sorted(set(range(first, last + 1)) - taken - set(share.fixed_ports))


def _free(world: World, share: Fit, machine: Machine, name: str, now: float, without: Collection[Run]) -> int:
    if name == gpu_shares.MILLIGPUS:
        return gpu_shares.usable(free_gpus(share, machine, without), share.gpu_part)
    if name == "ports":
        return len(free_ports(world, share, machine, now, without))
    return machine.free(name) + sum(run.amounts.get(name, 0) for run in without)


def _port_holder(
    world: World, machine: Machine, port: int, now: float, without: Collection[Run]
) -> str | None:
    for run in machine.runs.values():
        if port in (run.match.ports or ()) and run not in without:
            return f"job {run.id} of {run.owner}"
    return (
        "a program outside Roost"
        if world.pool.steady(now) < world.claims.busy_ports.get(machine.name, {}).get(port, 0)
        else None
    )


def _holds_before(world: World, applicant: Applicant, machine: Machine, now: float) -> Iterator[ev.RoomHeld]:
    """The holds that a job must respect: those older than its own, unless it will be gone in time."""
    demand = applicant.demand
    for hold in world.claims.holds(world.pool):
        if (hold.cluster, hold.proc) == applicant.job:
            return
        kept = next((room.amounts for room in hold.rooms if room.machine == machine.name), None)
        if kept is None:
            continue
        cluster = world.pool.clusters[hold.cluster]
        priority = cluster.value(hold.proc, "JobPrio")
        outranks = cluster.owner == demand.owner and demand.priority > (
            priority if isinstance(priority, int) else 0
        )
        ends_in_time = (
            demand.most_s is not None
            and now + demand.most_s <= _expected_start(world, machine, kept) < math.inf
        )
        if not (hold.backfill and (outranks or ends_in_time)):
            yield hold


def _expected_start(world: World, machine: Machine, needed: dict[str, int]) -> float:
    """When the room will be free at the latest, by the limits that the machine's runs have stated."""
    free = {name: machine.free(name) for name in needed}
    moment = 0.0
    for ends_at, run in sorted(
        ((_latest_end(world, run), run) for run in machine.runs.values()), key=lambda pair: pair[0]
    ):
        if all(free[name] >= needed[name] for name in needed):
            break
        moment, free = ends_at, {name: free[name] + run.amounts.get(name, 0) for name in needed}
    return moment


def _latest_end(world: World, run: Run) -> float:
    limits = (world.pool.clusters[run.match.cluster].value(run.match.proc, name) for name in DURATION_LIMITS)
    return run.matched_at + min(
        (limit for limit in limits if isinstance(limit, int | float)), default=math.inf
    )


def _licence_limit(world: World, name: str) -> float:
    limits = {key.lower(): limit for key, limit in world.settings.concurrency_limits.items()}
    return limits.get(name, limits.get(name.partition(".")[0], math.inf))


def _time(seconds: object) -> str:
    if isinstance(seconds, int | float) and 0 <= seconds < 1e11:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    return str(seconds)
