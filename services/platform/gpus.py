"""The machine's GPUs, as NVIDIA's management library (NVML) sees them, under HTCondor's property names."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from roost.formats.classad import ClassAd, Expr, Stored, Value

Gpu = dict[str, Stored]
T = TypeVar("T")

ALLOTMENT = "CUDA_VISIBLE_DEVICES"

logger = logging.getLogger(__name__)


class Device(NamedTuple):
    """What a job can be given: a GPU, or a MIG device of one."""

    uuid: str
    gpu_index: int
    """In the order of the PCI bus."""
    handle: Any
    gpu_handle: Any


def offered(declared: list[Gpu] | None, allotment: str | None) -> list[Gpu]:
    """Those that are declared, or else found, as far as the worker was itself allotted them."""
    if declared is not None and (allotment is None or not declared):
        return declared
    # Not at the top, where every process that hosts services would hold it.
    import pynvml  # type: ignore[import-untyped]

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            logger.warning("no GPUs can be found, since NVML says: %s", error)
        return _declared_within(declared or [], _names(allotment or ""), [])
    try:
        present = devices()
        allowed = present if allotment is None else _allotted(allotment, present)
        if declared is None:
            return [_describe(device) for device in allowed]
        return _declared_within(declared, [device.uuid for device in allowed], present)
    finally:
        pynvml.nvmlShutdown()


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
        "CanShareGPUs": not any(gpu.get("ExclusiveProcess") for gpu in gpus),
        **{prefix + name: value for prefix in ("GPUs_", "CUDA") for name, value in common.items()},
    }


def devices() -> list[Device]:
    """NVML must have been started."""
    import pynvml

    found, index = [], 0
    for place in range(ask(pynvml.nvmlDeviceGetCount) or 0):
        try:
            gpu = pynvml.nvmlDeviceGetHandleByIndex(place)
            found += [Device(pynvml.nvmlDeviceGetUUID(each), index, each, gpu) for each in _parts(gpu)]
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                continue  # A cgroup hides it, so CUDA gives it no index.
            logger.warning("leaving out GPU %d, since NVML says: %s", index, error)
        index += 1
    return found


def named(name: str, among: Iterable[Device]) -> list[Device]:
    """The devices that an index, a UUID or the start of only one UUID stands for."""
    if name.isdecimal():
        return [device for device in among if device.gpu_index == int(name)]
    found = [device for device in among if name and device.uuid.startswith(name)]
    return found if len(found) == 1 else []


def ask(query: Callable[..., T], *arguments: object) -> T | None:
    """None if NVML cannot say. What works depends on the model, the driver and the caller's rights."""
    import pynvml

    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _parts(gpu: Any) -> list[Any]:
    """A GPU in MIG mode can be used only through its MIG devices, whose indices may have gaps."""
    import pynvml

    mode = ask(pynvml.nvmlDeviceGetMigMode, gpu)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [gpu]
    indices = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu))
    return [
        part for index in indices if (part := ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, index))
    ]


def _names(allotment: str) -> list[str]:
    """As for CUDA, the list ends before the first entry that can name nothing, such as -1."""
    names = []
    for name in map(str.strip, allotment.split(",")):
        if not name.isdecimal() and not name.startswith(("GPU-", "MIG-")):
            break
        names.append(name)
    return list(dict.fromkeys(names))


def _allotted(allotment: str, present: list[Device]) -> list[Device]:
    found: dict[str, Device] = {}
    for name in _names(allotment):
        if not (meant := named(name, present)):
            logger.warning("%s is ignored from %s on, which is no usable GPU here", ALLOTMENT, name)
            break
        found |= {device.uuid: device for device in meant}
    return list(found.values())


def _declared_within(declared: list[Gpu], allowed: list[str], present: list[Device]) -> list[Gpu]:
    """GPUs that are only counted off, from 0, are those of the allotment in its order."""
    if all(gpu["Id"] == str(index) for index, gpu in enumerate(declared)):
        kept = [gpu | {"Id": name} for gpu, name in zip(declared, allowed, strict=False)]
    else:
        usable = [device for device in present if device.uuid in allowed]
        kept = [gpu for gpu in declared if gpu["Id"] in allowed or named(str(gpu["Id"]), usable)]
    if len(kept) < len(declared):
        logger.warning("only %d of the %d declared GPUs are in %s", len(kept), len(declared), ALLOTMENT)
    return kept


def _describe(device: Device) -> Gpu:
    """A property that cannot be read is left out, as is the memory of a GPU that has none of its own."""
    import pynvml

    name = ask(pynvml.nvmlDeviceGetName, device.handle)
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, device.gpu_handle)
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, device.handle)
    cuda = ask(pynvml.nvmlSystemGetCudaDriverVersion)
    mode = ask(pynvml.nvmlDeviceGetComputeMode, device.handle)
    properties = {
        "Id": device.uuid,
        "DeviceName": name,
        "Capability": capability and float("{}.{}".format(*capability)),
        "GlobalMemoryMb": memory and memory.total // 2**20,
        "MaxSupportedVersion": cuda,
        "DriverVersion": cuda and float(f"{cuda // 1000}.{cuda % 1000 // 10}"),
        "ExclusiveProcess": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS or None,
    }
    return {name: value for name, value in properties.items() if value is not None}
