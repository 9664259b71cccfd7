"""`roost.report`, which a job calls. It loads nothing else of Roost's, and needs no connection."""

import contextlib
import functools
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat


def report(metrics: Mapping[str, SupportsFloat] | None = None, /, **more: SupportsFloat) -> None:
    """From inside a job, record numbers for `roost results`, as in `report(score=0.93)`.

    Outside a job it does nothing. A value that is no number is named in the results, and raises nothing.
    """
    pairs = [
        f"{'_'.join(str(name).split())}={_text(value)}" for name, value in {**(metrics or {}), **more}.items()
    ]
    if pairs and (pipe := _pipe()):
        # With O_NONBLOCK, opening fails where it would wait for a reader that has gone.
        with contextlib.suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
            os.set_blocking(file.fileno(), True)
            file.write(f"metric {' '.join(pairs)}\n".encode(errors="replace"))


def _text(value: SupportsFloat) -> str:
    try:
        return repr(float(value))
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return f"<{type(value).__name__}>"


@functools.cache
def _pipe() -> str | None:
    """That of the job's first process, since a child's descriptor of the same number may be any file."""
    if not (number := os.environ.get("ROOST_MARK_FD")):
        return None
    found, pid = None, str(os.getpid())
    with contextlib.suppress(OSError):
        while b"\0ROOST_MARK_FD=" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
            with contextlib.suppress(OSError):
                if stat.S_ISFIFO(os.stat(path := f"/proc/{pid}/fd/{number}").st_mode):
                    found = path
            pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    return found
