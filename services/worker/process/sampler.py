"""Taking samples of the processes of runs."""

import math
from weakref import WeakKeyDictionary

from roost.services.platform import gpu_usage, usage
from roost.services.platform.cgroups import Cgroup
from roost.services.platform.system import System
from roost.services.worker.core import Sampled
from roost.services.worker.runs.meter import Sample
from roost.services.worker.runs.run import Run

# The share of the worker's time that reading one run's page tables may take.
PAGE_WALK_SHARE = 0.02


class Sampler:
    def __init__(self, system: System) -> None:
        self._system, self._gpus = system, gpu_usage.Monitor()
        self._next_page_walk: WeakKeyDictionary[Run, float] = WeakKeyDictionary()

    def sample(self, runs: list[Run], offered_mb: int, disk_spare_mb: int) -> Sampled:
        if not runs:
            return Sampled({}, 0)
        pids, spare_mb = self._system.find({run.tag for run in runs}), usage.host_spare_mb()
        for run in runs:
            if run.plan.uses_engine and run.tag in pids:
                pids[run.tag] = usage.in_containers(pids[run.tag])
        rough = {run: Sample(*usage.measure(pids[run.tag])) for run in runs if run.tag in pids}
        used_mb = {run: math.ceil(sample.memory_kb / 1024) for run, sample in rough.items()}
        is_short = spare_mb < 0 or sum(used_mb.values()) > offered_mb
        may_evict = is_short and any(each > run.match.memory_mb for run, each in used_mb.items())
        samples = {}
        for run, sample in rough.items():
            own, gpus, is_shared = pids[run.tag], run.match.gpus, run.match.gpu_share is not None
            could_decide = len(own) > 1 and (may_evict or 0 < run.memory_limit_mb < used_mb[run])
            samples[run] = sample._replace(
                processes=len(own),
                counted_once_kb=self._walk_pages(run, own) if could_decide else None,
                killed_at_limit=killed_at_limit(run),
                written_bytes=usage.written_bytes(own),
                gpu_use=self._gpus.use(gpus, own, is_shared) if gpus else None,
            )
        return Sampled(samples, spare_mb, disk_spare_mb)

    def _walk_pages(self, run: Run, pids: list[int]) -> int | None:
        """None if it is too soon after the last walk."""
        if (began := self._system.monotonic()) < self._next_page_walk.get(run, 0.0):
            return None
        walked_kb = usage.memory_counted_once_kb(pids)
        self._next_page_walk[run] = began + (self._system.monotonic() - began) / PAGE_WALK_SHARE
        return walked_kb


def killed_at_limit(run: Run) -> bool:
    return run.cgroup_parent is not None and Cgroup(run.cgroup_parent, run.tag).killed_at_limit()
