"""`roost why`: the matcher's own tests, run for one job, with what they found put into words."""

import math
from collections import Counter
from collections.abc import Iterator

from roost.events.facts import JobStatus
from roost.protocol.diagnosis import Explanation, FunnelStep, why_stopped
from roost.protocol.links import SLURM_MACHINE
from roost.protocol.selection import JobRange
from roost.protocol.sharing import ShortReason
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import spans, split
from roost.services.model.matching import admission, fair_share, fit, links, placement, unlike_ranks
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.fit import Fit, Obstacle
from roost.services.model.matching.shapes import places_for
from roost.services.model.run import Machine, Run
from roost.services.model.world import World
from roost.services.scheduler.jobs import noops
from roost.services.scheduler.machines import clouds
from roost.services.scheduler.queries import far_runs
from roost.services.scheduler.runs import outcomes

MAX_HOLDERS_NAMED = 10
MAX_KINDS_EXPLAINED = 2000
MAX_KINDS_WARNED_OF = 50
MAX_WARNINGS = 3

_FREE = Obstacle("nothing", "it has room", passing=True)


def explain(world: World, jobs: JobRange, now: float) -> Explanation | None:
    for cluster in world.pool.clusters_in(jobs):
        # In a cluster, the jobs that wait are the ones that people ask about.
        waiting = (cluster.first(status, jobs.first_proc, jobs.last_proc) for status in ("held", "idle"))
        queued = (first for first, _ in cluster.queued_ranges(jobs.first_proc, jobs.last_proc))
        for proc in (*waiting, *queued):
            if proc is not None:
                return explain_job(world, cluster, proc, now)
        if cluster.withheld_among(jobs.first_proc, jobs.last_proc):
            reason = "It is not in the queue yet: its cluster is at its max_materialize or max_idle limit."
            return Explanation(f"{cluster.number}.{jobs.first_proc}", "idle", reason)
    return None


def explain_job(world: World, cluster: Cluster, proc: int, now: float) -> Explanation:
    job, status = f"{cluster.number}.{proc}", cluster.facts(proc).status
    if reason := _other_than_machines(world, cluster, proc, now):
        return Explanation(job, status, reason)
    applicant = _applicant(world, cluster, proc, now)
    obstacles = _obstacles(world, applicant, now)
    able = sum(obstacle.passing for obstacle in obstacles.values())
    ranks = len(placement.ranks(cluster, proc))
    can_run = _can_run(world, applicant, obstacles, now)
    machines = {name: obstacle.reason for name, obstacle in obstacles.items()}
    suggestion = _suggestion(world, applicant, obstacles, now)
    if not obstacles:
        reason = "No machine has joined the pool."
    elif ranks > 1 and able:
        trouble = "have no room for all now" if can_run else "could never hold them all"
        reason = f"Its {ranks} ranks must start together, and the machines {trouble}."
        if not can_run and not unlike_ranks.differ(world.pool, cluster):
            most = _most_ranks(world, applicant, now)
            machines |= {name: f"it could hold {count} of the ranks" for name, count in most.items()}
            suggestion = f"Lower machine_count to {sum(most.values())}." if most else suggestion
    elif can_run:
        reason = f"It is waiting: {able} of {len(obstacles)} machine(s) could run it, but not now."
        reason += _place_in_line(world, applicant, now)
    else:
        reason = "No machine in the pool can run it."
    outlook = clouds.outlook(world, applicant, now)
    if outlook.waits_for and not can_run:
        reason, can_run, suggestion = f"It is waiting for {outlook.waits_for}.", True, None
    used_mb = cluster.value(proc, outcomes.MEMORY_AT_EVICTION)
    if used_mb is not None and used_mb == cluster.value(proc, "RequestMemory"):
        reason += f"\nIt asks for the {used_mb} MB of memory that it used when its machine ran short."
        if not can_run and any(each.test == "request_memory" for each in obstacles.values()):
            suggestion = "Make it use less memory, or add a machine that has more."
    reason = "\n".join([reason, *outlook.lines, *far_runs.last_try(cluster, proc)])
    return Explanation(
        job,
        status,
        reason,
        machines=machines,
        can_run=can_run,
        funnel=_funnel(obstacles),
        holders=_holders(world, applicant, obstacles),
        suggestion=suggestion,
    )


def short_reasons(
    world: World, cluster: Cluster, first: int, last: int, roots: frozenset[str], now: float
) -> Iterator[ShortReason]:
    known: dict[object, str] = {}
    for span in spans(cluster, first, last):
        if span.status != "idle":
            continue
        for alike, sample in split(world.pool, span, roots):
            if reason := _other_than_machines(world, cluster, alike.first, now):
                reason = reason.partition("\n")[0].removeprefix("It is ").removesuffix(".")
            elif sample.signature in known or len(known) < MAX_KINDS_EXPLAINED:
                reason = known[sample.signature] = known.get(sample.signature) or _short_reason(
                    world, cluster, alike.first, now
                )
            else:
                return
            yield ShortReason(cluster.number, alike.first, alike.last, reason)


def hopeless(
    world: World, cluster: Cluster, roots: frozenset[str], now: float, first_proc: int = 0
) -> list[str]:
    """Warnings about newly submitted jobs that no known machine could ever run."""
    if cluster.manager or not world.pool.machines:
        return []
    warnings: list[str] = []
    seen: set[object] = set()
    for alike, sample in (
        each for span in spans(cluster, first_proc) for each in split(world.pool, span, roots)
    ):
        if len(seen) >= MAX_KINDS_WARNED_OF or len(warnings) >= MAX_WARNINGS:
            break
        if noops.is_noop(sample.ad, now) or links.is_for_slurm(sample.ad):
            continue
        if sample.signature not in seen and (cluster.number, alike.first) not in world.pool.runs:
            seen.add(sample.signature)
            applicant = _applicant(world, cluster, alike.first, now)
            if not cluster.is_parallel and _has_some_place(world, applicant, now):
                continue
            if clouds.outlook(world, applicant, now).waits_for:
                continue
            obstacles = _obstacles(world, applicant, now)
            if not _can_run(world, applicant, obstacles, now):
                jobs = JobRange(cluster.number, cluster.number, alike.first, alike.last)
                commonest = _commonest(obstacles)
                cause = "there is not room for all its ranks" if commonest.passing else commonest.reason
                first = f"{cluster.number}.{alike.first}"
                warnings.append(f"no machine in the pool can run {jobs}: {cause}. See `roost why {first}`")
    return warnings


def _has_some_place(world: World, applicant: Applicant, now: float) -> bool:
    """As `_can_run`, but it judges no machine after the first that will do."""
    places = places_for(applicant.demand, world.pool, now)
    obstacles = (admission.obstacle(world, applicant, share, machine, now) for machine, share in places)
    return any(obstacle is None or obstacle.passing for obstacle in obstacles)


def _applicant(world: World, cluster: Cluster, proc: int, now: float) -> Applicant:
    """A parallel job's first rank speaks for all, unless another fits no machine."""
    if cluster.is_parallel:
        proc = unlike_ranks.first_without_place(world.pool, cluster, now)
    return Applicant((cluster.number, proc), Demand.of(cluster.ad(proc), now))


def _obstacles(world: World, applicant: Applicant, now: float) -> dict[str, Obstacle]:
    found = {}
    for machine in world.pool.machines.values():
        verdict = fit.judge(applicant.demand.ad, machine, now)
        if isinstance(verdict, Fit):
            verdict = admission.obstacle(world, applicant, verdict, machine, now) or _FREE
        found[machine.name] = verdict
    return found


def _can_run(world: World, applicant: Applicant, obstacles: dict[str, Obstacle], now: float) -> bool:
    ranks = len(placement.ranks(world.pool.clusters[applicant.job[0]], applicant.job[1]))
    if ranks == 1:
        return any(obstacle.passing for obstacle in obstacles.values())
    if unlike_ranks.differ(world.pool, cluster := world.pool.clusters[applicant.job[0]]):
        return unlike_ranks.could_fit(world.pool, cluster, now)
    return ranks <= sum(_most_ranks(world, applicant, now).values())


def _most_ranks(world: World, applicant: Applicant, now: float) -> dict[str, int]:
    """How many each machine could hold, were it empty."""
    places = places_for(applicant.demand, world.pool, now)
    return {machine.name: placement.copies(share, machine.total) for machine, share in places}


def _short_reason(world: World, cluster: Cluster, proc: int, now: float) -> str:
    applicant = _applicant(world, cluster, proc, now)
    obstacles = _obstacles(world, applicant, now)
    waits_for = clouds.outlook(world, applicant, now).waits_for
    if waits_for and (waits_for in clouds.PASSING or not _can_run(world, applicant, obstacles, now)):
        return f"waits for {waits_for}"
    if not obstacles:
        return "no machines"
    if not _can_run(world, applicant, obstacles, now):
        commonest = _commonest(obstacles)
        return f"can never run: {'too many ranks' if commonest.passing else commonest.test}"
    passing = _commonest({name: obstacle for name, obstacle in obstacles.items() if obstacle.passing})
    return "waits for room for all ranks" if passing is _FREE else f"waits: {passing.test}"


def _commonest(obstacles: dict[str, Obstacle]) -> Obstacle:
    [(test, _)] = Counter(obstacle.test for obstacle in obstacles.values()).most_common(1)
    # The machine that comes nearest tells most.
    return min((each for each in obstacles.values() if each.test == test), key=lambda each: each.cost)


def _funnel(obstacles: dict[str, Obstacle]) -> list[FunnelStep]:
    """Each machine is counted at the first test that it fails: the lasting ones first, and room last."""
    turned_away = Counter(
        (each.passing, each.lacks is not None and each.passing, each.test)
        for each in obstacles.values()
        if each is not _FREE
    )
    steps, left = [], len(obstacles)
    for (passing, full, test), count in sorted(turned_away.items(), key=lambda item: (item[0][:2], -item[1])):
        left -= count
        steps.append(FunnelStep(test, count, left, lasting=not passing, full=full))
    return steps


def _holders(world: World, applicant: Applicant, obstacles: dict[str, Obstacle]) -> list[str]:
    found: dict[Run, str] = {}
    for name, obstacle in obstacles.items():
        if obstacle.passing and obstacle.lacks:
            pool_wide = obstacle.lacks == "quota" or obstacle.lacks.startswith("licence ")
            for run in (world.pool.runs if pool_wide else world.pool.machines[name].runs).values():
                if held := _holding(world, applicant, run, obstacle.lacks):
                    found[run] = f"{run.id} ({run.owner}) holds {held} on {run.match.machine}"
    lines = list(found.values())
    more = [f"and {len(lines) - MAX_HOLDERS_NAMED} more"] if len(lines) > MAX_HOLDERS_NAMED else []
    return lines[:MAX_HOLDERS_NAMED] + more


def _holding(world: World, applicant: Applicant, run: Run, lacks: str) -> str | None:
    match lacks.partition(" "):
        case "port", _, port:
            return lacks if int(port) in (run.match.ports or ()) else None
        case "licence", _, name:
            amount = (run.match.licences or {}).get(name)
            return f"{amount:g} of {name}" if amount else None
        case "quota", _, _:
            same = fair_share.group_of(world, run.account) == fair_share.group_of(
                world, applicant.demand.account
            )
            return f"{fit.resource('cpus').amount(run.match.cpus)} of the quota" if same else None
    return fit.resource(lacks).amount(run.amounts[lacks]) if lacks in run.amounts else None


def _suggestion(world: World, applicant: Applicant, obstacles: dict[str, Obstacle], now: float) -> str | None:
    """The fewest and smallest changes that would get it past every test on some one machine."""
    options = []
    for machine in world.pool.machines.values():
        needed = _all_in_the_way(world, applicant, machine, now)
        if needed and all(obstacle.fix for obstacle in needed):
            options.append((len(needed), sum(each.cost for each in needed), machine.name, needed))
    able = {name for name, obstacle in obstacles.items() if obstacle.passing}
    # A job that only has to wait is not told to give up its requirements.
    options = [option for option in options if option[2] in able or not able]
    if not options:
        return None
    *_, name, needed = min(options, key=lambda option: option[:3])
    fixes = " and ".join(dict.fromkeys(str(each.fix) for each in needed))
    return f"{fixes[0].upper()}{fixes[1:]}, and it {'can start' if able else 'fits'} on {name}."


def _all_in_the_way(world: World, applicant: Applicant, machine: Machine, now: float) -> list[Obstacle]:
    *lasting, share = fit.verdicts(applicant.demand.ad, machine, now)
    assert isinstance(share, Fit)
    if lasting:
        return [each for each in lasting if isinstance(each, Obstacle)]
    demand = applicant.demand
    found = [
        admission.policy_obstacle(world, applicant, machine, now),
        admission.pool_obstacle(world, demand, share.amounts.get("cpus", 0), now),
    ]
    while obstacle := admission.room_obstacle(world, applicant, share, machine, now):
        found.append(obstacle)
        if obstacle.lacks not in share.amounts or len(share.amounts) == 1:
            break
        share = share._replace(
            amounts={name: amount for name, amount in share.amounts.items() if name != obstacle.lacks}
        )
    return [obstacle for obstacle in found if obstacle]


def _place_in_line(world: World, applicant: Applicant, now: float) -> str:
    for hold in world.claims.holds(world.pool):
        if (hold.cluster, hold.proc) == applicant.job:
            return f" Room is held for it on {', '.join(room.machine for room in hold.rooms)}: {hold.reason}."
    account = applicant.demand.account
    others = [
        name for name, ledger in world.accounts.ledgers.items() if ledger.running_cpus and name != account
    ]
    mine = fair_share.standing(world, account, now)
    ahead = [name for name in others if fair_share.standing(world, name, now) < mine]
    return f" By fair share, {', '.join(ahead[:5])} would be served before {account}." if ahead else ""


def _other_than_machines(world: World, cluster: Cluster, proc: int, now: float) -> str | None:
    facts, pool = cluster.facts(proc), world.pool
    if facts.status == "held":
        return why_stopped("held", facts.hold_reason, facts.hold_code)
    if run := pool.runs.get((cluster.number, proc)):
        return _explain_run(run, facts.status, pool.machines[run.match.machine])
    if (cluster.number, proc) in pool.undelivered:
        return "It has run, and the outputs that were kept are being delivered."
    if cluster.manager and cluster.manager.is_at_work:
        return f"It manages a workflow; see `roost dag status {cluster.number}`."
    if facts.status != "idle":
        return f"It is {facts.status}; leave_in_queue keeps it in the queue."
    record = cluster.queued_record(cluster.queued_ranges()[0][0] if cluster.is_parallel else proc)
    if (backoff := record.backoff) and (left_s := pool.backoff_left_s(record, now)):
        return (
            f"It is backing off after {backoff.failures} quick failures in a row.\n"
            f"It may run again in {math.ceil(left_s)} s, or at once if it is edited, or held and released.\n"
            f"The last run: {backoff.reason}"
        )
    if cluster.after:
        left = (
            jobs
            for jobs in cluster.after
            if any(each.has_unended(*jobs[2:]) for each in pool.clusters_in(jobs))
        )
        return f"It is to run after {', '.join(map(str, left))}, not yet ended."
    if SLURM_MACHINE not in pool.machines and links.is_for_slurm(cluster.ad(proc)):
        return "It is waiting for the link to Slurm to start."
    if not placement.is_whole(world, cluster):
        return "It is waiting for another rank, which is held or stopping."
    return None


def _explain_run(run: Run, status: JobStatus, machine: Machine) -> str:
    where, borrower = f"Run {run.match.run} on {machine.name}", machine.borrower_of(run)
    if afar := far_runs.explain(run, machine):
        return afar
    if machine.is_silent and not run.final_report:
        return (
            f"{where} is out of reach: {machine.absent_reason}.\n"
            "It may still be alive, so it is given up only when its lease ends. "
            f"If the machine is gone, `roost machine give-up {machine.name}` does that now."
        )
    if run.delay and not run.eviction:
        return f"{where} is waiting. {run.delay}."
    if run.exit:
        return f"{where} has exited, and its outputs are being landed."
    if run.eviction:
        return f"{where} is being stopped: {run.eviction.reason}"
    if run.is_early:
        return f"{where} is in line for a slot, behind other short jobs of its cluster."
    if run.final_report:
        return f"{where} has exited, and waits for the other ranks."
    if status == "suspended" and not run.is_told_to_freeze:
        return f"{where} is suspended by that machine's own policy."
    if status == "suspended":
        return f"{where} is suspended" + (f" while the urgent job {borrower.id} runs." if borrower else ".")
    if run.started_at is not None:
        return f"{where} is running."
    if run.staged and run.match.hosts and not run.cleared:
        return f"{where} waits until every rank has its inputs."
    if run.status == "matched":
        return f"{where} has not reached user code: the worker has not taken it up."
    return f"{where} has not reached user code: its inputs or checkpoint are being put in place."
