"""Matching idle jobs to machines, whenever either changes.

Each account has a lane of its shapes, by their next turn. A round serves the account that stands best, again
and again, until no cpu is free or no lane has a job that can start.
"""

import heapq
from collections.abc import Hashable, Iterator

from roost.events import models as ev
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import JobSpan, Sample, sample, spans, split
from roost.services.model.matching import admission, fair_share, fit, placement
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.candidates import Openings, Place, Places
from roost.services.model.matching.fit import Interests
from roost.services.model.matching.shapes import Shape, Turn, tiebreak
from roost.services.model.run import Machine
from roost.services.model.world import World

# Jobs that need no slot are not shared out, and have one lane.
SLOTLESS = ""
# Of each account, so many shapes are looked at for preemption.
MAX_BLOCKED_PER_LANE = 10
# A longer round would keep the scheduler from its heartbeats and its lease.
MAX_STARTS_PER_ROUND = 1000
# So many shapes are looked at in a tick, to drop those whose jobs have left.
SHAPES_SWEPT = 1000

Lane = list[tuple[Turn, int, Shape]]


class Matcher:
    def __init__(self, world: World, now: float) -> None:
        self._world, self._pool = world, world.pool
        self.openings = Openings(self._pool)
        for name in self._pool.machines:
            self.openings.note(name)
        self._starts_left = MAX_STARTS_PER_ROUND
        self.regroup(now)

    @property
    def roots(self) -> frozenset[str]:
        return self._interests.roots

    @property
    def is_cut_short(self) -> bool:
        """If so, no job starts until the next `begin_round`."""
        return self._starts_left <= 0

    def begin_round(self) -> None:
        self._starts_left = MAX_STARTS_PER_ROUND

    def regroup(self, now: float) -> None:
        self._interests = Interests()
        for machine in self._pool.machines.values():
            self._interests.add(machine)
        healths = self._world.healths.by_machine.values()
        self._quarantined = {scope.cluster for health in healths for scope in health.quarantines}
        self._shapes: dict[Hashable, Shape] = {}
        # Those that time may change or strand.
        self._watched: dict[Hashable, Shape] = {}
        self._unswept: list[Shape] = []
        self._read_by_shapes: set[str] = set()
        self._lanes: dict[str, Lane] = {}
        # Jobs that back off, by when they may run again, as a cluster and its first and last procs.
        self._resting: list[tuple[float, int, int, int]] = []
        for cluster in self._pool.clusters.values():
            self.offer(cluster.number, 0, len(cluster.records), now)

    def offer(self, number: int, first: int, last: int, now: float) -> None:
        """Take up those of these jobs that are idle. Call whenever an idle job gets a new record."""
        cluster = self._pool.clusters.get(number)
        if cluster is None or cluster.manager or cluster.after or cluster.first("idle", first, last) is None:
            return
        if cluster.is_parallel:
            # Its first rank stands in line for all.
            first = last = cluster.queued_ranges()[0][0]
        for span in spans(cluster, first, last):
            if span.status == "idle" and self._pool.may_run(number, span.first):
                if left_s := self._pool.backoff_left_s(span.record, now):
                    heapq.heappush(self._resting, (now + left_s, number, span.first, span.last))
                    continue
                for alike, example in split(self._pool, span, self.roots):
                    self._enqueue(alike, example, now)

    def machine_joined(self, machine: Machine, now: float) -> None:
        roots = self.roots
        self._interests.add(machine)
        self._judge_again(machine, list(self._shapes.values()) if roots == self.roots else [], now)
        if roots != self.roots:
            self.regroup(now)

    def attributes_changed(self, machine: Machine, names: set[str], now: float) -> bool:
        """Some of a machine's live attributes have new values. Returns whether that can matter."""
        if not names.isdisjoint(self._interests.reads):
            shapes = list(self._shapes.values())
        elif not names.isdisjoint(self._read_by_shapes):
            shapes = [shape for shape in self._shapes.values() if not names.isdisjoint(shape.sample.reads)]
        else:
            return False
        self._judge_again(machine, shapes, now)
        return bool(shapes)

    def time_passed(self, now: float) -> None:
        # A job may have been offered more than once while it rested.
        rested = set()
        while self._resting and self._resting[0][0] <= now:
            rested.add(heapq.heappop(self._resting)[1:])
        for jobs in sorted(rested):
            self.offer(*jobs, now)
        is_any_volatile = self._interests.are_volatile
        for shape in list((self._shapes if is_any_volatile else self._watched).values()):
            if is_any_volatile or shape.sample.volatile:
                shape.judge_again(self.openings, now)
                self._list(shape)
        self._unswept = self._unswept or list(self._shapes.values())
        for shape in self._unswept[-SHAPES_SWEPT:]:
            if shape.places.are_known_to_be_none:
                self._list(shape)
        del self._unswept[-SHAPES_SWEPT:]

    def matches(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied before the next is asked for."""
        yield from self._serve_holds(now)
        passed: list[Shape] = []
        while self._lanes.get(SLOTLESS):
            yield from self._serve(self._lanes[SLOTLESS], passed, now)
        while not self.is_cut_short and self.openings.exist():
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

    def first_in_line(self, now: float) -> tuple[Applicant, Places] | None:
        """The job that the next free room would be offered to, if only one account has any waiting."""
        lanes = [lane for account, lane in self._lanes.items() if lane and account != SLOTLESS]
        while len(lanes) == 1 and (lane := lanes[0]):
            turn, _, shape = lane[0]
            if turn == shape.listed_as == shape.next_turn() and shape.places.exist(now):
                return shape.applicant(turn), shape.places
            heapq.heappop(lane)
            if turn == shape.listed_as:
                shape.listed_as = None
                self._list(shape)
        return None

    def stranded(self, now: float) -> Iterator[JobSpan]:
        """Jobs that avoid some machines, and now have no other. Each must be changed before the next."""
        for shape in [shape for shape in self._watched.values() if shape.demand.avoids]:
            while (turn := shape.next_turn()) and self._is_stranded(shape.applicant(turn), shape, now):
                cluster, proc = self._pool.clusters[turn[1]], turn[2]
                record = cluster.queued_record(proc)
                if not record.edits.get("AvoidMachines"):
                    break  # Its own description names them.
                yield JobSpan(cluster, proc, proc, record)

    def _is_stranded(self, applicant: Applicant, shape: Shape, now: float) -> bool:
        machines = (machine for machine, _ in shape.places.every(now))
        return all(admission.policy_obstacle(self._world, applicant, machine, now) for machine in machines)

    def blocked(self, now: float) -> Iterator[tuple[Applicant, list[Place]]]:
        """The first jobs of each account, best first, that still wait and might preempt a run."""
        if self.is_cut_short:
            return
        self._lanes = {account: lane for account, lane in self._lanes.items() if lane}
        for account in sorted(self._lanes.keys() - {SLOTLESS}, key=lambda each: self._standing(each, now)):
            entries = heapq.nsmallest(4 * MAX_BLOCKED_PER_LANE, self._lanes[account])
            shapes = [shape for turn, _, shape in entries if turn == shape.listed_as]
            for shape in list(dict.fromkeys(shapes))[:MAX_BLOCKED_PER_LANE]:
                may_preempt = self._interests.rank_jobs or fair_share.may_preempt(
                    self._world, shape.demand.ad, shape.demand.account, now
                )
                if may_preempt and (turn := shape.next_turn()) and shape.places.exist(now):
                    yield shape.applicant(turn), shape.places.best_first(now)

    def _standing(self, account: str, now: float) -> tuple[fair_share.Standing, tuple[int, int]]:
        return fair_share.standing(self._world, account, now), self._lanes[account][0][0][1:]

    def _serve(self, lane: Lane, passed: list[Shape], now: float) -> Iterator[ev.Event]:
        turn, _, shape = heapq.heappop(lane)
        if turn != shape.listed_as:
            return
        shape.listed_as = None
        if shape.next_turn() != turn:
            self._list(shape)
            return
        applicant = shape.applicant(turn)
        if not shape.places.exist(now):
            return
        chosen = self._choose(applicant, shape.places, now)
        if chosen and (hold := self._room_for_passed(passed, chosen, now)):
            yield hold
            chosen = self._choose(applicant, shape.places, now)
        if chosen:
            self._starts_left -= len(chosen)
            yield from placement.start(self._world, applicant, chosen, now)
            self._list(shape)
        else:
            passed.append(shape)

    def _choose(self, applicant: Applicant, places: Places, now: float) -> list[Place] | None:
        if not self._is_whole(applicant):
            return None
        return placement.choose(self._world, applicant, places.with_room(now), now)

    def _serve_holds(self, now: float) -> Iterator[ev.Event]:
        for hold in self._world.claims.holds(self._pool):
            cluster = self._pool.clusters[hold.cluster]
            ad = cluster.ad(hold.proc)
            applicant = Applicant((hold.cluster, hold.proc), Demand.of(ad, now))
            shape = self._shapes.get(self._kept_apart(sample(ad, self.roots), cluster).signature)
            places = shape.places if shape else Places(ad, self.openings)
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
                or fair_share.standing(self._world, shape.demand.account, now)[0] == fair_share.NICE
            ):
                continue
            applicant, waited_s = (
                shape.applicant(turn),
                now - self._pool.clusters[turn[1]].facts(turn[2]).status_since,
            )
            if waited_s < self._world.settings.hold_room_after or not self._is_whole(applicant):
                continue
            is_rival = any(shape.places.on(machine, now) for machine in machines)
            if not is_rival or placement.is_barred(self._world, applicant, now):
                continue
            places = sorted(shape.places.best_first(now), key=lambda place: _how_far_from_free(*place))
            if wanted := placement.choose(self._world, applicant, places, now, if_empty=True):
                reason = f"smaller jobs had passed it for {waited_s:.0f} s"
                return placement.hold_room(applicant, wanted, reason, True, now)
        return None

    def _is_whole(self, applicant: Applicant) -> bool:
        return is_whole(self._world, self._pool.clusters[applicant.job[0]])

    def _enqueue(self, span: JobSpan, example: Sample, now: float) -> None:
        example = self._kept_apart(example, span.cluster)
        if (shape := self._shapes.get(example.signature)) is None:
            shape = self._shapes[example.signature] = Shape(example, self.openings, now)
            self._read_by_shapes |= example.reads
            if example.volatile or shape.demand.avoids:
                self._watched[example.signature] = shape
        shape.enqueue(span)
        self._list(shape)

    def _kept_apart(self, example: Sample, cluster: Cluster) -> Sample:
        """What may stop one cluster must not stop the like jobs of others that queue behind it."""
        if cluster.is_parallel or cluster.number in self._quarantined:
            return example._replace(signature=(*example.signature, cluster.number))
        return example

    def _judge_again(self, machine: Machine, shapes: list[Shape], now: float) -> None:
        self.openings.note(machine.name)
        for shape in shapes:
            shape.places.judge_again(machine, now)
            self._list(shape)

    def _list(self, shape: Shape) -> None:
        turn = shape.next_turn()
        if turn is None:
            shape.listed_as = None
            if self._shapes.get(shape.sample.signature) is shape:
                del self._shapes[shape.sample.signature]
                self._watched.pop(shape.sample.signature, None)
        elif not shape.places.are_known_to_be_none and turn != shape.listed_as:
            shape.listed_as = turn
            lane = self._lanes.setdefault(shape.demand.account if shape.takes_slot else SLOTLESS, [])
            heapq.heappush(lane, (turn, next(tiebreak), shape))


def is_whole(world: World, cluster: Cluster) -> bool:
    """A parallel job can start only when every rank is idle and none is still stopping."""
    if not cluster.is_parallel:
        return True
    return cluster.count("idle") == cluster.queued and all(
        world.pool.may_run(cluster.number, proc) for proc in range(len(cluster.records))
    )


def _how_far_from_free(machine: Machine, share: fit.Fit) -> float:
    return max(1 - machine.free(name) / amount for name, amount in share.amounts.items())
