"""What a job's processes have open or mapped, as pid 1 of their namespace sees it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import psutil

from roost.services.platform.criu import namespaces

_NOT_OUTSIDE = tuple(f"{each}/" for each in (namespaces.SCRATCH, namespaces.OWN, "/proc", "/sys"))
# The major number of /dev/null, /dev/urandom and the like.
_MEMORY_DEVICES = 1
# Shared memory that has no name.
_ANONYMOUS = "/dev/zero (deleted)"


def tree(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def obstacles(pids: list[int]) -> Iterator[str]:
    """What no image can hold. Without root, CRIU would save some of these, and restore them wrongly."""
    for pid in pids:
        # It may have ended, or be a zombie.
        with contextlib.suppress(OSError, psutil.Error):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                status = link.stat()
                if stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) != _MEMORY_DEVICES:
                    yield f"it has the device {link.readlink()} open"
            for connection in psutil.Process(pid).net_connections("inet"):
                if connection.raddr:
                    yield f"it has a connection to {connection.raddr.ip}, port {connection.raddr.port}"
            for _, path in _mapped(pid):
                if path.startswith("/dev/shm/sem.") and path.endswith(" (deleted)"):
                    yield "it has a POSIX semaphore, as Python's multiprocessing makes"
                elif path.endswith(" (deleted)") and path != _ANONYMOUS:
                    yield f"it has mapped {path.removesuffix(' (deleted)')}, which is on no disk any more"


def written_outside(pids: list[int]) -> dict[str, bool]:
    """The files outside the scratch folder that they can write, and whether they append to each."""
    found: dict[str, bool] = {}
    for pid in pids:
        with contextlib.suppress(psutil.ZombieProcess, psutil.AccessDenied):
            for file in psutil.Process(pid).open_files():
                if file.flags & os.O_ACCMODE != os.O_RDONLY:
                    found[file.path] = found.get(file.path, False) or bool(file.flags & os.O_APPEND)
        for access, path in _mapped(pid):
            if access in ("rw-s", "rwxs"):
                found.setdefault(path, False)
    return {
        path: appends
        for path, appends in found.items()
        if not path.startswith(_NOT_OUTSIDE) and os.path.isfile(path)
    }


def _mapped(pid: int) -> Iterator[tuple[str, str]]:
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n"):
        match line.split(maxsplit=5):
            case [_, access, _, _, _, path]:
                yield access, path
