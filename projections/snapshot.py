"""One consistent view of the tables, from which one request is answered."""

from collections.abc import Sequence
from datetime import UTC, datetime
from enum import IntFlag
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from roost.events.errors import RoostError
from roost.projections import censoring
from roost.projections.statements import parquet, parsed
from roost.protocol.queries import Moment

_LONGEST_KEPT_PARSED = 10_000


class Needs(IntFlag):
    """Which tables must be brought up to date for an answer. Those of the events always are."""

    NOTHING = 0
    WORKFLOWS = 1
    JOBS = 2
    RUNS = 4
    ALL = WORKFLOWS | JOBS | RUNS


class Files(NamedTuple):
    """The tables at a position, as Parquet files."""

    position: int
    segments: dict[str, list[Path]]
    live: dict[str, Path]
    oldest_kept: int
    """No job in the queue was submitted before this position."""


class JobSegment(NamedTuple):
    """A file of sealed jobs and the bounds of their clusters, since opening each costs half a millisecond."""

    path: Path
    first: int
    last: int
    jobs: int


class Snapshot:
    def __init__(
        self,
        connection: DuckDBPyConnection,
        position: int,
        now: float,
        sealed_jobs: Sequence[JobSegment] = (),
        viewer: str | None = None,
        times_runs: bool = True,
        files_in_use: object = None,
    ) -> None:
        """With a `viewer`, the connection's catalog must be one whose tables are censored."""
        self._files_in_use = files_in_use
        self.viewer = viewer
        self.sealed_jobs = sealed_jobs
        self.connection = connection
        self.position = position
        self.now = now
        if times_runs:
            connection.execute(f"SET VARIABLE now_us = {round(now * 1e6)}")
        if viewer is not None:
            censoring.set_viewer(connection, viewer)
            self._catalog = self.value("SELECT current_database()")

    def another_connection(self) -> DuckDBPyConnection:
        """To the same tables for the same viewer, but as they are when it is used."""
        connection = self.connection.cursor()
        if self.viewer is not None:
            censoring.set_viewer(connection.execute(f"USE {self._catalog}"), self.viewer)
        return connection

    def jobs_in(self, segments: Sequence[JobSegment]) -> str:
        """Selects the jobs in these files."""
        files = parquet(segment.path for segment in segments)
        if self.viewer is None:
            return f"FROM {files}"
        return censoring.censored(self.connection, "folded_jobs", files)

    def run(self, query: str) -> DuckDBPyConnection:
        """Tools ask the same again and again, and parsing is a fifth of the cost of a small answer."""
        return self.connection.execute(parsed(query) if len(query) <= _LONGEST_KEPT_PARSED else query)

    def rows(self, query: str) -> list[Any]:
        return self.run(query).fetchall()

    def value(self, query: str) -> Any:
        """The first value of the first row; None if there is none."""
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def locate(self, moment: Moment | None) -> int:
        """The position that a moment names."""
        if moment is None:
            return self.position
        if isinstance(moment, str):
            last = self.value(f'SELECT max(position) FROM store.events WHERE "at" <= {_time(moment)}')
            return int(last or 0)
        if not 0 <= moment <= self.position:
            raise RoostError(f"there is no position {moment}: the log runs from 0 to {self.position}")
        return moment

    def time_of(self, moment: Moment) -> str:
        """The time that a moment names, in SQL."""
        if isinstance(moment, str):
            return _time(moment)
        at = self.value(f'SELECT epoch_us("at") FROM store.events WHERE position = {self.locate(moment)}')
        return f"make_timestamptz({at or 0})"

    def close(self) -> None:
        self.connection.close()


def _time(text: str) -> str:
    try:
        since_1970 = datetime.fromisoformat(text) - datetime.fromtimestamp(0, UTC)
    except (ValueError, TypeError):
        raise RoostError(f"{text!r} is not a time with an offset, like 2030-01-31T12:00:00+00:00") from None
    return f"make_timestamptz({since_1970 // since_1970.resolution})"
