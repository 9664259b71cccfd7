"""A projection's sealed files. Small ones are merged, so that years of history are a few hundred."""

import os
import weakref
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from roost.projections.copies import Stamp, stamp_of, write_table
from roost.projections.statements import parquet, statement

# So many neighbours of one level make a segment of the next.
MERGED_AT_ONCE = 8
LAST_LEVEL = 2
# To find one row, DuckDB reads the description of every group of rows, and then all of one group.
GROUPS_IN_A_FILE, LEAST_ROWS_IN_A_GROUP = 24, 8192
_READ_BYTES = 1024 * 1024
_OF_JOBS = ("submitted", "folded_jobs")


class Segment(NamedTuple):
    name: str
    rows: int
    level: int
    clusters: tuple[int, int] | None
    """The first and the last, in a table of jobs."""
    checksum: int
    stamp: Stamp


class Merge(NamedTuple):
    table: str
    parts: list[Segment]
    path: Path

    def write(self, connection: DuckDBPyConnection) -> Segment:
        source = parquet(self.path.with_name(part.name) for part in self.parts)
        if self.table == "usage":
            source = f"({statement('summed_usage', rows=source)})"
        group_rows = rows_in_a_group(sum(part.rows for part in self.parts))
        rows = write_table(connection, source, self.path, group_rows)
        return describe(connection, self.table, self.path, rows, self.parts[0].level + 1)


class Readers:
    """Held by whoever reads the segments as they are. Those that are merged later stay until all let go."""

    def __init__(self) -> None:
        self._later: Readers | None = None

    def followed_by_deleting(self, paths: Iterable[Path]) -> "Readers":
        for path in paths:
            weakref.finalize(self, path.unlink, missing_ok=True)
        self._later = Readers()
        return self._later


def describe(connection: DuckDBPyConnection, table: str, path: Path, rows: int, level: int = 0) -> Segment:
    """Of a new file. It is synced, so that after a power cut its stamp still vouches for it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    clusters = None
    if table in _OF_JOBS:
        [clusters] = connection.execute(
            f"SELECT min(cluster), max(cluster) FROM {parquet([path])}"
        ).fetchall()
    return Segment(path.name, rows, level, clusters, checksum(path), stamp_of(path))


def rows_in_a_group(rows: int) -> int:
    return max(LEAST_ROWS_IN_A_GROUP, rows // GROUPS_IN_A_FILE)


def next_to_merge(segments: list[Segment]) -> list[Segment]:
    """Levels never rise along a table, so those of one level are neighbours."""
    for level in range(LAST_LEVEL):
        if len(alike := [each for each in segments if each.level == level]) >= MERGED_AT_ONCE:
            return alike[:MERGED_AT_ONCE]
    return []


def verify(folder: Path, segments: Iterable[Segment]) -> None:
    for segment in segments:
        if checksum(folder / segment.name) != segment.checksum:
            raise OSError(f"{folder / segment.name} fails its checksum")


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            value = zlib.crc32(block, value)
    return value
