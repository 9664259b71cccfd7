"""Matching idle jobs to machines, whenever either changes.

Jobs whose judged attributes are equal have one `Shape`, which is judged once against each machine. A shape
queues its jobs by priority, then by id, as ranges. Nothing is ever taken out of a queue: an entry
remembers the record its jobs had, and is skipped once they have another.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterator

from roost.events.models import JobMatched
from roost.formats.classad import Expr
from roost.services.scheduler import fit
from roost.services.scheduler.fit import Fit
from roost.services.scheduler.stretches import Sample, Stretch, split, stretches
from roost.services.state.pool import Pool
from roost.services.state.run import Machine

# Minus the priority, the cluster and the proc: lower goes first.
Turn = tuple[int, int, int]

_tiebreak = itertools.count()


class Shape:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.takes_slot = fit.takes_slot(sample.ad)
        self.volatile = sample.volatile or "DeferralTime" in sample.ad
        self.waiting: list[tuple[Turn, int, Stretch]] = []
        # The machines that could run it, best first; None until it is judged.
        self.fits: list[tuple[Machine, Fit]] | None = None
        self.listed_as: Turn | None = None

    def next_turn(self) -> Turn | None:
        while self.waiting:
            turn, _, stretch = self.waiting[0]
            proc = _first_unchanged(stretch, turn[2])
            if proc == turn[2]:
                return turn
            if proc is None:
                heapq.heappop(self.waiting)
            else:
                heapq.heapreplace(self.waiting, ((turn[0], turn[1], proc), next(_tiebreak), stretch))
        return None


class Matcher:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._roots: frozenset[str] = frozenset()
        self._machines_are_volatile = False
        self._shapes: dict[Hashable, Shape] = {}
        # Shapes that some machine may be able to run, by their next turn, with and without need of a slot.
        self._lanes: dict[bool, list[tuple[Turn, int, Shape]]] = {True: [], False: []}
        self.machines_changed()

    def offer(self, cluster: int, first: int, last: int) -> None:
        """Take up those of these jobs that are idle. Call whenever an idle job gets a new record."""
        found = self._pool.clusters.get(cluster)
        if found is None or found.manager or found.after or found.first("idle", first, last) is None:
            return
        for stretch in stretches(found, first, last):
            if stretch.record.facts.status == "idle" and (cluster, stretch.first) not in self._pool.runs:
                for alike, sample in split(self._pool, stretch, self._roots):
                    self._enqueue(alike, sample)

    def machines_changed(self) -> None:
        expressions = [
            value
            for machine in self._pool.machines.values()
            for value in machine.ad.values()
            if isinstance(value, Expr)
        ]
        self._machines_are_volatile = any(expression.volatile for expression in expressions)
        asked = {
            name for expression in expressions for scope, name in expression.references() if scope != "my"
        }
        roots = fit.JUDGED | asked | {"jobprio"}
        if roots == self._roots:
            for shape in list(self._shapes.values()):
                self._judge_again(shape)
            return
        self._roots, self._shapes, self._lanes = roots, {}, {True: [], False: []}
        for cluster in self._pool.clusters.values():
            self.offer(cluster.number, 0, len(cluster.records))

    def time_passed(self) -> None:
        for shape in list(self._shapes.values()):
            if shape.volatile or self._machines_are_volatile:
                self._judge_again(shape)
            elif shape.next_turn() is None:
                self._list(shape)

    def matches(self, now: float) -> Iterator[JobMatched]:
        """Each match must be applied before the next is asked for."""
        for takes_slot, lane in self._lanes.items():
            no_room: list[Shape] = []
            while lane and (not takes_slot or self._any_cpu_is_free()):
                turn, _, shape = heapq.heappop(lane)
                if turn != shape.listed_as:
                    continue
                shape.listed_as = None
                if shape.next_turn() != turn:
                    self._list(shape)
                elif place := self._place(shape, now):
                    yield self._match(turn, *place, now)
                    self._list(shape)
                elif shape.fits:
                    no_room.append(shape)
            for shape in no_room:
                self._list(shape)

    def _enqueue(self, stretch: Stretch, sample: Sample) -> None:
        shape = self._shapes.get(sample.signature) or self._shapes.setdefault(sample.signature, Shape(sample))
        priority = sample.ad.evaluate("JobPrio", now=stretch.record.facts.status_since)
        turn = (-priority if isinstance(priority, int) else 0, stretch.cluster.number, stretch.first)
        heapq.heappush(shape.waiting, (turn, next(_tiebreak), stretch))
        self._list(shape)

    def _judge_again(self, shape: Shape) -> None:
        shape.fits = None
        self._list(shape)

    def _list(self, shape: Shape) -> None:
        turn = shape.next_turn()
        if turn is None:
            shape.listed_as = None
            del self._shapes[shape.sample.signature]
        elif shape.fits != [] and turn != shape.listed_as:
            shape.listed_as = turn
            heapq.heappush(self._lanes[shape.takes_slot], (turn, next(_tiebreak), shape))

    def _any_cpu_is_free(self) -> bool:
        return any(machine.held_cpus < machine.offer.cpus for machine in self._pool.machines.values())

    def _place(self, shape: Shape, now: float) -> tuple[Machine, Fit] | None:
        if shape.fits is None:
            verdicts = [
                (machine, fit.judge(shape.sample.ad, machine, now))
                for machine in self._pool.machines.values()
            ]
            shape.fits = [(machine, verdict) for machine, verdict in verdicts if isinstance(verdict, Fit)]
            shape.fits.sort(key=lambda place: -place[1].rank)
        return next((place for place in shape.fits if fit.lack_of_room(place[1], place[0]) is None), None)

    def _match(self, turn: Turn, machine: Machine, share: Fit, now: float) -> JobMatched:
        _, cluster, proc = turn
        record = self._pool.clusters[cluster].queued_record(proc)
        taken = {run.match.slot for run in machine.runs.values()}
        return JobMatched(
            occurred_at=now,
            cluster=cluster,
            proc=proc,
            run=record.facts.runs + 1,
            machine=machine.name,
            slot=next(slot for slot in itertools.count(1) if slot not in taken) if share.cpus else 0,
            cpus=share.cpus,
            memory_mb=share.memory_mb,
            disk_kb=share.disk_kb,
            checkpoint=record.checkpoint,
        )


def _first_unchanged(stretch: Stretch, start: int) -> int | None:
    cluster = stretch.cluster
    proc = cluster.first("idle", start, stretch.last)
    while proc is not None and cluster.records[proc] is not stretch.record:
        proc = cluster.first("idle", proc + 1, stretch.last)
    return proc
