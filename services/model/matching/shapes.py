"""Idle jobs, grouped so that like ones are judged once.

Jobs whose judged attributes are equal have one `Shape`, which queues them by id, as ranges. Nothing is ever
taken out of a queue: an entry remembers the record its jobs had, and is skipped once they have another.
"""

import heapq
import itertools
from collections.abc import Iterator

from roost.services.model.job_spans import JobSpan, Sample
from roost.services.model.matching import fit
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.candidates import Openings, Place, Places
from roost.services.model.matching.fit import Fit
from roost.services.model.pool import Pool
from roost.services.model.run import Job

# Minus the priority, the cluster and the proc: within an account, lower goes first.
Turn = tuple[int, int, int]

tiebreak = itertools.count()


class Shape:
    def __init__(self, sample: Sample, openings: Openings, now: float) -> None:
        self.sample = sample
        self.demand = Demand.of(sample.ad, now)
        self.takes_slot = fit.takes_slot(sample.ad)
        self.listed_as: Turn | None = None
        self._waiting: list[tuple[Job, int, JobSpan]] = []
        self.places = Places(sample.ad, openings)

    def enqueue(self, span: JobSpan) -> None:
        heapq.heappush(self._waiting, ((span.cluster.number, span.first), next(tiebreak), span))

    def next_turn(self) -> Turn | None:
        while self._waiting:
            (cluster, first), _, span = self._waiting[0]
            proc = _first_unchanged(span, first)
            if proc == first:
                return -self.demand.priority, cluster, proc
            if proc is None:
                heapq.heappop(self._waiting)
            else:
                heapq.heapreplace(self._waiting, ((cluster, proc), next(tiebreak), span))
        return None

    def applicant(self, turn: Turn) -> Applicant:
        return Applicant(turn[1:], self.demand)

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
