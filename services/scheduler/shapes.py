"""Idle jobs, grouped so that like ones are judged once.

Jobs whose judged attributes are equal have one `Shape`, which queues them by id, as ranges. Nothing is ever
taken out of a queue: an entry remembers the record its jobs had, and is skipped once they have another.
"""

import heapq
import itertools

from roost.services.scheduler import fit
from roost.services.scheduler.admission import Applicant, Demand
from roost.services.scheduler.fit import Fit, Obstacle
from roost.services.scheduler.stretches import Sample, Stretch
from roost.services.state.pool import Pool
from roost.services.state.run import Job, Machine

# Minus the priority, the cluster and the proc: within an account, lower goes first.
Turn = tuple[int, int, int]
Place = tuple[Machine, Fit]

tiebreak = itertools.count()


class Shape:
    def __init__(self, sample: Sample, now: float) -> None:
        self.sample = sample
        self.demand = Demand.of(sample.ad, now)
        self.takes_slot = fit.takes_slot(sample.ad)
        self.listed_as: Turn | None = None
        self._waiting: list[tuple[Job, int, Stretch]] = []
        self._places: list[Place] | None = None

    @property
    def fits_nowhere(self) -> bool:
        return self._places == []

    def enqueue(self, stretch: Stretch) -> None:
        heapq.heappush(self._waiting, ((stretch.cluster.number, stretch.first), next(tiebreak), stretch))

    def next_turn(self) -> Turn | None:
        while self._waiting:
            (cluster, first), _, stretch = self._waiting[0]
            proc = _first_unchanged(stretch, first)
            if proc == first:
                return -self.demand.priority, cluster, proc
            if proc is None:
                heapq.heappop(self._waiting)
            else:
                heapq.heapreplace(self._waiting, ((cluster, proc), next(tiebreak), stretch))
        return None

    def applicant(self, turn: Turn) -> Applicant:
        return Applicant(turn[1:], self.demand)

    def places(self, pool: Pool, now: float) -> list[Place]:
        """The machines that could run it, best first."""
        if self._places is None:
            self._places = places_for(self.demand, pool, now)
        return self._places

    def judge_again(self, now: float) -> None:
        self._places = None
        if self.sample.volatile:
            self.demand = Demand.of(self.sample.ad, now)._replace(priority=self.demand.priority)


def places_for(demand: Demand, pool: Pool, now: float) -> list[Place]:
    verdicts = ((machine, fit.judge(demand.ad, machine, now)) for machine in pool.machines.values())
    places = [(machine, verdict) for machine, verdict in verdicts if not isinstance(verdict, Obstacle)]
    return sorted(places, key=lambda place: -place[1].rank)


def _first_unchanged(stretch: Stretch, start: int) -> int | None:
    cluster = stretch.cluster
    proc = cluster.first("idle", start, stretch.last)
    while proc is not None and cluster.records[proc] is not stretch.record:
        proc = cluster.first("idle", proc + 1, stretch.last)
    return proc
