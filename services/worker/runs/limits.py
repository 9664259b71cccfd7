"""Watching a run that lasts: what it uses, and its limits on memory, CPU time, wall time and stalls."""

import math

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.diagnosis import UsageSample
from roost.services.worker.runs import stopping
from roost.services.worker.runs.activity import LEAST_STORED_S, STORE_EVERY_S, Activity
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.records import Exceeded
from roost.services.worker.runs.run import Run, StoreSeries

# HTCondor has none for the times.
SUBCODES = {"memory": holds.OUT_OF_MEMORY, "disk": holds.OUT_OF_DISK}
WALK_EVERY_S = 10
# A folder that is slow to walk is walked less often.
WALK_SHARE = 0.02

Breach = tuple[Exceeded, str]


def sampled(run: Run, sample: Sample) -> None:
    meter, now, running_s = run.meter, run.worker.now.monotonic, run.times().running_s
    meter.take(sample, now, running_s, run.memory_limit_mb * 1024)
    _follow_activity(run, sample, running_s)
    if usage := meter.news(run.elapsed_s()):
        run.report(ev.RunMeasured, usage=usage)
    # A job that stays frozen while its last image is stored has not stalled.
    is_watched = run.worker.settings.limits != "off" and "last_image" not in run.pending
    if is_watched and (breach := _breach(run, sample)):
        stopping.kill_for(run, *breach)
    stopping.ask_for_checkpoint_if_due(run)
    if now >= meter.next_scratch_walk and "scratch_walk" not in run.pending:
        meter.scratch_walk_began = now
        run.do("scratch_walk")


def scratch_walked(run: Run, occupied_kb: int | None) -> None:
    meter, began = run.meter, run.meter.scratch_walk_began
    if occupied_kb is not None:
        meter.scratch_kb, meter.disk_kb = occupied_kb, max(meter.disk_kb, occupied_kb)
        if run.activity:
            run.activity.note("scratch", occupied_kb)
    pause_s = (run.worker.now.monotonic - began) / WALK_SHARE
    meter.next_scratch_walk = began + max(pause_s, 0 if run.disk_limit_kb else WALK_EVERY_S)


def streams_seen(run: Run, size_bytes: int) -> None:
    assert run.activity
    run.activity.note("streams", size_bytes)


def series_recalled(run: Run, earlier: list[UsageSample]) -> None:
    assert run.activity
    for sample in earlier:
        run.activity.series.add(sample)


def store_series(run: Run, unless_short: bool = False) -> None:
    activity = run.activity
    assert activity
    # It would replace what an earlier worker stored.
    if "series_recall" not in run.pending and not (unless_short and activity.sampled_s < LEAST_STORED_S):
        activity.stored_s = activity.sampled_s
        run.worker.effects.append(StoreSeries(run.id, activity.series.samples()))


def _follow_activity(run: Run, sample: Sample, running_s: float) -> None:
    if run.activity is None:
        run.activity = Activity(run.plan, running_s)
        if running_s >= STORE_EVERY_S:
            run.do("series_recall")
    run.activity.take(sample, run.meter.cpus, run.meter.memory_kb, running_s)
    if running_s - run.activity.stored_s >= STORE_EVERY_S:
        store_series(run)
    if "stream_look" not in run.pending and run.activity.should_look_at_streams():
        run.do("stream_look")


def killed_by_kernel(run: Run) -> Breach:
    return _over_memory(run, run.memory_limit_mb, "needed more than")


def _breach(run: Run, sample: Sample) -> Breach | None:
    """Samples back a cgroup up, which a process can leave."""
    if sample.killed_at_limit:
        return killed_by_kernel(run)
    if 0 < run.memory_limit_mb < (used_mb := math.ceil(run.meter.memory_kb / 1024)):
        return _over_memory(run, used_mb, f"used {used_mb:,} MB, more than")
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
    if run.activity and 0 < (most_s := run.activity.limit_s) < (quiet_s := run.activity.quiet_s):
        return "stall_time", (
            f"The job neither computed nor wrote for {quiet_s:,.1f} s, more than its limit of {most_s:,} s. "
            "If it was not stuck, raise max_stall_time."
        )
    return None


def _over_memory(run: Run, used_mb: int, words: str) -> Breach:
    run.meter.peak_memory_kb = max(run.meter.peak_memory_kb, used_mb * 1024)
    limit = f"{run.memory_limit_mb:,} MB"
    if run.match.memory_mb != run.memory_limit_mb:
        limit += f", which is its request of {run.match.memory_mb:,} MB rounded up"
    return (
        "memory",
        f"The job {words} its memory limit of {limit}. Raise request_memory, or add retry_request_memory.",
    )
