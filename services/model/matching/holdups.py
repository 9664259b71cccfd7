"""Why jobs that a machine has room for still wait, in a form that lets one job stand for many.

Of the jobs that wait for one cause, such as a licence, none can start before the one that needs least of it.
So that job's obstacle is the only one that has to be looked at again.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from roost.services.model.matching import admission, fit, placement, unlike_ranks
from roost.services.model.matching.admission import Applicant
from roost.services.model.matching.candidates import Place, Places
from roost.services.model.matching.fit import Obstacle
from roost.services.model.world import World

# Given the time, it gives what stands in one job's way.
Test = Callable[[float], Iterable[Obstacle | None]]


class Holdup(NamedTuple):
    need: float
    lasts: Callable[[float], bool]
    """Given the time."""


Holdups = dict[Hashable, Holdup]


def least(all_holdups: Iterable[Holdups]) -> Holdups:
    found: Holdups = {}
    for holdups in all_holdups:
        for cause, holdup in holdups.items():
            if cause not in found or holdup.need < found[cause].need:
                found[cause] = holdup
    return found


def everywhere(world: World, applicant: Applicant, now: float) -> Holdups:
    """What keeps it off every machine alike, if anything does."""
    if not placement.is_whole(world, cluster := world.pool.clusters[applicant.job[0]]):
        return {applicant.job: Holdup(0, lambda _: not placement.is_whole(world, cluster))}
    demand, least_cpus = applicant.demand, int(fit.takes_slot(applicant.demand.ad))
    return _first(lambda at: [admission.pool_obstacle(world, demand, least_cpus, at)], applicant, None, now)


def on(world: World, applicant: Applicant, place: Place, now: float) -> Holdups:
    return _first(partial(_obstacles, world, applicant, place), applicant, place[0].name, now)


def of_ranks(world: World, applicant: Applicant, kind: Hashable, places: Places, now: float) -> Holdups:
    """For a parallel job that has room for only some ranks. Jobs of one `kind` differ only in how many."""
    cluster = world.pool.clusters[applicant.job[0]]

    def has_no_place(at: float) -> bool:
        return placement.choose(world, applicant, places.with_room(at), at) is None

    # A machine may turn one cluster away and take another.
    def stands_for_its_kind(at: float) -> bool:
        healths = (world.healths.of(machine.name) for machine, _ in places.with_room(at))
        is_suspect = any(health.quarantines or health.failing for health in healths)
        return placement.is_whole(world, cluster) and not is_suspect and has_no_place(at)

    if not unlike_ranks.differ(world.pool, cluster) and stands_for_its_kind(now):
        return {kind: Holdup(cluster.queued, stands_for_its_kind)}
    return {applicant.job: Holdup(0, has_no_place)}


def _obstacles(world: World, applicant: Applicant, place: Place, now: float) -> Iterator[Obstacle | None]:
    machine, share = place
    yield admission.policy_obstacle(world, applicant, machine, now)
    yield admission.pool_obstacle(world, applicant.demand, share.amounts.get("cpus", 0), now)
    yield from admission.room_obstacles(world, applicant, share, machine, now)


def _first(test: Test, applicant: Applicant, machine: str | None, now: float) -> Holdups:
    if (obstacle := next(filter(None, test(now)), None)) is None:
        return {}
    cause = obstacle.cause

    def lasts(at: float) -> bool:
        return any(each and each.cause == cause for each in test(at))

    shared = applicant.job if cause is None else cause
    return {(machine, shared, index): Holdup(need, lasts) for index, need in enumerate(obstacle.needs)}
