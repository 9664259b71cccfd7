"""What takes up the disk in the folder of a pool or a worker, and how long the room will last."""

import contextlib
import os
import statistics
from collections import Counter
from pathlib import Path

from roost.events import log
from roost.protocol.home import Home
from roost.services.runtime import objects
from roost.services.supervisor.broker import blocks
from roost.services.supervisor.health.free_space import EVERY_S, Sample

DAY_S = 86400
# A shorter record would take one job's files for a trend.
LEAST_RECORD_S = 6 * EVERY_S


def by_part(home: Home, scratch: Path | None) -> list[tuple[str, int]]:
    """The bytes of each part that has any, the largest first."""
    streams = blocks.streams(home.store)
    parts = {
        home.path: "the rest",
        home.store / "archive": "archived history",
        home.store / "jetstream": "the broker's other streams",
        streams.get(log.STREAM): "the log",
        streams.get(objects.STREAM): "transfers and checkpoints",
        home.projections: "projections",
        home.snapshots: "snapshots",
        home.logs: "service logs",
        **dict.fromkeys((home.worker, home.machines, home.local_vms, scratch), "runs' files"),
        # Each of these has an account of its own.
        home.joined: "",
    }
    sizes = Counter[str]()
    for folder, name in parts.items():
        if folder and name:
            sizes[name] += _bytes_under(folder, but={str(other) for other in parts})
    return (+sizes).most_common()


def filling_mb_a_day(samples: list[Sample]) -> float | None:
    """By a line through the samples. None while they are too few."""
    if not samples or samples[-1][0] - samples[0][0] < LEAST_RECORD_S:
        return None
    times, free = zip(*samples, strict=True)
    return -statistics.linear_regression(times, free).slope * DAY_S


def _bytes_under(folder: Path, but: set[str]) -> int:
    total = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if os.path.join(parent, name) not in but]
        for name in files:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
