"""Jobs that wait for calls of their own, and so hold room that those calls may need.

A parent whose executor has no running worker lends its cpus to one. It keeps its memory and all else, so
that may not be enough. Parents that could only wait for each other then have their calls fail, one by one.
"""

from collections.abc import Iterator

from roost.events import models as ev
from roost.services.model.executors import Executor, Executors
from roost.services.model.matching import admission, fit, placement
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.run import Job, Machine, Run
from roost.services.model.world import World
from roost.services.scheduler.executors import calls

# A parent may only be about to leave its calls behind, and end.
DEADLOCK_AFTER_S = 10


def lend(world: World, executor: Executor, now: float) -> Iterator[ev.Event]:
    parent = _parent(world, executor)
    if parent is None or (applicant := _starved(world, executor, now)) is None:
        return
    machine = world.pool.machines[parent.match.machine]
    share = fit.judge(applicant.demand.ad, machine, now)
    if isinstance(share, fit.Obstacle) or parent.is_leaving or machine.borrower_of(parent):
        return
    # A drain, a reservation or a quota waits for the parent to end, and so must not keep it waiting.
    is_barred = machine.name in applicant.demand.avoids or machine.absent_reason or not machine.is_heard
    if not is_barred and _has_room(world, applicant, machine, parent, [], now):
        yield from placement.start(world, applicant, [(machine, share)], now, lenders=[parent])


def borrows_from_parent(executors: Executors, run: Run) -> bool:
    worker = executors.workers.get(run.job)
    return worker is not None and any(
        each.match.run_id == worker.executor.opened.parent for each in run.lenders
    )


def break_deadlock(world: World, executors: Executors, now: float) -> Iterator[ev.Event]:
    children = (each for job in executors.by_parent for each in executors.children_of(job) if each.unfinished)
    stuck = {each: parent for each in children if (parent := _parent(world, each))}
    starved = {each: found for each in stuck if (found := _starved(world, each, now))}
    overdue = [each for each, found in starved.items() if _waited_s(world, found.job, now) > DEADLOCK_AFTER_S]
    # A cloud may yet bring a machine.
    if not overdue or world.fleet.types():
        return
    while free := [each for each in stuck if _can_go_on(world, each, starved.get(each), stuck, now)]:
        stuck = {each: parent for each, parent in stuck.items() if each not in free}
    if last := max((each for each in overdue if each in stuck), key=lambda each: each.number, default=None):
        reason = (
            f"No machine has room for a worker while job {stuck[last].id} and others like it wait for their "
            "calls. A parent lends its cpus, but keeps its memory, disk and GPUs: ask for less of those"
        )
        yield from calls.end(last, last.waiting.values(), "failed", reason, now)


def _parent(world: World, executor: Executor) -> Run | None:
    parent = executor.opened.parent
    run = world.pool.runs.get(parent[:2]) if parent else None
    return run if run and run.match.run_id == parent and run.match.slot and not run.is_early else None


def _starved(world: World, executor: Executor, now: float) -> Applicant | None:
    """Its first worker, if calls wait and no worker runs."""
    if not executor.waiting or not executor.idle or len(executor.idle) < len(executor.workers):
        return None
    number, proc = job = min(executor.idle)
    cluster = world.pool.clusters.get(number)
    if cluster is None or (record := cluster.record(proc)) is None or record.facts.status != "idle":
        return None
    if not world.pool.may_run(*job) or world.pool.backoff_left_s(record, now):
        return None
    return Applicant(job, Demand.of(cluster.ad(proc), now))


def _waited_s(world: World, job: Job, now: float) -> float:
    return now - world.pool.clusters[job[0]].facts(job[1]).status_since


def _has_room(
    world: World, applicant: Applicant, machine: Machine, parent: Run, without: list[Run], now: float
) -> bool:
    share = fit.judge(applicant.demand.ad, machine, now)
    if isinstance(share, fit.Obstacle) or not share.amounts:
        return False
    lent = parent.match.cpus if parent.match.machine == machine.name else 0
    rest = share._replace(amounts={**share.amounts, "cpus": max(0, share.amounts["cpus"] - lent)})
    obstacle = admission.room_obstacle(world, applicant, rest, machine, now, without)
    # Room that is held for a large job waits for the parent too.
    has_room = obstacle is None or obstacle.lacks is None
    return has_room and admission.pool_obstacle(world, applicant.demand, 0, now) is None


def _can_go_on(
    world: World, executor: Executor, applicant: Applicant | None, stuck: dict[Executor, Run], now: float
) -> bool:
    """Whether it gets a call done if the parents that are `stuck` never end, and all other runs do."""
    parents = {run.job for run in stuck.values()}
    if applicant is None:
        running = executor.workers.keys() - executor.idle
        return not running or not running <= parents
    if now < applicant.demand.not_before or admission.pool_obstacle(world, applicant.demand, 0, now):
        return True
    able = [
        machine
        for machine in world.pool.machines.values()
        if machine.absent_reason is None and isinstance(fit.judge(applicant.demand.ad, machine, now), fit.Fit)
    ]
    return not able or any(
        _has_room(
            world,
            applicant,
            machine,
            stuck[executor],
            [run for run in machine.runs.values() if run.job not in parents],
            now,
        )
        for machine in able
    )
