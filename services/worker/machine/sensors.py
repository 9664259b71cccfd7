"""The machine's attributes that change too often to be events: load, idle times, its runs and the clock."""

import contextlib
import glob
import logging
import math
import os
import pwd
import time

from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.worker.machine.owner_policy import of_runs
from roost.services.worker.runs.run import Live, Run

# That of the kernel's one-minute load average, so that the runs' share of it rises and falls in step.
LOAD_PERIOD_S = 60

logger = logging.getLogger(__name__)


class Sensors:
    def __init__(self, settings: Settings, system: System) -> None:
        self._settings, self._system = settings, system
        self._last_input = dict.fromkeys(("console", "terminal"), system.boot_time())
        self._own_load: float | None = None
        self._read_at = self._system.monotonic()
        self._ignored_uids = set()
        for name in settings.ignored_users:
            try:
                self._ignored_uids.add(pwd.getpwnam(name).pw_uid)
            except KeyError:
                logger.warning("ignored_users: there is no user %r", name)

    def read(self, runs: list[Run]) -> Live:
        """Rounded, since the scheduler looks at waiting jobs again when a value changes."""
        load, clock = self._system.load_averages()[0], time.localtime(self._system.time())
        own_load = min(load, self._load_of(runs))
        console_s = self._idle_s("console", self._settings.console_devices)
        keyboard_s = min(console_s, self._idle_s("terminal", self._settings.terminal_devices))
        return {
            **dict.fromkeys(("LoadAvg", "TotalLoadAvg"), round(load, 1)),
            **dict.fromkeys(("CondorLoadAvg", "TotalCondorLoadAvg"), round(own_load, 1)),
            "NonCondorLoadAvg": round(load - own_load, 1),
            "KeyboardIdle": _coarse(keyboard_s),
            "ConsoleIdle": _coarse(console_s),
            "ClockMin": clock.tm_hour * 60 + clock.tm_min,
            "ClockDay": (clock.tm_wday + 1) % 7,
            **of_runs(runs),
        }

    def _load_of(self, runs: list[Run]) -> float:
        now, since = self._system.monotonic(), self._read_at
        self._read_at = now
        measured = [run.meter.load for run in runs if run.is_executing and run.meter.load is not None]
        if self._own_load is None:
            # Runs that outlived a restart of the worker are in the kernel's average already.
            self._own_load = float(sum(run.match.cpus for run in runs))
        # A run too young to have been measured is taken to use what it holds.
        young = sum(run.match.cpus for run in runs if run.is_executing and run.meter.load is None)
        kept = math.exp((since - now) / LOAD_PERIOD_S)
        self._own_load = self._own_load * kept + (sum(measured) + young) * (1 - kept)
        return self._own_load

    def _idle_s(self, kind: str, patterns: list[str]) -> float:
        """A terminal's access time is that of its last input. It is remembered, as logging out deletes it."""
        for pattern in patterns:
            for path in glob.iglob(pattern):
                with contextlib.suppress(OSError):
                    if (status := os.stat(path)).st_uid not in self._ignored_uids:
                        self._last_input[kind] = max(self._last_input[kind], status.st_atime)
        return max(0.0, self._system.time() - self._last_input[kind])


def _coarse(idle_s: float) -> int:
    step = 1 if idle_s < 60 else 10 if idle_s < 3600 else 60
    return int(idle_s // step * step)
