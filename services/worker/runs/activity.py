"""Whether a run that lasts is at work, and the series of what it uses."""

from roost.protocol.diagnosis import UsageSample
from roost.services.worker.plan import Plan
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.series import Series

# Of one cpu or GPU. It is over two of the kernel's ticks in a sample, so a loop that only polls stays below.
LEAST_BUSY = 0.025
STALLED_AFTER_S = 600
# A shorter run that succeeds has nothing stored.
LEAST_STORED_S = 10
STORE_EVERY_S = 300
LOOK_AT_STREAMS_EVERY_S = 10


class Activity:
    """Its times are how long the run's program has been running, so a suspension is no stall."""

    def __init__(self, plan: Plan, running_s: float) -> None:
        self.series = Series()
        self.limit_s = plan.number("MaxStallTime") or 0
        self.sampled_s = self.stored_s = self._active_s = self._looked_s = running_s
        self.gpu_use: dict[str, float] = {}
        # An app's instance and a terminal wait for callers, so they are watched only if they ask for it.
        self._is_watched = self.limit_s > 0 or not plan.waits_for_callers
        self._is_first = True
        self._signs: dict[str, object] = {}

    def take(self, sample: Sample, cpus: float, memory_kb: int, running_s: float) -> None:
        gpus, gpu_memory_mb = sample.gpu_use or (None, None)
        if self._is_first:
            # The meter's first figure is the mean since the start, which an earlier worker may have stored.
            length_s = running_s if running_s < LEAST_STORED_S else 1.0
        else:
            length_s = running_s - self.sampled_s
        self.sampled_s, self._is_first = running_s, False
        if length_s > 0:
            self.series.add(UsageSample(running_s, length_s, cpus, memory_kb / 1024, gpus, gpu_memory_mb))
        measured = {"gpus": gpus, "gpu_memory_mb": gpu_memory_mb}
        self.gpu_use = {name: value for name, value in measured.items() if value is not None}
        if cpus > LEAST_BUSY or (gpus or 0) > LEAST_BUSY:
            self._active_s = running_s
        self.note("written", sample.written_bytes)

    def note(self, sign: str, value: object) -> None:
        """Any change of the value is a sign of life."""
        if self._signs.setdefault(sign, value) != value:
            self._signs[sign], self._active_s = value, self.sampled_s

    def restart(self) -> None:
        self._active_s = self.sampled_s

    def should_look_at_streams(self) -> bool:
        """Only where the kernel does not tell what the processes write."""
        pause_s = 0 if self.limit_s > 0 else LOOK_AT_STREAMS_EVERY_S
        if self._signs["written"] is not None or self.sampled_s - self._looked_s < pause_s:
            return False
        self._looked_s = self.sampled_s
        return self._is_watched

    @property
    def quiet_s(self) -> float:
        return self.sampled_s - self._active_s if self._is_watched else 0.0

    @property
    def told(self) -> dict[str, float]:
        """For a heartbeat. Only a run that has been sampled has `stalled_s`, which is 0 unless it stalls."""
        return {**self.gpu_use, "stalled_s": round(self.quiet_s, 1) * (self.quiet_s >= self._marked_after_s)}

    @property
    def _marked_after_s(self) -> float:
        return min(STALLED_AFTER_S, self.limit_s / 2) if self.limit_s > 0 else STALLED_AFTER_S
