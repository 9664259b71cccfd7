"""What a run uses of its GPUs, by NVML."""

import statistics
import time
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from roost.services.platform import gpus
from roost.services.platform.gpus import Device, ask

# How many GPUs are busy, and the MB in use on them. Either is None if it cannot be measured.
GpuUse = tuple[float | None, float | None]

# The driver's own samples are up to a second apart.
RECENT_S = 2


class Monitor:
    def use(self, ids: list[str], pids: Collection[int], is_shared: bool) -> GpuUse:
        """A whole device is measured as one, which needs no pids. On a shared one only these count."""
        found = [gpus.named(each, self._devices) for each in ids]
        if any(len(each) != 1 for each in found):
            return None, None
        measure = _of_processes if is_shared else _of_device
        busy, memory_mb = zip(*(measure(device, pids) for [device] in found), strict=True)
        return _total(busy), _total(memory_mb)

    @cached_property
    def _devices(self) -> list[Device]:
        import pynvml  # type: ignore[import-untyped]

        ask(pynvml.nvmlInit)
        return gpus.devices()


def _of_device(device: Device, pids: Collection[int]) -> GpuUse:
    """NVML does not say how busy a MIG device is, nor how full a GPU that uses the machine's memory."""
    import pynvml

    rates = ask(pynvml.nvmlDeviceGetUtilizationRates, device.handle)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)
    return rates and rates.gpu / 100, memory.used / 2**20 if memory else _of_processes(device, pids)[1]


def _of_processes(device: Device, pids: Collection[int]) -> GpuUse:
    import pynvml

    listed = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device.handle) or []
    own = [process for process in listed if process.pid in pids]
    if not own:
        # That need not mean no use: NVML gives the host's pids, which a worker in a container does not see.
        return None, None
    memory = _total([process.usedGpuMemory for process in own])
    return _busy(device, pids), memory and memory / 2**20


def _busy(device: Device, pids: Collection[int]) -> float | None:
    import pynvml

    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(device.handle, int((time.time() - RECENT_S) * 1e6))
    except pynvml.NVMLError as error:
        # Only processes that did something have samples.
        return 0.0 if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
    percents: dict[int, list[int]] = defaultdict(list)
    for sample in samples:
        if sample.pid in pids:
            percents[sample.pid].append(sample.smUtil)
    return min(1.0, sum(map(statistics.fmean, percents.values())) / 100)


def _total(parts: Collection[float | None]) -> float | None:
    return None if None in parts else sum(filter(None, parts))
