"""Matching idle jobs to machines, whenever either changes.

Each account has a lane of its shapes, by their next turn. A round starts the first job that can start, of the
account that stands best, again and again, until no cpu is free or no job can start.
"""

import itertools
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from roost.events import models as ev
from roost.services.model.matching import fair_share, fit, placement
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.backlog import Backlog
from roost.services.model.matching.candidates import Openings, Place, Places
from roost.services.model.matching.fair_share import Standing
from roost.services.model.matching.lanes import Lane, Position
from roost.services.model.matching.shapes import Shape, Turn
from roost.services.model.matching.tree import Node, Tree
from roost.services.model.run import Machine
from roost.services.model.world import World

# Of each account, so many shapes are looked at for preemption.
MAX_BLOCKED_PER_LANE = 10
# A longer round would keep the scheduler from its heartbeats and its lease.
MAX_STARTS_PER_ROUND = 1000
# A step takes in some like jobs, or tries a shape for the first time.
MAX_STEPS_PER_ROUND = 2000


class Choice(NamedTuple):
    applicant: Applicant
    places: list[Place]


class Matcher:
    def __init__(self, world: World) -> None:
        self._world, self._pool = world, world.pool
        self.openings = Openings(self._pool)
        for name in self._pool.machines:
            self.openings.note(name)
        self.backlog = Backlog(world, self.openings)
        self.begin_round()
        self._round_number = 0
        # Whether this round has passed any job and, since then, each start's turn and its account's standing.
        self._has_passed = False
        self._served: dict[str, list[tuple[Turn, Standing]]] = {}
        # Shapes that turn out to fit no machine. They leave their lanes once no search is under way.
        self._hopeless: list[Shape] = []

    @property
    def roots(self) -> frozenset[str]:
        return self.backlog.interests.roots

    @property
    def is_cut_short(self) -> bool:
        """If so, no job starts until the next `begin_round`."""
        return self._starts_left <= 0 or self._steps_left <= 0

    def begin_round(self) -> None:
        self._starts_left, self._steps_left = MAX_STARTS_PER_ROUND, MAX_STEPS_PER_ROUND

    def matches(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied, and the backlog told of it, before the next is asked for."""
        self._take_in(now)
        yield from self._serve_holds(now)
        self._round_number, self._has_passed, self._served = self._round_number + 1, False, {}
        while not self.backlog.slotless.is_empty and self._steps_left > 0:
            choice = self._first_to_start(self.backlog.slotless, now)
            self._set_hopeless_aside()
            if choice is None:
                break
            yield from self._start(choice, now)
        while self.backlog.lanes.by_account and not self.is_cut_short and self.openings.exist():
            best = self._best_to_start(now)
            hold = best and self._room_for_passed(*best, now)
            self._set_hopeless_aside()
            if best is None:
                break
            yield from [hold] if hold else self._start(best[1], now)

    def first_in_line(self, now: float) -> tuple[Applicant, Places] | None:
        """The job that the next free room would be offered to, if only one account has any waiting."""
        self._take_in(now)
        while len(lanes := self.backlog.lanes.by_account) == 1 and self._steps_left > 0:
            [lane] = lanes.values()
            if (shape := lane.end(0)).places.exist(now):
                return shape.applicant, shape.places
            self.backlog.set_aside(shape)
        return None

    def blocked(self, now: float) -> Iterator[tuple[Applicant, list[Place]]]:
        """The first jobs of each account, best first, that still wait and might preempt a run."""
        if self.is_cut_short:
            return
        world = self._world
        lanes = self.backlog.lanes.by_account
        are_ranked = self.backlog.interests.rank_jobs
        if not are_ranked and not fair_share.may_lose_runs(world):
            urgent = (shape.demand.account for shape in self.backlog.urgent.values())
            lanes = {account: lanes[account] for account in urgent if account in lanes}

        def position(lane: Lane) -> Position:
            return fair_share.standing(world, lane.account, now), lane.end(0).job

        for lane in sorted(lanes.values(), key=position):
            for shape in list(itertools.islice(lane.walk(), MAX_BLOCKED_PER_LANE)):
                may_preempt = are_ranked or fair_share.may_preempt(world, shape.demand.ad, lane.account, now)
                if may_preempt and shape.key and shape.places.exist(now):
                    yield shape.applicant, shape.places.best_first(now)

    def _take_in(self, now: float) -> None:
        """If steps are left afterwards, the backlog has every idle job, and it is known whose turn it is."""
        self._steps_left -= self.backlog.take_in(now, self._steps_left)

    def _start(self, choice: Choice, now: float) -> Iterator[ev.Event]:
        self._starts_left -= len(choice.places)
        return placement.start(self._world, *choice, now)

    def _best_to_start(self, now: float) -> tuple[Position, Choice] | None:
        best = None
        lanes = self.backlog.lanes.in_order(now, lambda node: self._is_passed(node, now), self.openings)
        for (standing, oldest), lane in lanes:
            if best and best[0] < (standing, oldest):
                break
            choice = self._first_to_start(lane, now)
            if self._steps_left <= 0:
                return None
            if choice and (best is None or (standing, choice.applicant.job) < best[0]):
                best = (standing, choice.applicant.job), choice
        return best

    def _first_to_start(self, line: Tree[Shape], now: float) -> Choice | None:
        for shape in line.walk(lambda node: self._is_passed(node, now), self.openings):
            applicant = shape.applicant
            if not shape.places.exist(now):
                self._hopeless.append(shape)
            elif chosen := self._choose(applicant, shape.places, now):
                return Choice(applicant, chosen)
            # Only these count, so that a round gets to its end however often shapes must be tried again.
            self._steps_left -= shape.is_new
            shape.pass_over(self._world, self.openings, now)
            self._has_passed = True
            if self._steps_left <= 0:
                break
        return None

    def _is_passed(self, node: Node, now: float) -> bool:
        is_passed = node.is_still_passed(self.openings, self._round_number, now)
        self._has_passed |= is_passed
        return is_passed

    def _set_hopeless_aside(self) -> None:
        while self._hopeless:
            self.backlog.set_aside(self._hopeless.pop())

    def _choose(self, applicant: Applicant, places: Places, now: float) -> list[Place] | None:
        if not self._is_whole(applicant):
            return None
        return placement.choose(self._world, applicant, places.with_room(now), now)

    def _serve_holds(self, now: float) -> Iterator[ev.Event]:
        for hold in self._world.claims.holds(self._pool):
            cluster = self._pool.clusters[hold.cluster]
            ad = cluster.ad(hold.proc)
            applicant = Applicant((hold.cluster, hold.proc), Demand.of(ad, now))
            places = self.backlog.places(ad, cluster)
            machines = filter(None, (self._pool.machines.get(room.machine) for room in hold.rooms))
            held = [(machine, share) for machine in machines if (share := places.on(machine, now))]
            if chosen := self._choose(applicant, places, now):
                yield from placement.start(self._world, applicant, chosen, now)
            elif not self._is_whole(applicant) or not self._could_use(applicant, held, hold, now):
                yield ev.RoomReleased(occurred_at=now, cluster=hold.cluster, proc=hold.proc)

    def _could_use(self, applicant: Applicant, places: list[Place], hold: ev.RoomHeld, now: float) -> bool:
        # A machine soon answers a new scheduler, or else is marked absent.
        if any(not machine.is_heard and machine.absent_reason is None for machine, _ in places):
            return True
        # A quota or licence that the evicted runs still have will come free with their room.
        stopping = any(run.eviction for machine, _ in places for run in machine.runs.values())
        return (stopping and not hold.backfill) or placement.choose(
            self._world, applicant, places, now, if_empty=True
        ) is not None

    def _room_for_passed(self, position: Position, choice: Choice, now: float) -> ev.RoomHeld | None:
        """Hold room for the first job that has waited long, and that this one is about to pass once more."""
        if not self._has_passed or any(hold.backfill for hold in self._world.claims.holds(self._pool)):
            return None
        (job, demand), lanes = choice.applicant, self.backlog.lanes
        self._served.setdefault(demand.account, []).append(((-demand.priority, *job), position[0]))
        machines, after_s = [machine for machine, _ in choice.places], self._world.settings.hold_room_after

        def has_no_rival(node: Node) -> bool:
            return node.passed_at is not None and all(
                now - node.waiting_since(machine, now) < after_s for machine in machines
            )

        def first_of(lane: Lane) -> Iterator[tuple[Shape, ev.RoomHeld]]:
            passed = itertools.takewhile(lambda shape: shape.passed_at is not None, lane.walk(has_no_rival))
            found = ((shape, hold) for shape in passed if (hold := self._room_for(shape, now)))
            is_nice = fair_share.standing(self._world, lane.account, now)[0] == fair_share.NICE
            return itertools.islice(found, 0 if is_nice else 1)

        # Each with the position at which it was passed. Accounts that were served stood better then.
        holds: list[tuple[Position, ev.RoomHeld]] = []
        for lane in filter(None, map(lanes.by_account.get, self._served)):
            for shape, hold in first_of(lane):
                later = (standing for turn, standing in self._served[lane.account] if shape.key < turn)
                holds += [((standing, shape.job), hold) for standing in itertools.islice(later, 1)]
        for (standing, oldest), lane in lanes.in_order(now, has_no_rival):
            first = min([position, *(own for own, _ in holds)])
            if first < (standing, oldest) or standing[0] == fair_share.NICE:
                break
            holds += [(own, hold) for shape, hold in first_of(lane) if (own := (standing, shape.job)) < first]
        return min(holds, key=itemgetter(0))[1] if holds else None

    def _room_for(self, shape: Shape, now: float) -> ev.RoomHeld | None:
        applicant = shape.applicant
        if not self._is_whole(applicant) or placement.is_barred(self._world, applicant, now):
            # It was not when it was passed. The next search notes that it is no rival.
            shape.forget()
            return None
        places = sorted(shape.places.best_first(now), key=lambda place: _how_far_from_free(*place))
        if wanted := placement.choose(self._world, applicant, places, now, if_empty=True):
            reason = f"smaller jobs had passed it for {now - shape.idle_since:.0f} s"
            return placement.hold_room(applicant, wanted, reason, True, now)
        return None

    def _is_whole(self, applicant: Applicant) -> bool:
        return placement.is_whole(self._world, self._pool.clusters[applicant.job[0]])


def _how_far_from_free(machine: Machine, share: fit.Fit) -> float:
    return max(1 - machine.free(name) / amount for name, amount in share.amounts.items())
