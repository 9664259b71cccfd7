"""Watching a run that lasts: what it uses, and its limits on memory, disk, CPU time and wall time."""

import math

from roost.events import models as ev
from roost.services.worker.runs import stopping
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.records import Exceeded
from roost.services.worker.runs.run import Run

# HTCondor's, for hold code 34. It has none for the two times.
SUBCODES = {"memory": 102, "disk": 104, "cpu_time": 0, "wall_time": 0}
WALK_EVERY_S = 10
# A folder that is slow to walk is walked less often.
WALK_SHARE = 0.02

Breach = tuple[Exceeded, str]


def sampled(run: Run, sample: Sample) -> None:
    meter, now = run.meter, run.worker.now.monotonic
    meter.take(sample, now, run.times().running_s, run.memory_limit_mb * 1024)
    if usage := meter.news(run.elapsed_s()):
        run.report(ev.RunMeasured, usage=usage)
    if run.worker.settings.limits != "off" and (breach := _breach(run, sample)):
        stopping.kill_for(run, *breach)
    stopping.ask_for_checkpoint_if_due(run)
    if now >= meter.next_scratch_walk and "scratch_walk" not in run.pending:
        meter.scratch_walk_began = now
        run.do("scratch_walk")


def scratch_walked(run: Run, occupied_kb: int | None) -> None:
    meter, began = run.meter, run.meter.scratch_walk_began
    if occupied_kb is not None:
        meter.scratch_kb, meter.disk_kb = occupied_kb, max(meter.disk_kb, occupied_kb)
    pause_s = (run.worker.now.monotonic - began) / WALK_SHARE
    meter.next_scratch_walk = began + max(pause_s, 0 if run.disk_limit_kb else WALK_EVERY_S)


def killed_by_kernel(run: Run) -> Breach:
    return _over_memory(run, run.memory_limit_mb, "needed more than")


def _breach(run: Run, sample: Sample) -> Breach | None:
    """Samples back a cgroup up, which a process can leave."""
    if sample.killed_at_limit:
        return killed_by_kernel(run)
    if 0 < run.memory_limit_mb < (used_mb := math.ceil(run.meter.memory_kb / 1024)):
        return _over_memory(run, used_mb, f"used {used_mb:,} MB, more than")
    if 0 < run.disk_limit_kb < run.meter.scratch_kb:
        return "disk", (
            f"The job used {run.meter.scratch_kb:,} KB of scratch space, more than its disk limit of "
            f"{run.disk_limit_kb:,} KB. Raise request_disk."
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


def _over_memory(run: Run, used_mb: int, words: str) -> Breach:
    run.meter.peak_memory_kb = max(run.meter.peak_memory_kb, used_mb * 1024)
    return "memory", (
        f"The job {words} its memory limit of {run.memory_limit_mb:,} MB. "
        "Raise request_memory, or add retry_request_memory."
    )
