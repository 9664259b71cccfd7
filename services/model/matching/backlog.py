"""The idle jobs that the matcher chooses from, kept in step with the queue, the machines and the time."""

import heapq
from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from roost.formats.classad import ClassAd
from roost.services.model.cluster import Cluster
from roost.services.model.job_spans import JobSpan, Sample, sample, spans, split
from roost.services.model.matching import admission, links
from roost.services.model.matching.candidates import Openings, Places
from roost.services.model.matching.fit import Interests
from roost.services.model.matching.lanes import Lanes
from roost.services.model.matching.shapes import Shape, Turn
from roost.services.model.matching.tree import Tree
from roost.services.model.run import Machine
from roost.services.model.world import World

# Shapes whose verdicts depend on the time take turns, so many in a tick.
MAX_JUDGED_AGAIN = 200
MAX_JOBS_PER_STEP = 10_000

# By signature.
Shapes = dict[Hashable, Shape]


class Backlog:
    def __init__(self, world: World, openings: Openings) -> None:
        self._world, self._pool, self._openings = world, world.pool, openings
        self.regroup()

    def regroup(self) -> None:
        self.interests = Interests()
        for machine in self._pool.machines.values():
            self.interests.add(machine)
        healths = self._world.healths.by_machine.values()
        self._quarantined = {scope.cluster for health in healths for scope in health.quarantines}
        # A shape is in one of these two unless it is known to fit no machine.
        self.lanes, self.slotless = Lanes(self._world), Tree[Shape]()
        self.urgent: Shapes = {}
        self.for_slurm: Shapes = {}
        self._shapes: Shapes = {}
        self._volatile: Shapes = {}
        self._avoiding: Shapes = {}
        self._by_reads: dict[frozenset[str], Shapes] = {}
        # By the cluster and the proc of each shape's next job.
        self._by_next_job: dict[int, dict[int, Shape]] = {}
        self._to_judge_again: list[Shape] = []
        # These two name jobs by a cluster and its first and last procs.
        self._offered: deque[tuple[int, int, int]] = deque()
        # Jobs that back off, by when they may run again.
        self._resting: list[tuple[float, int, int, int]] = []
        for cluster in self._pool.clusters.values():
            self.offer(cluster.number, 0, len(cluster.records))

    def jobs_changed(self, number: int, first: int, last: int) -> None:
        """Call whenever a job that was or is idle gets a new record, or leaves."""
        if next_jobs := self._by_next_job.get(number):
            procs = range(first, last + 1)
            fewer: Iterable[int] = procs if len(procs) < len(next_jobs) else next_jobs
            for shape in [next_jobs[proc] for proc in fewer if proc in procs and proc in next_jobs]:
                self._list(shape)
        self.offer(number, first, last)

    def offer(self, number: int, first: int, last: int) -> None:
        """Those of these jobs that are idle are to be taken in."""
        cluster = self._pool.clusters.get(number)
        if cluster and cluster.first("idle", first, last) is not None:
            self._offered.append((number, first, min(last, len(cluster.records) - 1)))

    def take_in(self, now: float, most: int) -> int:
        """Sort offered jobs into shapes, in about `most` steps at most. Returns how many it took."""
        steps = 0
        while self._offered and steps < most:
            number, first, last = self._offered.popleft()
            done = min(last, first + MAX_JOBS_PER_STEP - 1)
            for alike, example in self._idle(number, first, done, now):
                self._enqueue(alike, example, now)
                if (steps := steps + 1) >= most and not alike.cluster.is_parallel:
                    done = alike.last
                    break
            if done < last:
                self._offered.appendleft((number, done + 1, last))
        return steps

    def _idle(self, number: int, first: int, last: int, now: float) -> Iterator[tuple[JobSpan, Sample]]:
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
                else:
                    yield from split(self._pool, span, self.interests.roots)

    def machine_joined(self, machine: Machine, now: float) -> None:
        roots = self.interests.roots
        self.interests.add(machine)
        self._judge_again(machine, list(self._shapes.values()) if roots == self.interests.roots else [], now)
        if roots != self.interests.roots:
            self.regroup()

    def attributes_changed(self, machine: Machine, names: set[str], now: float) -> bool:
        """Some of a machine's live attributes have new values. Returns whether that can matter."""
        is_for_all = not names.isdisjoint(self.interests.reads)
        groups = [each for reads, each in self._by_reads.items() if is_for_all or not names.isdisjoint(reads)]
        if groups:
            self._judge_again(machine, [shape for each in groups for shape in each.values()], now)
        return bool(groups)

    def time_passed(self, now: float) -> None:
        # A job may have been offered more than once while it rested.
        rested = set()
        while self._resting and self._resting[0][0] <= now:
            rested.add(heapq.heappop(self._resting)[1:])
        for jobs in sorted(rested):
            self.offer(*jobs)
        if not self._to_judge_again:
            volatile = self._shapes if self.interests.are_volatile else self._volatile
            self._to_judge_again = list(reversed(volatile.values()))
        for shape in self._to_judge_again[-MAX_JUDGED_AGAIN:]:
            if shape.key:
                shape.judge_again(self._openings, now)
                self._list(shape)
        del self._to_judge_again[-MAX_JUDGED_AGAIN:]

    def places(self, ad: ClassAd, cluster: Cluster) -> Places:
        shape = self._shapes.get(self._kept_apart(sample(ad, self.interests.roots), cluster).signature)
        return shape.places if shape else Places(ad, self._openings)

    def set_aside(self, shape: Shape) -> None:
        """It has been found to fit no machine."""
        self._list(shape)

    def stranded(self, now: float) -> Iterator[JobSpan]:
        """Jobs that avoid some machines, and now have no other. Each must be changed before the next."""
        for shape in list(self._avoiding.values()):
            while shape.key and self._is_stranded(shape, now):
                cluster, proc = self._pool.clusters[shape.job[0]], shape.job[1]
                record = cluster.queued_record(proc)
                if not record.edits.get("AvoidMachines"):
                    break  # Its own description names them.
                yield JobSpan(cluster, proc, proc, record)

    def _is_stranded(self, shape: Shape, now: float) -> bool:
        applicant, places = shape.applicant, shape.places.every(now)
        return all(admission.policy_obstacle(self._world, applicant, machine, now) for machine, _ in places)

    def _enqueue(self, span: JobSpan, example: Sample, now: float) -> None:
        example = self._kept_apart(example, span.cluster)
        if (shape := self._shapes.get(example.signature)) is None:
            shape = Shape(example, self._openings, now)
            self._by_reads.setdefault(example.reads, {})
            for index in self._indexes(shape):
                index[example.signature] = shape
        shape.enqueue(span)
        self._list(shape)

    def _indexes(self, shape: Shape) -> list[Shapes]:
        special = (
            (self._volatile, shape.sample.volatile),
            (self._avoiding, shape.demand.avoids),
            (self.urgent, shape.sample.ad.get("Urgent") is True),
            (self.for_slurm, links.is_for_slurm(shape.sample.ad)),
        )
        return [self._shapes, self._by_reads[shape.sample.reads], *(index for index, has in special if has)]

    def _kept_apart(self, example: Sample, cluster: Cluster) -> Sample:
        """What may stop one cluster must not stop the like jobs of others that queue behind it."""
        if cluster.is_parallel or cluster.number in self._quarantined:
            return example._replace(signature=(*example.signature, cluster.number))
        return example

    def _judge_again(self, machine: Machine, shapes: list[Shape], now: float) -> None:
        self._openings.note(machine.name)
        for shape in shapes:
            shape.places.judge_again(machine, now)
            self._list(shape)

    def _list(self, shape: Shape) -> None:
        """Put it where its next job and its places say, and forget that it was passed."""
        line = self.lanes if shape.takes_slot else self.slotless
        turn, has_places = shape.next_turn(), not shape.places.are_known_to_be_none
        shape.forget()
        if shape.parent and (turn != shape.key or not has_places):
            line.remove(shape)
        if turn != shape.key:
            self._move(shape, turn)
        if turn and has_places and not shape.parent:
            line.add(shape)

    def _move(self, shape: Shape, turn: Turn | None) -> None:
        if shape.key:
            number, proc = shape.job
            del self._by_next_job[number][proc]
            if not self._by_next_job[number]:
                del self._by_next_job[number]
        shape.key = turn
        if turn:
            self._by_next_job.setdefault(turn[1], {})[turn[2]] = shape
            return
        for index in self._indexes(shape):
            del index[shape.sample.signature]
        if not self._by_reads[shape.sample.reads]:
            del self._by_reads[shape.sample.reads]
