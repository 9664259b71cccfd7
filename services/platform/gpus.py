"""The machine's GPUs, as NVIDIA's management library sees them, under HTCondor's property names."""

import contextlib
import logging
from functools import cached_property
from typing import Any

from roost.formats.classad import ClassAd, Expr, Stored, Value

Gpu = dict[str, Stored]

logger = logging.getLogger(__name__)


def discover() -> list[Gpu]:
    # Not at the top, where every process that hosts services would hold it.
    import pynvml  # type: ignore[import-untyped]

    try:
        pynvml.nvmlInit()
        try:
            found = [_describe(pynvml, index) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            logger.warning("offering no GPUs, since NVML says: %s", error)
        return []
    return [gpu for gpu in found if gpu]


def attributes(gpus: list[Gpu]) -> dict[str, Value | Expr]:
    """Each GPU's properties, and those that all have in common under the names that old submit files use."""
    if not gpus:
        return {}
    ads = [ClassAd.from_stored(gpu) for gpu in gpus]
    common = {name: value for name, value in ads[0].items() if all(ad.get(name) == value for ad in ads)}
    common.pop("Id", None)
    return {
        "AvailableGPUs": [*ads],
        "DetectedGPUs": ",".join(str(gpu["Id"]) for gpu in gpus),
        **{prefix + name: value for prefix in ("GPUs_", "CUDA") for name, value in common.items()},
    }


class Monitor:
    """Measures whole devices, since a run has its GPUs to itself."""

    def use(self, ids: list[str]) -> tuple[float, float] | None:
        """How many of these GPUs are busy, and the MB in use on them. None unless all can be measured."""
        import pynvml

        try:
            devices = [self._devices[each] for each in ids]
            busy = sum(pynvml.nvmlDeviceGetUtilizationRates(each).gpu for each in devices) / 100
            return busy, round(sum(pynvml.nvmlDeviceGetMemoryInfo(each).used for each in devices) / 2**20)
        except (KeyError, pynvml.NVMLError):
            return None

    @cached_property
    def _devices(self) -> dict[str, Any]:
        """By id and by index, as the settings may name either."""
        import pynvml

        found = {}
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with contextlib.suppress(pynvml.NVMLError):
                    device = pynvml.nvmlDeviceGetHandleByIndex(index)
                    found[str(index)] = found[pynvml.nvmlDeviceGetUUID(device)] = device
        return found


def _describe(pynvml: Any, index: int) -> Gpu | None:
    try:
        device = pynvml.nvmlDeviceGetHandleByIndex(index)
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return {
            "Id": pynvml.nvmlDeviceGetUUID(device),
            "DeviceName": pynvml.nvmlDeviceGetName(device),
            "Capability": float("{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(device))),
            "GlobalMemoryMb": pynvml.nvmlDeviceGetMemoryInfo(device).total // 2**20,
            "MaxSupportedVersion": cuda,
            "DriverVersion": float(f"{cuda // 1000}.{cuda % 1000 // 10}"),
        }
    except pynvml.NVMLError as error:
        logger.warning("not offering GPU %d, since NVML says: %s", index, error)
        return None
