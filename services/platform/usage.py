"""What processes use, and what the host has left."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

# The host is about to run out when it has less than this share available, and less than this much.
HOST_RESERVE_SHARE, MAX_HOST_RESERVE_MB = 0.05, 1024


def measure(pids: list[int]) -> tuple[float, float, int, int]:
    """User and system cpu seconds, KB of memory, and the threads that the load average counts.

    Memory is what the kernel cannot drop: anonymous and shared pages, but not those of files.
    """
    user_s = system_s = 0.0
    memory_kb = load = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            times = psutil.Process(pid).cpu_times()
            user_s += times.user + times.children_user
            system_s += times.system + times.children_system
            memory_kb += _sum_fields(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:")
            load += _busy_threads(pid)
    return user_s, system_s, memory_kb, load


def written_bytes(pids: list[int]) -> int | None:
    """To files, pipes and terminals. None where the kernel does not say, as for root in some containers."""
    counts = []
    for pid in pids:
        try:
            counts.append(_sum_fields(f"/proc/{pid}/io", b"wchar:"))
        except PermissionError:
            return None
        except OSError:
            continue
    return sum(counts) if counts else None


def out_of_memory_kills() -> int:
    """On the whole host since it booted, those at a cgroup's limit included."""
    return _sum_fields("/proc/vmstat", b"oom_kill ")


def host_spare_mb() -> int:
    """What the host has available beyond its reserve. Less than 0 if it is about to run out."""
    memory = psutil.virtual_memory()
    reserve_mb = min(memory.total * HOST_RESERVE_SHARE / 2**20, MAX_HOST_RESERVE_MB)
    return int(memory.available / 2**20 - reserve_mb)


def memory_counted_once_kb(pids: list[int]) -> int:
    total_kb = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            total_kb += _share_kb(pid)
    return total_kb


def in_containers(pids: list[int]) -> list[int]:
    """Those that are in a pid namespace below this process's, which an engine's own helpers are not."""
    found, own_depth = [], _namespace_depth("self")
    for pid in pids:
        with contextlib.suppress(OSError):
            if _namespace_depth(str(pid)) > own_depth:
                found.append(pid)
    return found


def _namespace_depth(pid: str) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return len(status.read().partition(b"\nNSpid:")[2].partition(b"\n")[0].split())


def _share_kb(pid: int) -> int:
    def walk() -> int:
        return _sum_fields(f"/proc/{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")

    with contextlib.suppress(PermissionError):
        return walk()
    # In most containers root lacks CAP_SYS_PTRACE, and may read this only as the process's own user.
    owner = os.stat(f"/proc/{pid}")
    with contextlib.suppress(PermissionError), ThreadPoolExecutor(1) as thread:
        return thread.submit(_reading_as, owner.st_uid, owner.st_gid, walk).result()
    # A process can hide its pages from everyone. Then it answers for all that it has.
    return _sum_fields(f"/proc/{pid}/status", b"RssAnon:", b"RssShmem:")


def _reading_as(uid: int, gid: int, read: Callable[[], int]) -> int:
    """For a thread of its own, which keeps these ids, and loses any signal set for its parent's death."""
    libc = ctypes.CDLL(None)
    libc.setfsgid(gid)
    libc.setfsuid(uid)
    return read()


def _sum_fields(path: str, *labels: bytes) -> int:
    with open(path, "rb") as lines:
        return sum(int(line.split()[1]) for line in lines if line.startswith(labels))


def _busy_threads(pid: int) -> int:
    count = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
            count += file.read().rpartition(b") ")[2].startswith((b"R", b"D"))
    return count
