"""Waiting for processes, and ending them, without blocking the event loop."""

import asyncio
import ctypes
import os
import signal
import subprocess

import psutil

from roost.services import tags

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
KILL_AGAIN_S = 0.01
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


async def kill_all(tagged: set[int]) -> None:
    while pids := [pid for found in tags.find(tagged).values() for pid in found if _is_alive(pid)]:
        tags.signal_all(pids, signal.SIGKILL)
        await asyncio.sleep(KILL_AGAIN_S)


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
