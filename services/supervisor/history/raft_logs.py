"""The logs by which several brokers agree. Each stream has one, which holds its messages again.

A broker needs an entry only until it has taken a snapshot after it.
"""

import contextlib
from pathlib import Path

from roost.services.supervisor.broker import blocks


def groups(store: Path) -> list[Path]:
    """Each has blocks, as a stream does."""
    return sorted(store.glob("jetstream/$SYS/_js_/S-*"))


def snapshot_at(group: Path) -> int:
    """The last entry that is no longer needed."""
    endings = (path.suffix[1:] for path in group.glob("snapshots/snap.*.*"))
    return max((int(ending) for ending in endings if ending.isdecimal()), default=0)


def needs_entry_with(store: Path, text: bytes) -> bool:
    for group in groups(store):
        unneeded = snapshot_at(group)
        for path in blocks.sizes(group):
            with contextlib.suppress(FileNotFoundError):
                block = blocks.read(path)
                if any(
                    each.sequence > unneeded and text in block.data[each.start : each.end]
                    for each in block.records
                ):
                    return True
    return False
