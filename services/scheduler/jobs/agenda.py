"""When each job's policy is looked at.

A running job is looked at in every tick. One that waits is looked at when it has changed, and then not until
the clock could tip one of its expressions. Those looks are taken a few at a time, so that however many jobs
wait, the limits of running ones are enforced on time.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.protocol.selection import MAX_NUMBER, merge_ranges
from roost.services.model.cluster import Record
from roost.services.model.job_spans import JobSpan, spans
from roost.services.model.pool import Pool
from roost.services.model.run import Job
from roost.services.scheduler.jobs import policy
from roost.services.scheduler.jobs.policy import Finding

# From each of the queues.
MAX_LOOKS_AT_ONCE = 200
MAX_JOBS_PER_ENTRY = 10_000


class Entry(NamedTuple):
    """It stands for those of these jobs that still have the record."""

    due: float
    order: int
    cluster: int
    first: int
    last: int
    record: Record


class Agenda:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._order = pool, itertools.count()
        self._changed = {number: [(0, MAX_NUMBER)] for number in pool.clusters}
        # Jobs that have a run or manage a workflow. They change without getting a new record.
        self._at_work: set[Job] = set()
        # Heaps. Expressions that cannot be foreseen take turns, and so delay only each other.
        self._new: list[Entry] = []
        self._foreseen: list[Entry] = []
        self._unforeseen: list[Entry] = []
        self._size_when_pruned = 0
        self.is_behind = False

    def jobs_changed(self, number: int, first: int, last: int) -> None:
        self._changed.setdefault(number, []).append((first, last))

    def tick(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied before the next is asked for."""
        pool = self._pool
        self._take_in_changes(now)
        self._at_work = {job for job in self._at_work if job in pool.runs or pool.manager(job[0])}
        at_work = (
            span for number, proc in self._at_work for span in spans(pool.clusters[number], proc, proc)
        )
        found = [finding for span in at_work for finding in policy.review(pool, span, now)]
        found += self._look(self._unforeseen, now)
        yield from policy.enforce_all(pool, found + self._catch_up(now), now)

    def go_on(self, now: float) -> Iterator[ev.Event]:
        if self.is_behind:
            yield from policy.enforce_all(self._pool, self._catch_up(now), now)

    def _catch_up(self, now: float) -> list[Finding]:
        due = self._look(self._foreseen, now)
        found = due + self._look(self._new, now)
        # Looks that find nothing wait for the next tick, or they could take all the time.
        is_fruitful = len(due) == MAX_LOOKS_AT_ONCE and any(finding.verdict for finding in due)
        self.is_behind = bool(self._new) or is_fruitful
        return found

    def _take_in_changes(self, now: float) -> None:
        changed, self._changed = self._changed, {}
        for number, ranges in changed.items():
            if (cluster := self._pool.clusters.get(number)) and cluster.may_have(*policy.TIMED):
                for span in (each for procs in merge_ranges(ranges) for each in spans(cluster, *procs)):
                    if cluster.manager or (number, span.first) in self._pool.runs:
                        self._at_work.add((number, span.first))
                        continue
                    for first in range(span.first, span.last + 1, MAX_JOBS_PER_ENTRY):
                        last = min(span.last, first + MAX_JOBS_PER_ENTRY - 1)
                        self._enter(self._new, now, span._replace(first=first, last=last))
        # An entry for a day from now would outlast jobs that are soon done.
        if len(self._foreseen) > 2 * self._size_when_pruned:
            self._foreseen = [entry for entry in self._foreseen if self._may_stand(entry)]
            heapq.heapify(self._foreseen)
            self._size_when_pruned = len(self._foreseen)

    def _look(self, queue: list[Entry], now: float) -> list[Finding]:
        found: list[Finding] = []
        while queue and queue[0].due <= now and len(found) < MAX_LOOKS_AT_ONCE:
            entry = heapq.heappop(queue)
            reviews = (policy.review(self._pool, span, now) for span in self._unchanged(entry))
            found += itertools.islice(itertools.chain.from_iterable(reviews), MAX_LOOKS_AT_ONCE - len(found))
            if len(found) == MAX_LOOKS_AT_ONCE and (done := found[-1].jobs.last) < entry.last:
                heapq.heappush(queue, entry._replace(first=done + 1, due=now, order=next(self._order)))
        for jobs, verdict, steady_s in found:
            if verdict is None and steady_s < math.inf:
                due = int(now) + steady_s if steady_s else math.nextafter(now, math.inf)
                self._enter(self._foreseen if steady_s else self._unforeseen, due, jobs)
        return found

    def _enter(self, queue: list[Entry], due: float, span: JobSpan) -> None:
        entry = Entry(due, next(self._order), span.cluster.number, span.first, span.last, span.record)
        heapq.heappush(queue, entry)

    def _unchanged(self, entry: Entry) -> list[JobSpan]:
        cluster = self._pool.clusters.get(entry.cluster)
        found = spans(cluster, entry.first, entry.last) if cluster else []
        return [span for span in found if span.record is entry.record]

    def _may_stand(self, entry: Entry) -> bool:
        cluster = self._pool.clusters.get(entry.cluster)
        return cluster is not None and entry.record in cluster.records[entry.first : entry.last + 1]
