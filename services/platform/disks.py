"""The reserve of free disk space, which keeps room to record how running jobs end."""

import os
import shutil
from pathlib import Path

import psutil


def free_mb(folder: Path) -> int:
    return shutil.disk_usage(folder).free // 2**20


def shortage(folder: Path, reserve_mb: int) -> str | None:
    """Words that go on from "the disk", if less than the reserve is free."""
    free = free_mb(folder)
    if free >= reserve_mb:
        return None
    return f"is full: {free} MB are free, and `disk_reserve` keeps {reserve_mb} MB"


def writable_mounts() -> list[str]:
    mounts = (each.mountpoint for each in psutil.disk_partitions() if each.opts.startswith("rw"))
    return [each for each in mounts if os.access(each, os.R_OK)]
