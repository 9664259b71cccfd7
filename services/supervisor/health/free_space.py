"""An hourly record of the free space on a folder's disk, by which the doctor says when it will be full."""

import contextlib
import json
from pathlib import Path

from roost.protocol.home import Home, write_private
from roost.services.platform import disks

EVERY_S = 3600
KEPT_S = 14 * 86400

# A time, and the megabytes that were free.
Sample = tuple[float, int]


def read(home: Home) -> list[Sample]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [(float(at), int(free_mb)) for at, free_mb in json.loads(_file(home).read_bytes())]
    return []


def note(home: Home, now: float) -> None:
    samples = [each for each in read(home) if now - KEPT_S < each[0] <= now]
    if not samples or now - samples[-1][0] >= EVERY_S:
        samples.append((now, disks.free_mb(home.path)))
        write_private(_file(home), json.dumps(samples).encode(), sync=False)


def _file(home: Home) -> Path:
    return home.path / "free-space.json"
