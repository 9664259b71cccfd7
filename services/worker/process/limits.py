"""A run's limits on memory, disk, CPU time and wall time."""

import logging
import math
from functools import cached_property

from roost.services.platform.cgroups import Cgroup
from roost.services.worker.journal import Exceeded
from roost.services.worker.live_run import LiveRun

MEMORY_STEP_MB = 128
# HTCondor's, for hold code 34. It has none for the two times.
SUBCODES = {"memory": 102, "disk": 104, "cpu_time": 0, "wall_time": 0}

Breach = tuple[Exceeded, str]

logger = logging.getLogger(__name__)


class Limits:
    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._are_on = run.host.settings.limits != "off"
        self.memory_mb = self.disk_kb = 0
        if self._are_on and run.match.slot:
            job = run.story.taken_up.order.job
            unasked = "" if run.host.settings.limit_defaults else str(job.get("DefaultRequests"))
            if "RequestMemory" not in unasked or "RetryRequestMemory" in job:
                self.memory_mb = math.ceil(run.match.memory_mb / MEMORY_STEP_MB) * MEMORY_STEP_MB
            if "RequestDisk" not in unasked:
                self.disk_kb = run.match.disk_kb

    @cached_property
    def _cgroup(self) -> Cgroup | None:
        parent = self._run.story.taken_up.cgroup_parent
        return Cgroup(parent, self._run.tag) if parent and self.memory_mb else None

    def confine(self) -> tuple[str, str] | None:
        """Make the run's cgroup, if it is to have one, and return the keeper's way in and out."""
        if self._cgroup is None:
            return None
        try:
            self._cgroup.make(self.memory_mb)
        except OSError as error:
            logger.warning("run %s is sampled, for want of a cgroup: %s", self._run.match.run_id, error)
            return None
        return self._cgroup.doors

    def release(self) -> None:
        if self._cgroup:
            self._cgroup.remove()

    def killed_by_kernel(self) -> Breach | None:
        if self._cgroup and self._cgroup.killed_at_limit():
            return self._over_memory(self.memory_mb, "needed more than")
        return None

    def breach(self) -> Breach | None:
        """By the latest sample. It backs a cgroup up, which a process can leave."""
        if not self._are_on:
            return None
        run = self._run
        if killed := self.killed_by_kernel():
            return killed
        if 0 < self.memory_mb < (used_mb := math.ceil(run.meter.memory_kb / 1024)):
            return self._over_memory(used_mb, f"used {used_mb:,} MB, more than")
        if 0 < self.disk_kb < run.meter.scratch_kb:
            return "disk", (
                f"The job used {run.meter.scratch_kb:,} KB of scratch space, more than its disk limit of "
                f"{self.disk_kb:,} KB. Raise request_disk."
            )
        if most_s := run.plan.number("MaxCpuTime"):
            usage = run.meter.usage
            if 0 < most_s < (used_s := usage.user_cpu_s + usage.system_cpu_s):
                return "cpu_time", (
                    f"The job used {used_s:,.1f} s of CPU time, more than its limit of {most_s:,} s. "
                    "Raise max_cpu_time."
                )
        if (most_s := run.plan.number("MaxWallTime")) and 0 < most_s < (used_s := run.times().running_s):
            return "wall_time", (
                f"The job ran for {used_s:,.1f} s, more than its limit of {most_s:,} s. Raise max_wall_time."
            )
        return None

    def _over_memory(self, used_mb: int, words: str) -> Breach:
        self._run.meter.peak_memory_kb = max(self._run.meter.peak_memory_kb, used_mb * 1024)
        return "memory", (
            f"The job {words} its memory limit of {self.memory_mb:,} MB. "
            "Raise request_memory, or add retry_request_memory."
        )
