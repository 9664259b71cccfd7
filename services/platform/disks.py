"""What Linux tells of disks and their files."""

import contextlib
import fcntl
import functools
import os
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path

import psutil

from roost.services.platform import syncing


def free_mb(folder: Path) -> int:
    return shutil.disk_usage(folder).free // 2**20


def is_open_for_writing(path: str) -> bool:
    """Linux refuses a read lease on such a file. It tells only its owner, and of this host's programs."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        # A writer that comes while the lease is held raises a signal. This one is ignored; SIGIO kills.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
    return False


def sync_all(folders: Iterable[str]) -> None:
    """The machine's own disks, as well as those that hold the folders."""
    with open("/proc/self/mounts", "rb", 0) as table:
        mounts = _writable_mounts(table.readall())
    syncing.sync_file_systems([*folders, *(each for each in mounts if os.access(each, os.R_OK))])


@functools.lru_cache(maxsize=1)
def _writable_mounts(table: bytes) -> list[str]:
    """Worked out again only when the table has changed."""
    return [each.mountpoint for each in psutil.disk_partitions() if each.opts.startswith("rw")]
