"""Looking at processes, and waiting for one without blocking the event loop."""

import asyncio
import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterable

import psutil

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYS_PIDFD_OPEN = 434
_syscall = ctypes.CDLL(None, use_errno=True).syscall


async def wait(process: subprocess.Popen[bytes]) -> int:
    if process.poll() is None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        fd = _pidfd_open(process.pid)
        try:
            loop.add_reader(fd, ended.set)
            await ended.wait()
        finally:
            loop.remove_reader(fd)
            os.close(fd)
    return process.wait()


def living(pids: Iterable[int]) -> list[int]:
    return [pid for pid in pids if _is_alive(pid)]


def catches(pid: int | None, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return bool(int(status.read().partition(b"\nSigCgt:")[2].split()[0], 16) >> (number - 1) & 1)
    return False


def _pidfd_open(pid: int) -> int:
    """A Python built for old kernels, as conda-forge's is, has no `os.pidfd_open`."""
    fd: int = _syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
    if fd < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return fd


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
