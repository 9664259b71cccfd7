"""A process that kills one script when access ends, or when its lease does.

Its arguments are the script's tag and the lease's end, on the monotonic clock. Later ends arrive on standard
input. It writes to standard output before it kills, so that the script's death is not taken for its result.
"""

import contextlib
import os
import select
import signal
import struct
import sys
import time

from roost.services.platform import tags

TIME = struct.Struct("d")
KILL_AGAIN_S = 0.1


def main() -> None:
    tag, until = int(sys.argv[1]), float(sys.argv[2])
    while told := _read(until - time.monotonic()):
        [until] = TIME.unpack(told)
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"killed")
    # An access that was only paused may yet start the script.
    _kill(tag)
    while _read(KILL_AGAIN_S) != b"":
        _kill(tag)
    _kill(tag)


def _read(patience_s: float) -> bytes | None:
    """Empty once access has ended, and None if it is silent."""
    return os.read(0, TIME.size) if select.select([0], [], [], max(0.0, patience_s))[0] else None


def _kill(tag: int) -> None:
    killed: set[int] = set()
    while pids := set(tags.find({tag}).get(tag, ())) - killed:
        tags.signal_all(pids, signal.SIGKILL)
        killed |= pids


if __name__ == "__main__":
    main()
