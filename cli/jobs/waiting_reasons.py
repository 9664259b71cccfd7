"""The short reasons in `roost q`. They are the scheduler's, and the listing must not depend on it."""

from collections.abc import Sequence
from itertools import groupby

from roost.client.pool import Client
from roost.events.errors import RoostError
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange, merge_ranges

MAX_JOBS_EXPLAINED = 5000
PATIENCE_S = 2


class WaitingReasons:
    def __init__(self, client: Client | None) -> None:
        self._client = client
        self._left = MAX_JOBS_EXPLAINED

    def of(self, jobs: Sequence[Job]) -> dict[tuple[int, int], str]:
        """For the idle ones among jobs in order of id. After one failure, the scheduler is left alone."""
        idle = [job for job in jobs if job.status == "idle"][: self._left]
        if not idle or self._client is None:
            return {}
        self._left -= len(idle)
        ranges = [
            JobRange(cluster, cluster, *procs)
            for cluster, own in groupby(idle, lambda job: job.cluster)
            for procs in merge_ranges((job.proc, job.proc) for job in own)
        ]
        try:
            rows = self._client.reasons(ranges, timeout_s=PATIENCE_S)
        except RoostError:
            self._client = None
            return {}
        return {
            (row.cluster, proc): row.reason
            for row in rows
            for proc in range(row.first_proc, row.last_proc + 1)
        }
