"""What a run uses: exact totals from the keeper at each exit, and samples of its processes in between."""

from typing import Any, NamedTuple

from roost.events.models import Usage

REPORT_EVERY_S = 300
REPORT_GROWTH = 1.1
# A sample of a GPU is of the moment, so it does not speak for a longer gap, such as a restart of the worker.
LONGEST_GPU_PERIOD_S = 10


class Sample(NamedTuple):
    user_cpu_s: float
    system_cpu_s: float
    memory_kb: int
    """This is cheap, but counts a page once for each process that shares it."""
    load: int
    processes: int = 1
    counted_once_kb: int | None = None
    """This is slow, so it is there only now and then, and when it could decide something."""
    killed_at_limit: bool = False
    written_bytes: int | None = None
    gpu_use: tuple[float | None, float | None] | None = None
    """How many of its GPUs are busy, and the MB in use on them, as far as each can be measured."""


class Meter:
    def __init__(self, earlier: Usage) -> None:
        self.peak_memory_kb = earlier.peak_memory_kb
        self.disk_kb = earlier.disk_kb
        self._gpu_busy_s, self._peak_gpu_memory_kb = earlier.gpu_busy_s, earlier.peak_gpu_memory_kb
        # By the latest sample. The load is the number of threads that the kernel's load average counts.
        self.cpus = 0.0
        self.load: int | None = None
        self.memory_kb = self.scratch_kb = 0
        self._sampled_at = self.scratch_walk_began = self.next_scratch_walk = 0.0
        self._may_share_pages, self._counted_once_kb = False, 0
        self._reported = earlier
        self._reported_at_s = 0.0
        self._ended_cpu_s = (0.0, 0.0)
        self._live_cpu_s = (0.0, 0.0)

    @property
    def usage(self) -> Usage:
        # After a restart of the worker, the last report is all that is known of processes that had ended.
        return Usage(
            user_cpu_s=round(max(self._ended_cpu_s[0] + self._live_cpu_s[0], self._reported.user_cpu_s), 6),
            system_cpu_s=round(
                max(self._ended_cpu_s[1] + self._live_cpu_s[1], self._reported.system_cpu_s), 6
            ),
            peak_memory_kb=self.peak_memory_kb,
            disk_kb=self.disk_kb,
            gpu_busy_s=self._gpu_busy_s,
            peak_gpu_memory_kb=self._peak_gpu_memory_kb,
        )

    @property
    def in_use(self) -> dict[str, float]:
        return {
            "cpus": round(self.cpus, 2),
            "memory_mb": round(self.memory_kb / 1024),
            "disk_kb": self.scratch_kb,
        }

    def take(self, sample: Sample, now: float, running_s: float, limit_kb: int) -> None:
        before_s, (user_s, system_s) = sum(self._live_cpu_s), self._live_cpu_s
        self._live_cpu_s = max(user_s, sample.user_cpu_s), max(system_s, sample.system_cpu_s)
        period_s = now - self._sampled_at if self._sampled_at else running_s
        if sample.gpu_use:
            self._take_gpus(*sample.gpu_use, min(period_s, LONGEST_GPU_PERIOD_S))
        self.cpus, self._sampled_at = (sum(self._live_cpu_s) - before_s) / max(period_s, 0.01), now
        self.load, self._may_share_pages, memory_kb = sample.load, sample.processes > 1, sample.memory_kb
        if sample.counted_once_kb is not None:
            self._counted_once_kb = sample.counted_once_kb
        if self._may_share_pages and 0 < limit_kb < memory_kb:
            if sample.counted_once_kb is None:
                return
            memory_kb = sample.counted_once_kb
        self.memory_kb = memory_kb
        self.peak_memory_kb = max(self.peak_memory_kb, memory_kb)

    def _take_gpus(self, busy: float | None, memory_mb: float | None, period_s: float) -> None:
        if busy is not None:
            self._gpu_busy_s = round((self._gpu_busy_s or 0) + busy * max(0, period_s), 6)
        if memory_mb is not None:
            self._peak_gpu_memory_kb = max(self._peak_gpu_memory_kb or 0, round(memory_mb * 1024))

    @property
    def memory_counted_once_kb(self) -> int:
        return min(self.memory_kb, self._counted_once_kb) if self._may_share_pages else self.memory_kb

    def exited(self, notice: dict[str, Any], is_of_engine: bool = False) -> None:
        if is_of_engine:
            # The totals are those of its client, which may never have waited for the job.
            notice = {
                "user_cpu_s": max(notice["user_cpu_s"], self._live_cpu_s[0]),
                "system_cpu_s": max(notice["system_cpu_s"], self._live_cpu_s[1]),
                "peak_memory_kb": 0,
            }
        user_s, system_s = self._ended_cpu_s
        # What dies with its pid namespace is reaped by nobody, so the last sample may know of more.
        told = max((notice["user_cpu_s"], notice["system_cpu_s"]), self._live_cpu_s, key=sum)
        self._ended_cpu_s = user_s + told[0], system_s + told[1]
        self._live_cpu_s = (0.0, 0.0)
        self.cpus = self.memory_kb = 0
        self.peak_memory_kb = max(self.peak_memory_kb, notice["peak_memory_kb"])

    def news(self, elapsed_s: float) -> Usage | None:
        """The usage, if it is worth an event."""
        grown = self.peak_memory_kb > self._reported.peak_memory_kb * REPORT_GROWTH
        grown |= (self._peak_gpu_memory_kb or 0) > (self._reported.peak_gpu_memory_kb or 0) * REPORT_GROWTH
        if not grown and elapsed_s - self._reported_at_s < REPORT_EVERY_S:
            return None
        self._reported, self._reported_at_s = self.usage, elapsed_s
        return self._reported
