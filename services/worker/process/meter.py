"""Measuring a run: exact totals from the keeper at each exit, and samples of its processes in between."""

import contextlib
import os
import time

import psutil

from roost.events.models import Usage
from roost.services.worker.process.keeper import Message

REPORT_EVERY_S = 300
REPORT_GROWTH = 1.1
# The share of the worker's time that reading one run's page tables may take.
PAGE_WALK_SHARE = 0.02


class Meter:
    def __init__(self, earlier: Usage) -> None:
        self.peak_memory_kb = earlier.peak_memory_kb
        self.disk_kb = earlier.disk_kb
        # By the latest sample. The load is the number of threads that the kernel's load average counts.
        self.cpus = 0.0
        self.load: int | None = None
        self.memory_kb = self.scratch_kb = 0
        self._sampled_at = self._next_page_walk = 0.0
        self._pids: list[int] = []
        self._walked_kb = 0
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
        )

    @property
    def in_use(self) -> dict[str, float]:
        return {
            "cpus": round(self.cpus, 2),
            "memory_mb": round(self.memory_kb / 1024),
            "disk_kb": self.scratch_kb,
        }

    def sample(self, pids: list[int], running_s: float, limit_kb: int) -> None:
        """Memory is what the kernel cannot drop: anonymous and shared pages, but not those of files."""
        user_s = system_s = 0.0
        memory_kb = self.load = 0
        for pid in pids:
            with contextlib.suppress(psutil.Error, OSError):
                times = psutil.Process(pid).cpu_times()
                user_s += times.user + times.children_user
                system_s += times.system + times.children_system
                memory_kb += _sum_kb(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:")
                self.load += _busy_threads(pid)
        now, before_s = time.monotonic(), sum(self._live_cpu_s)
        self._live_cpu_s = max(self._live_cpu_s[0], user_s), max(self._live_cpu_s[1], system_s)
        period_s = now - self._sampled_at if self._sampled_at else running_s
        self.cpus, self._sampled_at = (sum(self._live_cpu_s) - before_s) / max(period_s, 0.01), now
        # That figure is cheap, but counts a page once for each process that shares it.
        self._pids = pids
        if len(pids) > 1 and 0 < limit_kb < memory_kb:
            if not self._walk_pages():
                return
            memory_kb = self._walked_kb
        self.memory_kb = memory_kb
        self.peak_memory_kb = max(self.peak_memory_kb, memory_kb)

    def memory_counted_once_kb(self) -> int:
        if len(self._pids) <= 1:
            return self.memory_kb
        self._walk_pages()
        return min(self.memory_kb, self._walked_kb)

    def _walk_pages(self) -> bool:
        """False if it is too soon after the last walk."""
        if (began := time.monotonic()) < self._next_page_walk:
            return False
        self._walked_kb = _proportional_memory_kb(self._pids)
        self._next_page_walk = began + (time.monotonic() - began) / PAGE_WALK_SHARE
        return True

    def exited(self, notice: Message) -> None:
        user_s, system_s = self._ended_cpu_s
        self._ended_cpu_s = user_s + notice["user_cpu_s"], system_s + notice["system_cpu_s"]
        self._live_cpu_s = (0.0, 0.0)
        self.cpus = self.memory_kb = 0
        self._pids = []
        self.peak_memory_kb = max(self.peak_memory_kb, notice["peak_memory_kb"])

    def news(self, elapsed_s: float) -> Usage | None:
        """The usage, if it is worth an event."""
        grown = self.peak_memory_kb > self._reported.peak_memory_kb * REPORT_GROWTH
        if not grown and elapsed_s - self._reported_at_s < REPORT_EVERY_S:
            return None
        self._reported, self._reported_at_s = self.usage, elapsed_s
        return self._reported


def _proportional_memory_kb(pids: list[int]) -> int:
    total_kb = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            total_kb += _sum_kb(f"/proc/{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")
    return total_kb


def _sum_kb(path: str, *labels: bytes) -> int:
    with open(path, "rb") as lines:
        return sum(int(line.split()[1]) for line in lines if line.startswith(labels))


def _busy_threads(pid: int) -> int:
    count = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
            count += file.read().rpartition(b") ")[2].startswith((b"R", b"D"))
    return count
