"""Processes that begin as copies of this one, and so share the memory of all that it has imported."""

import ctypes
import gc
import os
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO, NoReturn

_PR_SET_PDEATHSIG = 1
# In /proc/self/stat, counted from the field after the program's name.
_ARGUMENTS_BOUNDS = slice(45, 47)
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def fork(command: list[str], log: IO[bytes], run: Callable[[], NoReturn]) -> subprocess.Popen[bytes]:
    """A copy that does `run` in place of the `command`, which `ps` shows for it. Its input is a pipe.

    Call it before there is any thread, event loop or connection: the copy would inherit them half alive.
    """

    def instead_of_exec() -> None:
        die_with_parent()
        # `Popen` returns when the copy closes a pipe of theirs, as `exec` would.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        _show_as([Path(command[0]).name, *command[1:]])
        # `Popen` has switched it off.
        gc.enable()
        run()

    # A collection writes to every object that it visits, and a page that is written to is not shared.
    gc.freeze()
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=subprocess.STDOUT,
        restore_signals=False,
        preexec_fn=instead_of_exec,
    )


def _show_as(command: list[str]) -> None:
    """As much of it as fits where this process's own arguments are. Python has a copy of those."""
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENTS_BOUNDS])
    text = b"\0".join(map(os.fsencode, command))[: end - start - 1]
    ctypes.memmove(start, text.ljust(end - start, b"\0"), end - start)
