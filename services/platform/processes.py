"""Waiting for processes, and ending them, without blocking the event loop."""

import asyncio
import contextlib
import ctypes
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterable

import psutil

from roost.services.platform import tags

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
KILL_AGAIN_S = 0.01
WARN_AFTER_S = 30
_SYS_PIDFD_OPEN = 434
_syscall = ctypes.CDLL(None, use_errno=True).syscall

logger = logging.getLogger(__name__)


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
    await _kill(lambda: (pid for found in tags.find(tagged).values() for pid in found))


async def kill_family(family: tags.Family, spared: Collection[int] = ()) -> None:
    """All that a worker has started, but those with the `spared` limits."""
    await _kill(lambda: (pid for pid, limit in family.members().items() if limit not in spared))


def living(pids: Iterable[int]) -> list[int]:
    return [pid for pid in pids if _is_alive(pid)]


def catches(pid: int | None, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return bool(int(status.read().partition(b"\nSigCgt:")[2].split()[0], 16) >> (number - 1) & 1)
    return False


async def _kill(find: Callable[[], Iterable[int]]) -> None:
    warn_at = time.monotonic() + WARN_AFTER_S
    while pids := living(find()):
        tags.signal_all(pids, signal.SIGKILL)
        if time.monotonic() > warn_at:
            warn_at = float("inf")
            logger.warning("waiting for processes that do not end when killed, as on a hung mount: %s", pids)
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
