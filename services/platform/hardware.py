"""What Linux tells of the computer, under the names that HTCondor's machine ads give it."""

import contextlib
import os
from pathlib import Path

import psutil

Attributes = dict[str, bool | int | str]

_FEATURES = ("ssse3", "sse4_1", "sse4_2", "avx", "avx2", "avx512f", "avx512dq", "avx512_vnni")
# What each level of the x86-64 psABI adds to the one before, as /proc/cpuinfo spells it.
_LEVELS = (
    {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"},
    {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"},
    {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
)
_NUMBERS = {"CpuFamily": "cpu family", "CpuModelNumber": "model", "CpuCacheSize": "cache size"}


def attributes(scratch: Path) -> Attributes:
    name, memory = os.uname(), psutil.virtual_memory().total
    return {
        "DetectedCpus": os.cpu_count() or 1,
        "DetectedMemory": memory // 2**20,
        "DetectedDisk": psutil.disk_usage(str(scratch)).total // 1024,
        "TotalVirtualMemory": (memory + psutil.swap_memory().total) // 1024,
        "UtsnameRelease": name.release,
        **of_processor(Path("/proc/cpuinfo").read_text(errors="replace"), name.machine),
        **_of_disk(scratch),
    }


def of_processor(cpuinfo: str, architecture: str) -> Attributes:
    """A feature that it lacks is left undefined, as in HTCondor."""
    lines = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    told = {key.strip(): value.split() for key, _, value in lines if value.strip()}
    flags = set(told.get("flags", ()))
    found: Attributes = {f"has_{feature}": True for feature in _FEATURES if feature in flags}
    for attribute, key in _NUMBERS.items():
        if key in told and told[key][0].isdecimal():
            found[attribute] = int(told[key][0])
    if architecture == "x86_64":
        level = next(
            (place for place, needed in enumerate(_LEVELS, 1) if not needed <= flags), len(_LEVELS) + 1
        )
        found["Microarch"] = f"x86_64-v{level}"
    return found


def _of_disk(folder: Path) -> Attributes:
    number = folder.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
    # A partition has no queue of its own.
    for disk in (device, device / ".."):
        with contextlib.suppress(OSError):
            return {"HasRotationalScratch": (disk / "queue/rotational").read_text().strip() == "1"}
    return {}
