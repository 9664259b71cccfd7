"""Looking at a run that lasts: what it uses, whether that is allowed, and whether it should checkpoint."""

import asyncio
import contextlib
import time

from roost.events import models as ev
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.live_run import LiveRun
from roost.services.worker.process.limits import Limits
from roost.services.worker.steering import Steering

WALK_EVERY_S = 10
# A folder that is slow to walk is walked less often.
WALK_SHARE = 0.02


class Watch:
    def __init__(self, run: LiveRun, steering: Steering, limits: Limits) -> None:
        self._run = run
        self._steering = steering
        self._limits = limits
        self._walk: asyncio.Task[None] | None = None
        self._next_walk = 0.0

    def look(self, pids: list[int]) -> None:
        run = self._run
        run.meter.sample(pids, run.times().running_s, self._limits.memory_mb * 1024)
        if usage := run.meter.news(run.elapsed_s()):
            run.report(ev.RunMeasured, usage=usage)
        if breach := self._limits.breach():
            self._steering.kill_for(*breach)
        self._steering.ask_for_checkpoint_if_due()
        if time.monotonic() >= self._next_walk and (self._walk is None or self._walk.done()):
            self._walk = asyncio.create_task(self._measure_scratch())

    async def _measure_scratch(self) -> None:
        began, run, meter = time.monotonic(), self._run, self._run.meter
        with contextlib.suppress(OSError):
            meter.scratch_kb = await run.host.deputies.call(run.owner, Scratch.occupied_kb, run.scratch)
        meter.disk_kb = max(meter.disk_kb, meter.scratch_kb)
        pause_s = (time.monotonic() - began) / WALK_SHARE
        self._next_walk = began + max(pause_s, 0 if self._limits.disk_kb else WALK_EVERY_S)
