"""The live state: the queue, the machines and the runs. `Pool` adds the folds that change it.

A job is dropped as it leaves the queue, so the state costs what is live, not what is history.
"""

from collections import Counter
from collections.abc import Iterator

from roost.events import models as ev
from roost.protocol.selection import JobRange, Selection, from_ranges
from roost.services.model.cluster import Cluster, Manager, Record
from roost.services.model.instances import Instances
from roost.services.model.run import Machine, Run


class PoolState:
    def __init__(self) -> None:
        self.clusters: dict[int, Cluster] = {}
        self.machines: dict[str, Machine] = {}
        # A job has at most one live run.
        self.runs: dict[tuple[int, int], Run] = {}
        # Closed runs whose outputs could not land. Releasing the job delivers them.
        self.undelivered: dict[tuple[int, int], Run] = {}
        # Clusters that wait for other jobs: by the cluster of those, or None for a range, and by their own.
        self.dependents: dict[int | None, dict[int, Cluster]] = {}
        self.instances = Instances(self.machines)
        self.next_cluster = 1
        # Those that are queued, withheld, or described in an open submission.
        self.jobs_by_owner: Counter[str] = Counter()
        # Who revoked each user and machine, by kind and name.
        self.revoked: dict[tuple[str, str], str] = {}
        self.stepped_s = 0.0

    def steady(self, at: float) -> float:
        """A time with the clock's steps taken out."""
        return at - self.stepped_s

    def backoff_left_s(self, record: Record, now: float) -> float:
        """Of an idle job. A step of the clock ends the wait, which it might otherwise stretch by hours."""
        backoff = record.backoff
        if backoff is None or not backoff.wait_s or backoff.stepped_s != self.stepped_s:
            return 0.0
        return max(0.0, record.facts.status_since + backoff.wait_s - now)

    def run_with_outputs(self, cluster: int, proc: int, number: int) -> Run | None:
        """A run whose outputs may still land: a live one, or one whose outputs are undelivered."""
        run = self.runs.get((cluster, proc)) or self.undelivered.get((cluster, proc))
        return run if run is not None and run.match.run == number else None

    def may_run(self, cluster: int, proc: int) -> bool:
        """Whether its last run is over and done with."""
        return (cluster, proc) not in self.runs and (cluster, proc) not in self.undelivered

    def undelivered_among(self, cluster: int, procs: ev.ProcRanges) -> list[Run]:
        jobs = ((cluster, proc) for proc in from_ranges(procs)) if self.undelivered else ()
        return [self.undelivered[job] for job in jobs if job in self.undelivered]

    def live_run(self, event: ev.RunEvent) -> Run | None:
        run = self.runs.get((event.cluster, event.proc))
        return run if run is not None and run.match.run == event.run else None

    def clusters_in(self, jobs: JobRange) -> Iterator[Cluster]:
        numbers = range(jobs.first_cluster, jobs.last_cluster + 1)
        if len(numbers) < len(self.clusters):
            return (self.clusters[number] for number in numbers if number in self.clusters)
        return (cluster for cluster in list(self.clusters.values()) if cluster.number in numbers)

    def selected(self, selection: Selection) -> dict[Cluster, list[tuple[int, int]]]:
        """The procs that its ranges and its owner name in each cluster. Its constraint is not applied."""
        named: dict[Cluster, list[tuple[int, int]]] = {}
        for jobs in selection.ranges or [JobRange(1, self.next_cluster)]:
            for cluster in self.clusters_in(jobs):
                if selection.owner in (None, cluster.owner):
                    named.setdefault(cluster, []).append((jobs.first_proc, jobs.last_proc))
        return named

    def drop_if_over(self, cluster: Cluster) -> None:
        if cluster.over:
            del self.clusters[cluster.number]
            self.set_after(cluster, [])

    def manager(self, workflow: int) -> Manager | None:
        return self.clusters[workflow].manager if workflow in self.clusters else None

    def set_after(self, cluster: Cluster, after: list[JobRange]) -> None:
        for key in set(map(_only_cluster, cluster.after)):
            del self.dependents[key][cluster.number]
            if not self.dependents[key]:
                del self.dependents[key]
        cluster.after = after
        for key in map(_only_cluster, after):
            self.dependents.setdefault(key, {})[cluster.number] = cluster

    def waiting_for(self, number: int) -> Iterator[tuple[Cluster, JobRange]]:
        for dependent in (self.dependents.get(number, {}) | self.dependents.get(None, {})).values():
            yield from (
                (dependent, jobs)
                for jobs in dependent.after
                if jobs.first_cluster <= number <= jobs.last_cluster
            )


def _only_cluster(jobs: JobRange) -> int | None:
    return jobs.first_cluster if jobs.first_cluster == jobs.last_cluster else None
