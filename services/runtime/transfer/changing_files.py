"""Reading an input whole, though its owner may be writing it anew just then."""

import errno
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from roost.services.platform import disks

# A file rests once it has not changed for this long; for longer, if a program has it open for writing.
REST_S, OPEN_REST_S = 1.0, 5.0
LOOK_S = 0.1
PATIENCE_S = 300

T = TypeVar("T")


def read_at_rest(path: str, read: Callable[[], T], cancelled: threading.Event) -> T:
    """Call `read`, and again if the file changed meanwhile. Raises `OSError` if it never rests."""
    deadline, rest_s = time.monotonic() + PATIENCE_S, 0.0
    while True:
        seen = _wait_for_rest(path, rest_s, deadline, cancelled)
        result = read()
        if _version(os.stat(path)) == seen:
            return result
        rest_s = REST_S


def _wait_for_rest(path: str, rest_s: float, deadline: float, cancelled: threading.Event) -> tuple[int, ...]:
    seen: tuple[int, ...] = ()
    changed_at = time.monotonic()
    while True:
        status, now = os.stat(path), time.monotonic()
        if seen and seen != _version(status):
            changed_at, rest_s = now, REST_S
        seen = _version(status)
        still_s = max(now - changed_at, time.time() - status.st_ctime)
        if now - changed_at >= rest_s and (still_s >= OPEN_REST_S or not disks.is_open_for_writing(path)):
            return seen
        if now > deadline:
            raise OSError(
                errno.EBUSY, f"it kept changing for {PATIENCE_S} s, so no whole copy can be made", path
            )
        if cancelled.wait(LOOK_S):
            raise InterruptedError(errno.EINTR, "the run was stopped")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
