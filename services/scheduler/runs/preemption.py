"""Taking room from running jobs for a waiting one, at the least cost in work."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.errors import RefusedError
from roost.formats.classad import ClassAd
from roost.services.model.matching import admission, fair_share, fit, placement
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.candidates import Place
from roost.services.model.run import Job, Machine, Run
from roost.services.model.world import World
from roost.services.scheduler.jobs import changes
from roost.services.scheduler.jobs.changes import about_run, resume

Cost = Callable[[Run, float], float]


class Plan(NamedTuple):
    cost: float
    place: Place
    victims: dict[Run, str]
    """With the ground on which each may be preempted."""


def make_room(
    world: World, applicant: Applicant, places: list[Place], now: float, cost: Cost = Run.at_risk_s
) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    holds = world.claims.holds(world.pool)
    is_awaited = any((hold.cluster, hold.proc) == applicant.job and not hold.backfill for hold in holds)
    if is_awaited or world.pool.clusters[applicant.job[0]].is_parallel:
        return
    plans = [plan for place in places if (plan := _plan(world, applicant, place, now, cost))]
    if not plans:
        return
    _, place, victims = min(plans, key=lambda plan: plan.cost)
    job = "{}.{}".format(*applicant.job)
    if _may_suspend(world, applicant, place, list(victims), now):
        for run in victims:
            yield ev.JobSuspended(**about_run(run, now), by=f"job {job}")
        yield from placement.start(world, applicant, [place], now, lenders=list(victims))
        return
    yield placement.hold_room(applicant, [place], "runs are being preempted for it", False, now)
    for run, ground in victims.items():
        risk = f"{run.at_risk_s(now):.0f} cpu-seconds"
        reason = f"preempted for job {job}: {ground}; it had the least work at risk, {risk}"
        yield evict_gently(run, reason, BY_POOL, now)


def evict_gently(run: Run, reason: str, by: str, now: float) -> ev.EvictionAsked:
    return ev.EvictionAsked(
        **about_run(run, now), cause="evicted", reason=reason, by=by, checkpoint_first=True
    )


def swap(world: World, running: Job, queued: Job, user: str, now: float) -> list[ev.Event]:
    run, cluster = world.pool.runs.get(running), world.pool.clusters[queued[0]]
    if run is None or not _can_be_stopped(world, run):
        raise RefusedError("job {}.{} is not running in a slot, or is already stopping".format(*running))
    if (
        cluster.facts(queued[1]).status != "idle"
        or not world.pool.may_run(*queued)
        or cluster.manager
        or cluster.after
        or cluster.is_parallel
    ):
        raise RefusedError("job {}.{} is not an idle job that waits for one slot".format(*queued))
    applicant = Applicant(queued, Demand.of(cluster.ad(queued[1]), now))
    machine, job = world.pool.machines[run.match.machine], "{}.{}".format(*queued)
    share = fit.judge(applicant.demand.ad, machine, now)
    if isinstance(share, fit.Fit):
        problem = admission.policy_obstacle(world, applicant, machine, now)
        share = problem or admission.room_obstacle(world, applicant, share, machine, now, [run]) or share
    if isinstance(share, fit.Obstacle):
        raise RefusedError(f"job {job} could not take its place on {machine.name}: {share.reason}")
    hold = placement.hold_room(applicant, [(machine, share)], f"it was swapped for job {run.id}", False, now)
    return [hold, evict_gently(run, f"swapped for job {job} (by user {user})", user, now)]


def resume_lenders(world: World, closed: Run, now: float) -> Iterator[ev.Event]:
    for lender in closed.lenders:
        if changes.status_of(world.pool, lender) == "suspended":
            yield from resume(lender, f"job {closed.id}", now)


def _plan(world: World, applicant: Applicant, place: Place, now: float, cost: Cost) -> Plan | None:
    machine, share = place
    if admission.policy_obstacle(world, applicant, machine, now) or admission.pool_obstacle(
        world, applicant.demand, share.amounts["cpus"], now
    ):
        return None

    def has_room(without: list[Run]) -> bool:
        return admission.room_obstacle(world, applicant, share, machine, now, [*without, *leaving]) is None

    leaving = [run for run in machine.runs.values() if run.is_leaving]
    victims: dict[Run, str] = {}
    for run in sorted(machine.runs.values(), key=lambda run: cost(run, now)):
        if has_room(list(victims)):
            break
        taken = sum(victim.match.cpus for victim in victims if victim.account == run.account)
        if _can_be_stopped(world, run) and (ground := _ground(world, applicant, place, run, taken, now)):
            victims[run] = ground
    if not victims or not has_room(list(victims)):
        return None
    # The dearest first: any whose room turns out not to be needed is spared.
    for run in reversed(list(victims)):
        if has_room([other for other in victims if other is not run]):
            del victims[run]
    return Plan(sum(cost(run, now) for run in victims), place, victims) if victims else None


def _can_be_stopped(world: World, run: Run) -> bool:
    machine = world.pool.machines[run.match.machine]
    is_entangled = (
        run.match.hosts or run.lenders or machine.borrower_of(run) or run.match.slot in machine.lines
    )
    return bool(run.match.slot) and not (run.is_leaving or run.is_early or is_entangled)


def _ground(
    world: World, applicant: Applicant, place: Place, run: Run, cpus_taken: int, now: float
) -> str | None:
    """Why the applicant may have this run's room, if it may."""
    demand, settings, (machine, share) = applicant.demand, world.settings, place
    cluster = world.pool.clusters[run.match.cluster]
    if "Rank" in machine.ad:
        mine, theirs = (_rank(machine, job, now) for job in (demand.ad, cluster.ad(run.match.proc)))
        if mine != theirs:
            ground = f"the machine ranks that job higher, {mine:g} against {theirs:g}"
            return ground if mine > theirs else None
    if cluster.value(run.match.proc, "Urgent") is True:
        return None
    if demand.ad.get("Urgent") is True and (run.owner == demand.owner or settings.preempt):
        return "that job is urgent"
    if run.account == demand.account:
        return None
    tier, score = fair_share.standing(world, demand.account, now, share.amounts["cpus"] - 1)
    their_tier, their_score = fair_share.standing(world, run.account, now, -cpus_taken - run.match.cpus)
    if their_tier == fair_share.NICE and tier != fair_share.NICE:
        return "this one is a nice user's"
    if not settings.preempt or now - run.matched_at < settings.preempt_after:
        return None
    if tier != their_tier:
        return f"{demand.account} is owed cpus by the groups' quotas" if tier < their_tier else None
    if their_score > fair_share.PREEMPTION_MARGIN * score + fair_share.factor(world, demand.account) / 2:
        return f"{run.account} has more than its fair share, a score of {their_score:.1f} against {score:.1f}"
    return None


def _rank(machine: Machine, job: ClassAd, now: float) -> float:
    return fit.number(machine.ad.evaluate("Rank", job, now)) or 0.0


def _may_suspend(world: World, applicant: Applicant, place: Place, victims: list[Run], now: float) -> bool:
    """A frozen run keeps its memory and all else, so only its cpus can be borrowed."""
    demand, (machine, share) = applicant.demand, place
    if (
        demand.ad.get("Urgent") is not True
        or demand.most_s is None
        or demand.most_s > world.settings.suspend_limit
    ):
        return False
    if any(changes.status_of(world.pool, run) != "running" for run in victims):
        return False
    own_cpus = max(0, share.amounts["cpus"] - sum(run.match.cpus for run in victims))
    rest = share._replace(amounts={**share.amounts, "cpus": own_cpus})
    return admission.room_obstacle(world, applicant, rest, machine, now) is None
