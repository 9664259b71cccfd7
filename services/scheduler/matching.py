"""Matching idle jobs to machines, whenever either changes.

Each account has a lane of its shapes, by their next turn. A round serves the account that stands best, again
and again, until no cpu is free or no lane has a job that can start.
"""

import heapq
from collections.abc import Hashable, Iterator

from roost.events import models as ev
from roost.formats.classad import Expr
from roost.services.scheduler import admission, fit, placing, shares
from roost.services.scheduler.admission import Applicant, Demand
from roost.services.scheduler.shapes import Place, Shape, Turn, places_for, tiebreak
from roost.services.scheduler.stretches import Sample, Stretch, split, stretches
from roost.services.scheduler.world import World
from roost.services.state.cluster import Cluster
from roost.services.state.run import Machine

# Jobs that need no slot are not shared out, and have one lane.
SLOTLESS = ""
# Of each account, so many shapes are looked at for preemption.
MAX_BLOCKED_PER_LANE = 10

Lane = list[tuple[Turn, int, Shape]]


class Matcher:
    def __init__(self, world: World, now: float) -> None:
        self._world, self._pool = world, world.pool
        self.roots: frozenset[str] = frozenset()
        self._machines_are_volatile = False
        self._shapes: dict[Hashable, Shape] = {}
        self._lanes: dict[str, Lane] = {}
        self.machines_changed(now)

    def offer(self, number: int, first: int, last: int, now: float) -> None:
        """Take up those of these jobs that are idle. Call whenever an idle job gets a new record."""
        cluster = self._pool.clusters.get(number)
        if cluster is None or cluster.manager or cluster.after or cluster.first("idle", first, last) is None:
            return
        if cluster.is_parallel:
            # Its first rank stands in line for all.
            first = last = cluster.queued_ranges()[0][0]
        for stretch in stretches(cluster, first, last):
            if stretch.record.facts.status == "idle" and (number, stretch.first) not in self._pool.runs:
                for alike, sample in split(self._pool, stretch, self.roots):
                    self._enqueue(alike, sample, now)

    def machines_changed(self, now: float) -> None:
        machines = self._pool.machines.values()
        expressions = [
            value for machine in machines for value in machine.ad.values() if isinstance(value, Expr)
        ]
        self._machines_are_volatile = any(expression.volatile for expression in expressions)
        asked = {
            name for expression in expressions for scope, name in expression.references() if scope != "my"
        }
        roots = (
            fit.JUDGED
            | asked
            | {f"request{name}" for machine in machines for name in machine.offer.resources}
        )
        if roots == self.roots:
            self._judge_again(list(self._shapes.values()), now)
            return
        self.roots, self._shapes, self._lanes = roots, {}, {}
        for cluster in self._pool.clusters.values():
            self.offer(cluster.number, 0, len(cluster.records), now)

    def attributes_changed(self, names: set[str], now: float) -> None:
        """Some of a machine's live attributes have new values."""
        self._judge_again(
            [shape for shape in self._shapes.values() if not names.isdisjoint(shape.sample.reads)], now
        )

    def time_passed(self, now: float) -> None:
        shapes = list(self._shapes.values())
        self._judge_again(
            [shape for shape in shapes if shape.sample.volatile or self._machines_are_volatile], now
        )
        for shape in shapes:
            if shape.fits_nowhere and shape.sample.signature in self._shapes:
                self._list(shape)

    def matches(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied before the next is asked for."""
        yield from self._serve_holds(now)
        passed: list[Shape] = []
        while self._lanes.get(SLOTLESS):
            yield from self._serve(self._lanes[SLOTLESS], passed, now)
        while any(machine.free("cpus") > 0 for machine in self._pool.machines.values()):
            accounts = [account for account, lane in self._lanes.items() if lane]
            if not accounts:
                break
            best = (
                accounts[0]
                if len(accounts) == 1
                else min(accounts, key=lambda each: self._standing(each, now))
            )
            yield from self._serve(self._lanes[best], passed, now)
        for shape in passed:
            self._list(shape)

    def first_in_line(self, now: float) -> tuple[Applicant, list[Place]] | None:
        """The job that the next free room would be offered to, if only one account has any waiting."""
        lanes = [lane for account, lane in self._lanes.items() if lane and account != SLOTLESS]
        while len(lanes) == 1 and (lane := lanes[0]):
            turn, _, shape = lane[0]
            if turn == shape.listed_as == shape.next_turn() and (places := shape.places(self._pool, now)):
                return shape.applicant(turn), places
            heapq.heappop(lane)
            if turn == shape.listed_as:
                shape.listed_as = None
                self._list(shape)
        return None

    def stranded(self, now: float) -> Iterator[Stretch]:
        """Jobs that avoid some machines, and now have no other. Each must be changed before the next."""
        for shape in [shape for shape in self._shapes.values() if shape.demand.avoids]:
            while (turn := shape.next_turn()) and self._is_stranded(shape.applicant(turn), shape, now):
                cluster, proc = self._pool.clusters[turn[1]], turn[2]
                record = cluster.queued_record(proc)
                if not record.edits.get("AvoidMachines"):
                    break  # Its own description names them.
                yield Stretch(cluster, proc, proc, record)

    def _is_stranded(self, applicant: Applicant, shape: Shape, now: float) -> bool:
        machines = (machine for machine, _ in shape.places(self._pool, now))
        return all(admission.policy_obstacle(self._world, applicant, machine, now) for machine in machines)

    def blocked(self, now: float) -> Iterator[tuple[Applicant, list[Place]]]:
        """The first jobs of each account, best first, that some machine could run but that still wait."""
        self._lanes = {account: lane for account, lane in self._lanes.items() if lane}
        for account in sorted(self._lanes.keys() - {SLOTLESS}, key=lambda each: self._standing(each, now)):
            entries = heapq.nsmallest(4 * MAX_BLOCKED_PER_LANE, self._lanes[account])
            shapes = [shape for turn, _, shape in entries if turn == shape.listed_as]
            for shape in list(dict.fromkeys(shapes))[:MAX_BLOCKED_PER_LANE]:
                if (turn := shape.next_turn()) and (places := shape.places(self._pool, now)):
                    yield shape.applicant(turn), places

    def _standing(self, account: str, now: float) -> tuple[shares.Standing, tuple[int, int]]:
        return shares.standing(self._world, account, now), self._lanes[account][0][0][1:]

    def _serve(self, lane: Lane, passed: list[Shape], now: float) -> Iterator[ev.Event]:
        turn, _, shape = heapq.heappop(lane)
        if turn != shape.listed_as:
            return
        shape.listed_as = None
        if shape.next_turn() != turn:
            self._list(shape)
            return
        applicant, places = shape.applicant(turn), shape.places(self._pool, now)
        if not places:
            return
        chosen = placing.choose(self._world, applicant, places, now) if self._is_whole(applicant) else None
        if chosen and (hold := self._room_for_passed(passed, chosen, now)):
            yield hold
            chosen = placing.choose(self._world, applicant, places, now)
        if chosen:
            yield from placing.start(self._world, applicant, chosen, now)
            self._list(shape)
        else:
            passed.append(shape)

    def _serve_holds(self, now: float) -> Iterator[ev.Event]:
        for hold in self._world.claims.holds(self._pool):
            cluster = self._pool.clusters[hold.cluster]
            applicant = Applicant((hold.cluster, hold.proc), Demand.of(cluster.ad(hold.proc), now))
            places = places_for(applicant.demand, self._pool, now)
            held = [place for place in places if any(room.machine == place[0].name for room in hold.rooms)]
            if self._is_whole(applicant) and (chosen := placing.choose(self._world, applicant, places, now)):
                yield from placing.start(self._world, applicant, chosen, now)
            elif not self._is_whole(applicant) or not self._could_use(applicant, held, hold, now):
                yield ev.RoomReleased(occurred_at=now, cluster=hold.cluster, proc=hold.proc)

    def _could_use(self, applicant: Applicant, places: list[Place], hold: ev.RoomHeld, now: float) -> bool:
        # A quota or licence that the evicted runs still have will come free with their room.
        stopping = any(run.eviction for machine, _ in places for run in machine.runs.values())
        return (stopping and not hold.backfill) or placing.choose(
            self._world, applicant, places, now, if_empty=True
        ) is not None

    def _room_for_passed(self, passed: list[Shape], chosen: list[Place], now: float) -> ev.RoomHeld | None:
        """Hold room for the first job that has waited long, and that this one is about to pass once more."""
        if not passed or any(hold.backfill for hold in self._world.claims.holds(self._pool)):
            return None
        machines = [machine for machine, _ in chosen]
        for shape in passed:
            turn = shape.next_turn()
            if (
                turn is None
                or not shape.takes_slot
                or shares.standing(self._world, shape.demand.account, now)[0] == shares.NICE
            ):
                continue
            applicant, waited_s = (
                shape.applicant(turn),
                now - self._pool.clusters[turn[1]].facts(turn[2]).status_since,
            )
            if waited_s < self._world.settings.hold_room_after or not self._is_whole(applicant):
                continue
            places = sorted(shape.places(self._pool, now), key=lambda place: _how_far_from_free(*place))
            wanted = placing.choose(self._world, applicant, places, now, if_empty=True)
            if wanted and any(machine is each for machine, _ in places for each in machines):
                reason = f"smaller jobs had passed it for {waited_s:.0f} s"
                return placing.hold_room(applicant, wanted, reason, True, now)
        return None

    def _is_whole(self, applicant: Applicant) -> bool:
        return is_whole(self._world, self._pool.clusters[applicant.job[0]])

    def _enqueue(self, stretch: Stretch, sample: Sample, now: float) -> None:
        # What may stop one cluster must not stop the like jobs of others that queue behind it.
        apart = stretch.cluster.is_parallel or self._is_quarantined_alone(stretch.cluster.number)
        if apart:
            sample = sample._replace(signature=(*sample.signature, stretch.cluster.number))
        shape = self._shapes.get(sample.signature) or self._shapes.setdefault(
            sample.signature, Shape(sample, now)
        )
        shape.enqueue(stretch)
        self._list(shape)

    def _is_quarantined_alone(self, cluster: int) -> bool:
        healths = self._world.healths.by_machine.values()
        return any(scope.cluster == cluster for health in healths for scope in health.quarantines)

    def regroup(self, now: float) -> None:
        self.roots = frozenset()
        self.machines_changed(now)

    def _judge_again(self, shapes: list[Shape], now: float) -> None:
        for shape in shapes:
            shape.judge_again(now)
            self._list(shape)

    def _list(self, shape: Shape) -> None:
        turn = shape.next_turn()
        if turn is None:
            shape.listed_as = None
            if self._shapes.get(shape.sample.signature) is shape:
                del self._shapes[shape.sample.signature]
        elif not shape.fits_nowhere and turn != shape.listed_as:
            shape.listed_as = turn
            lane = self._lanes.setdefault(shape.demand.account if shape.takes_slot else SLOTLESS, [])
            heapq.heappush(lane, (turn, next(tiebreak), shape))


def is_whole(world: World, cluster: Cluster) -> bool:
    """A parallel job can start only when every rank is idle and none is still stopping."""
    if not cluster.is_parallel:
        return True
    return cluster.count("idle") == cluster.queued and not any(
        job[0] == cluster.number for job in world.pool.runs
    )


def _how_far_from_free(machine: Machine, share: fit.Fit) -> float:
    return max(1 - machine.free(name) / amount for name, amount in share.amounts.items())
