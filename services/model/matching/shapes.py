"""Idle jobs, grouped so that like ones are judged once.

Jobs whose judged attributes are equal have one `Shape`, which queues them by id, as ranges. Nothing is ever
taken out of a queue: an entry remembers the record its jobs had, and is skipped once they have another.
"""

import heapq
import itertools
import math
from collections.abc import Collection, Iterator

from roost.services.model.job_spans import JobSpan, Sample
from roost.services.model.matching import fit, holdups
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.candidates import Openings, Place, Places, lacking
from roost.services.model.matching.fit import Fit
from roost.services.model.matching.tree import Node
from roost.services.model.pool import Pool
from roost.services.model.run import Amounts, Job, Machine
from roost.services.model.world import World

# Minus the priority, the cluster and the proc: within an account, lower goes first.
Turn = tuple[int, int, int]

_tiebreak = itertools.count()


class Shape(Node):
    """Its key is the turn of its next job, or None once it has no jobs."""

    def __init__(self, sample: Sample, openings: Openings, now: float) -> None:
        self.sample = sample
        self.demand = Demand.of(sample.ad, now)
        self.takes_slot = fit.takes_slot(sample.ad)
        self._waiting: list[tuple[Job, int, JobSpan]] = []
        self.places = Places(sample.ad, openings)
        # Once it is passed: the machines that its holdups keep it from, or None for all.
        self._kept_from: Collection[str] | None = None
        self._waits_for_room = False
        self.is_new = True

    @property
    def job(self) -> Job:
        return self.key[1], self.key[2]

    @property
    def applicant(self) -> Applicant:
        return Applicant(self.job, self.demand)

    @property
    def idle_since(self) -> float:
        return self._waiting[0][2].record.facts.status_since

    def enqueue(self, span: JobSpan) -> None:
        heapq.heappush(self._waiting, ((span.cluster.number, span.first), next(_tiebreak), span))

    def next_turn(self) -> Turn | None:
        while self._waiting:
            (cluster, first), _, span = self._waiting[0]
            proc = _first_unchanged(span, first)
            if proc == first:
                return -self.demand.priority, cluster, proc
            if proc is None:
                heapq.heappop(self._waiting)
            else:
                heapq.heapreplace(self._waiting, ((cluster, proc), next(_tiebreak), span))
        return None

    def pass_over(self, world: World, openings: Openings, now: float) -> None:
        """Its next job cannot start. Note what must change before it is tried again."""
        applicant = self.applicant
        self.passed_at, self._kept_from, self.is_new = openings.last_note, None, False
        self.holdups = holdups.everywhere(world, applicant, now)
        self._waits_for_room = not self.holdups
        if self._waits_for_room:
            places = self.places.with_room(now)
            found = {place[0].name: holdups.on(world, applicant, place, now) for place in places}
            if all(found.values()):
                self.holdups = holdups.least(found.values())
                self._kept_from = tuple(found) if self.takes_slot else None
            else:
                # A machine would take it, so it is parallel, and its signature ends in its cluster.
                self.holdups = holdups.of_ranks(
                    world, applicant, self.sample.signature[:-1], self.places, now
                )

    def shortage(self, machine: Machine, now: float) -> Amounts | None:
        if self._kept_from is None or machine.name in self._kept_from:
            return {}
        share = self.places.on(machine, now)
        return (lacking(machine, share) or None) if share else {}

    def waiting_since(self, machine: Machine, now: float) -> float:
        return self.idle_since if self._waits_for_room and self.places.on(machine, now) else math.inf

    def judge_again(self, openings: Openings, now: float) -> None:
        self.places = Places(self.sample.ad, openings)
        if self.sample.volatile:
            self.demand = Demand.of(self.sample.ad, now)._replace(priority=self.demand.priority)


def places_for(demand: Demand, pool: Pool, now: float) -> Iterator[Place]:
    """The machines that could run a job, judged afresh and only as they are asked for."""
    verdicts = ((machine, fit.judge(demand.ad, machine, now)) for machine in pool.machines.values())
    return ((machine, verdict) for machine, verdict in verdicts if isinstance(verdict, Fit))


def _first_unchanged(span: JobSpan, start: int) -> int | None:
    cluster = span.cluster
    proc = cluster.first("idle", start, span.last)
    while proc is not None and cluster.records[proc] is not span.record:
        proc = cluster.first("idle", proc + 1, span.last)
    return proc
