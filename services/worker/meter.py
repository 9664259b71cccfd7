"""Measuring a run: exact totals from the keeper at each exit, and samples of its processes in between."""

import contextlib
from collections.abc import Iterable

import psutil

from roost.events.models import Usage
from roost.services.worker.keeper import Message

REPORT_EVERY_S = 300
REPORT_GROWTH = 1.1


class Meter:
    def __init__(self, earlier: Usage) -> None:
        self.peak_memory_kb = earlier.peak_memory_kb
        self.disk_kb = earlier.disk_kb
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

    def sample(self, pids: Iterable[int]) -> None:
        user_s = system_s = 0.0
        resident_bytes = 0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                times = process.cpu_times()
                user_s += times.user + times.children_user
                system_s += times.system + times.children_system
                resident_bytes += process.memory_info().rss
        self._live_cpu_s = max(self._live_cpu_s[0], user_s), max(self._live_cpu_s[1], system_s)
        self.peak_memory_kb = max(self.peak_memory_kb, resident_bytes // 1024)

    def exited(self, notice: Message) -> None:
        user_s, system_s = self._ended_cpu_s
        self._ended_cpu_s = user_s + notice["user_cpu_s"], system_s + notice["system_cpu_s"]
        self._live_cpu_s = (0.0, 0.0)
        self.peak_memory_kb = max(self.peak_memory_kb, notice["peak_memory_kb"])

    def news(self, elapsed_s: float) -> Usage | None:
        """The usage, if it is worth an event."""
        grown = self.peak_memory_kb > self._reported.peak_memory_kb * REPORT_GROWTH
        if not grown and elapsed_s - self._reported_at_s < REPORT_EVERY_S:
            return None
        self._reported, self._reported_at_s = self.usage, elapsed_s
        return self._reported
