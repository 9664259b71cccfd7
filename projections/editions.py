"""Which edition of the archive a projection was begun from. An earlier one has history that is gone."""

import contextlib
from pathlib import Path

from roost.protocol.home import write_private

_FILE_NAME = "edition"


def mark(folder: Path, edition: int) -> None:
    if edition:
        write_private(folder / _FILE_NAME, b"%d\n" % edition)


def of(folder: Path) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int((folder / _FILE_NAME).read_bytes())
    return 0


def under(root: Path) -> list[int]:
    return [of(folder) for folder in root.glob("projection-*")]
