"""Why jobs wait and what they use, for `roost q`. The listing must not depend on the scheduler."""

from collections.abc import Sequence
from itertools import groupby

from roost.cli.terminal import words
from roost.client.pool import Client
from roost.events.errors import RoostError
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange, merge_ranges

MAX_JOBS_EXPLAINED = 5000
PATIENCE_S = 2


class QueueNotes:
    def __init__(self, client: Client | None) -> None:
        self._client = client
        self._left = MAX_JOBS_EXPLAINED

    def of(self, jobs: Sequence[Job]) -> dict[tuple[int, int], str]:
        """For jobs in order of id. After one failure, the scheduler is left alone."""
        idle = [job for job in jobs if job.status == "idle"][: self._left]
        running = [job for job in jobs if job.status == "running" and job.started_at]
        self._left -= len(idle)
        notes: dict[tuple[int, int], str] = {}
        try:
            if self._client and idle:
                for row in self._client.reasons(_ranges(idle), timeout_s=PATIENCE_S):
                    notes |= {
                        (row.cluster, proc): row.reason for proc in range(row.first_proc, row.last_proc + 1)
                    }
            if self._client and running:
                for use in self._client.current_use(_ranges(running), timeout_s=PATIENCE_S):
                    notes[use.cluster, use.proc] = words.use(use)
        except RoostError:
            self._client = None
        return notes


def _ranges(jobs: Sequence[Job]) -> list[JobRange]:
    return [
        JobRange(cluster, cluster, *procs)
        for cluster, own in groupby(jobs, lambda job: job.cluster)
        for procs in merge_ranges((job.proc, job.proc) for job in own)
    ]
