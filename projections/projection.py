"""A projection: the log folded into DuckDB tables.

What may still change is in memory. Now and then the rest is sealed into Parquet segments, which never
change. Jobs and runs are folded only when they are read or sealed, and only those that have new events, so
the cost of keeping up is that of the jobs at work, not of the idle ones or the history. One thread at a time
calls a projection; any number may read its snapshots meanwhile.
"""

import bisect
import logging
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from roost.events.commits import Batch, Cursor, Message
from roost.projections import ingest, manifest, meaning, segments, statements, usage
from roost.projections.censoring import censored
from roost.projections.copies import Copy, stamp_of, write_table
from roost.projections.ingest import Arrivals
from roost.projections.manifest import Manifest
from roost.projections.segments import Merge, Readers, Segment
from roost.projections.snapshot import JobSegment, Needs, Snapshot
from roost.projections.statements import (
    EVENT_TABLES,
    LIVE_TABLES,
    SEALED_TABLES,
    USAGE_TABLES,
    VIEWED_TABLES,
    parquet,
    parsed,
    statement,
)

SEAL_EVENTS = 50_000

# Of these tables, only the rows that can no longer change are sealed.
_SEALED_ROWS = {
    "folded_jobs": "WHERE NOT in_queue",
    "runs": "SEMI JOIN gone USING (cluster, proc)",
    "submissions": "SEMI JOIN ended_clusters USING (cluster)",
}
# What `resume` needs besides the live tables, since the segments have it only among all of history.
_ALSO_SAVED = {
    "parsed_events": "kept.parsed_events",
    "bulk_events": "kept.bulk_events",
    "kept_ids": "(SELECT cluster, proc FROM kept.submitted)",
}

logger = logging.getLogger(__name__)


class Projection:
    def __init__(self, root: Path, seal_events: int = SEAL_EVENTS) -> None:
        """An empty projection, which will keep its files in a new folder under `root`."""
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="projection-", dir=root))
        self.cursor = Cursor()
        self._seal_events = seal_events
        self._sealed_position = 0
        # The position after which there are events that a table lacks; None if it lacks none.
        self._jobs_behind: int | None = None
        self._runs_behind: int | None = None
        self._workflows_behind: int | None = None
        self._unsealed_jobs = self._deleted_jobs = self._rows_kept = 0
        self._segments: dict[str, list[Segment]] = {table: [] for table in (*SEALED_TABLES, *USAGE_TABLES)}
        self._readers = Readers()
        self._readings: dict[str, str] = {}
        self._is_damaged = False
        self._copy: Copy | None = None
        # With more threads, each statement takes more cpu from the jobs. Queries still run side by side.
        # With no thread for reads, a recursive query over a Parquet file waits for ever.
        self._database = statements.connect(
            root / f"spill-{self.folder.name}", threads="1", async_threads="1"
        )
        statements.plan_quickly(self._database)
        self._database.execute(
            f"CREATE SCHEMA kept; CREATE SCHEMA live; CREATE SCHEMA store; {statement('schema')};"
            f"CREATE TABLE live.runs AS {statements.fold_runs()};"
            f"CREATE TABLE live.folded_jobs AS {statements.fold_jobs()};"
            f"CREATE TABLE live.usage AS {usage.of_live_tables('FROM live.runs')}"
        )
        self._show_segments()
        self._database.execute(f"{statement('store_views')}; {statements.public_views()}")

    @classmethod
    def resume(cls, root: Path, seal_events: int = SEAL_EVENTS) -> "Projection":
        """The furthest of the sound projections saved under `root`, or an empty one. The rest is deleted."""
        meaning.take_note()
        folders = list(root.glob("*"))
        saved = [(found, folder) for folder in folders if (found := Manifest.read(folder))]
        projection = cls(root, seal_events)
        try:
            if saved:
                projection._load(*max(saved, key=lambda pair: pair[0].cursor.sequence))
        except (duckdb.Error, OSError) as error:
            logger.warning("cannot resume from the files under %s: %s", root, error)
            folders.append(projection.folder)
            projection = cls(root, seal_events)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        return projection

    def ingest(self, messages: Sequence[Message]) -> None:
        """Take in the commits that follow `cursor`. If this fails, the projection is of no further use."""
        self.take(Arrivals.of_messages(messages, self.cursor.at))

    def ingest_batches(self, batches: Iterable[Batch]) -> None:
        """As `ingest`, for commits that are already events."""
        self.take(Arrivals.of_batches(batches))

    def take(self, arrivals: Arrivals) -> None:
        """As `ingest`, for commits that are already prepared."""
        if not arrivals.lines:
            return
        statements.give_memory_back(self._database)
        before = self.cursor.position
        stored = ingest.store(self._database, arrivals, before)
        self.cursor = arrivals.end._replace(position=before + stored.events)
        self._readings |= {name: meaning.reading_of(name) for name in stored.types}
        self._unsealed_jobs += stored.submitted_jobs
        if stored.touches_jobs and self._jobs_behind is None:
            self._jobs_behind = before
        if stored.touches_runs and self._runs_behind is None:
            self._runs_behind = before
        if stored.touches_workflows and self._workflows_behind is None:
            self._workflows_behind = before
        # Sealing rewrites the rows that it keeps, so the more there are, the less often it is done.
        if self.cursor.position - self._sealed_position >= max(self._seal_events, self._rows_kept / 2):
            self._seal()

    def fold(self, needs: Needs = Needs.ALL) -> None:
        """Bring these tables up to `cursor`."""
        if Needs.WORKFLOWS in needs and self._workflows_behind is not None:
            ingest.add_workflow_events(self._database, self._workflows_behind)
            self._workflows_behind = None
        runs_behind = self._runs_behind if Needs.RUNS in needs else None
        jobs_behind = self._jobs_behind if Needs.JOBS in needs else None
        if behind := [position for position in (runs_behind, jobs_behind) if position is not None]:
            self._touch(min(behind))
        if runs_behind is not None:
            self._replace_touched("live.runs", statements.fold_runs())
            self._runs_behind = None
        if jobs_behind is not None:
            edits = self._database.execute(parsed(statement("has_edits"))).fetchall()
            fold = statements.fold_jobs(runs_are_folded=self._runs_behind is None, has_edits=bool(edits))
            self._replace_touched("live.folded_jobs", fold)
            self._jobs_behind = None

    def snapshot(self, now: float, needs: Needs = Needs.ALL, viewer: str | None = None) -> Snapshot:
        """The tables as they are, whatever is ingested later. Live runs have lasted until `now`.

        A `viewer` is a user from whom others' environments are hidden.
        """
        self.fold(needs)
        connection = self._database.cursor()
        if viewer is not None:
            connection.execute(f"USE {self._censored_catalog}")
        # A transaction takes its view of a database when it first reads from it.
        connection.begin().execute(parsed("SELECT position FROM memory.live.machine_events LIMIT 0"))
        position, now = self.cursor.position, max(now, self.cursor.at)
        return Snapshot(
            connection, position, now, self._sealed_jobs, viewer, Needs.RUNS in needs, self._readers
        )

    def copy(self) -> Copy:
        """The tables as they are, for another database to read."""
        if self._copy is None or self._copy.position != self.cursor.position:
            # Segments are written once, and the rest for every copy.
            if self._unsealed_jobs >= self._seal_events:
                self._seal()
            paths = {table: self._paths(self._segments[table]) for table in SEALED_TABLES}
            self._copy = Copy(self.folder, paths, self.snapshot(self.cursor.at))
        return self._copy

    def is_intact(self) -> bool:
        """Whether the files that answers depend on are still as they were written."""
        # May be called from any thread, so it holds on to the files that a merge could take meanwhile.
        _readers, copy = self._readers, self._copy
        try:
            copy_is_whole = copy is None or copy.is_whole()
            unchanged = all(stamp_of(path) == stamp for path, stamp in self._stamps.items())
            return self.folder.is_dir() and copy_is_whole and unchanged and not self._is_damaged
        except OSError:
            return False

    def verify(self) -> None:
        """Read every segment for damage that has left its stamp alone. May be called from any thread."""
        self._verify([segment for found in self._segments.values() for segment in found])

    def next_merges(self) -> list[Merge]:
        """At most one for each table."""
        return [
            Merge(table, parts, self._new_segment(table))
            for table, found in self._segments.items()
            if (parts := segments.next_to_merge(found))
        ]

    def write_merged(self, merges: Sequence[Merge]) -> list[tuple[Merge, Segment]]:
        """May be called from any thread, so that it holds up no query. Gives nothing if it failed."""
        self._verify(part for merge in merges for part in merge.parts)
        try:
            with self._database.cursor() as connection:
                return [] if self._is_damaged else [(merge, merge.write(connection)) for merge in merges]
        except (duckdb.Error, OSError) as error:
            logger.warning("cannot merge segments under %s: %s", self.folder, error)
            for merge in merges:
                merge.path.unlink(missing_ok=True)
            return []

    def use_merged(self, merged: Iterable[tuple[Merge, Segment]]) -> None:
        replaced: list[Segment] = []
        for merge, segment in merged:
            table = self._segments[merge.table]
            first = table.index(merge.parts[0])
            table[first : first + len(merge.parts)] = [segment]
            replaced += merge.parts
        self._copy = None
        self._show_segments()
        self.save()
        self._readers = self._readers.followed_by_deleting(self._paths(replaced))

    def save(self) -> None:
        """Write what `resume` needs."""
        self.fold()
        earlier = list(self.folder.glob("saved-*"))
        folder = Path(tempfile.mkdtemp(prefix="saved-", dir=self.folder))
        sources = {table: f"live.{table}" for table in LIVE_TABLES} | _ALSO_SAVED
        live = {table: f"{folder.name}/{table}.parquet" for table in sources}
        for table, name in live.items():
            write_table(self._database, sources[table], self.folder / name)
        Manifest(
            fingerprint=meaning.fingerprint(),
            readings=self._readings,
            cursor=self.cursor,
            sealed_position=self._sealed_position,
            segments=self._segments,
            live=live,
            checksums={name: segments.checksum(self.folder / name) for name in live.values()},
        ).write(self.folder)
        for old in earlier:
            shutil.rmtree(old)

    def discard(self) -> None:
        """Never resume from these files, and delete them once nobody holds this projection."""
        (self.folder / manifest.FILE_NAME).unlink(missing_ok=True)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    @cached_property
    def _censored_catalog(self) -> str:
        """Its views have the names of the tables, so the same statements answer every user."""
        tables = {"kept": ("submitted",), "live": VIEWED_TABLES, "store": SEALED_TABLES}
        with self._database.cursor() as connection:
            connection.execute("ATTACH ':memory:' AS censored; USE censored")
            for schema, names in tables.items():
                connection.execute(f"CREATE SCHEMA {schema}")
                for name in names:
                    rows = censored(connection, name, f"memory.{schema}.{name}", "memory.store.submissions")
                    connection.execute(f"CREATE VIEW {schema}.{name} AS {rows}")
            connection.execute(f"{statement('store_views')}; {statements.public_views()}")
        return "censored"

    def _load(self, saved: Manifest, folder: Path) -> None:
        folder.replace(self.folder)
        self.cursor = saved.cursor
        self._sealed_position = saved.sealed_position
        self._readings = saved.readings
        self._segments = {
            table: [each._replace(stamp=stamp_of(self.folder / each.name)) for each in found]
            for table, found in saved.segments.items()
        }
        live = {table: self.folder / name for table, name in saved.live.items()}
        for table in live.keys() - {"submitted", "kept_ids"}:
            target = _ALSO_SAVED.get(table, f"live.{table}")
            self._database.execute(f"INSERT INTO {target} FROM {parquet([live[table]])}")
        ids = parquet([live["kept_ids"]])
        submitted = parquet([*self._paths(self._submitted_among(ids)), live["submitted"]])
        self._database.execute(statement("resume", submitted=submitted, ids=ids))
        self._show_segments()
        self._unsealed_jobs = self._count("live.submitted")
        for leftover in self.folder.glob("copy-*"):
            shutil.rmtree(leftover)
        for leftover in self.folder.glob("*.parquet"):
            if leftover not in self._stamps:
                leftover.unlink()

    def _submitted_among(self, jobs: str) -> Iterator[Segment]:
        """The segments that may have the submissions of these jobs."""
        found = self._database.execute(f"SELECT DISTINCT cluster FROM {jobs} ORDER BY cluster").fetchall()
        clusters = [cluster for (cluster,) in found]
        for segment in self._segments["submitted"]:
            assert segment.clusters
            first, last = segment.clusters
            if bisect.bisect_left(clusters, first) < bisect.bisect_right(clusters, last):
                yield segment

    def _touch(self, after_position: int) -> None:
        self._database.execute(f"SET VARIABLE folded_through = {after_position}")
        self._database.execute(parsed(f"CREATE OR REPLACE TEMP TABLE touched AS {statement('touched')}"))

    def _replace_touched(self, table: str, fold: str) -> None:
        same_job = "old.cluster = touched.cluster AND old.proc = touched.proc"
        self._database.execute(parsed(f"DELETE FROM {table} AS old USING touched WHERE {same_job}"))
        self._database.execute(parsed(f"INSERT INTO {table} {fold}"))

    def _seal(self) -> None:
        # Steps are written as they are, so that need not wait for the fold.
        with self._database.cursor() as connection, ThreadPoolExecutor(1) as beside:
            steps = {
                table: beside.submit(self._write_segment, connection, table)
                for table in (*EVENT_TABLES, "cloud_events")
            }
            self.fold()
            self._database.execute(f"BEGIN; {statement('before_seal')}")
            ended = usage.of_live_tables(f"FROM live.runs {_SEALED_ROWS['runs']}")
            self._database.execute(parsed(f"INSERT INTO live.usage {ended}"))
            folds = [table for table in self._segments if table not in steps]
            written = {table: self._write_segment(self._database, table) for table in folds}
        for table, segment in (written | {table: step.result() for table, step in steps.items()}).items():
            if segment:
                self._segments[table].append(segment)
        self._database.execute(statement("after_seal"))
        self._forget_submitted()
        self._sealed_position, self._unsealed_jobs = self.cursor.position, 0
        self._show_segments()
        self._database.commit()
        rewritten = ("kept.parsed_events", "live.folded_jobs", "live.submissions", "live.described")
        self._rows_kept = sum(map(self._count, rewritten))
        self.save()

    def _write_segment(self, connection: DuckDBPyConnection, table: str) -> Segment | None:
        """None if there was nothing to write."""
        path = self._new_segment(table)
        if rows := write_table(connection, f"live.{table} {_SEALED_ROWS.get(table, '')}", path):
            return segments.describe(connection, table, path, rows)
        path.unlink()
        return None

    def _new_segment(self, table: str) -> Path:
        return self.folder / f"{table}-{secrets.token_hex(6)}.parquet"

    def _forget_submitted(self) -> None:
        """This table may be mostly idle jobs, so it is made anew only when half of it is deleted rows."""
        same_job = "job.cluster = gone.cluster AND job.proc = gone.proc"
        self._database.execute(f"DELETE FROM kept.submitted AS job USING gone WHERE {same_job}")
        self._deleted_jobs += self._count("gone")
        if self._deleted_jobs >= self._count("kept.submitted"):
            self._database.execute("CREATE OR REPLACE TABLE kept.submitted AS FROM kept.submitted")
            self._deleted_jobs = 0

    def _count(self, table: str) -> int:
        [(rows,)] = self._database.execute(f"SELECT count(*) FROM {table}").fetchall()
        return int(rows)

    def _verify(self, found: Iterable[Segment]) -> None:
        try:
            segments.verify(self.folder, found)
        except OSError as error:
            logger.warning("%s", error)
            self._is_damaged = True

    def _paths(self, found: Iterable[Segment]) -> list[Path]:
        return [self.folder / segment.name for segment in found]

    def _show_segments(self) -> None:
        self._stamps = {
            self.folder / each.name: each.stamp for found in self._segments.values() for each in found
        }
        self._sealed_jobs = [
            JobSegment(self.folder / each.name, *each.clusters, each.rows)
            for each in self._segments["folded_jobs"]
            if each.clusters
        ]
        for table in EVENT_TABLES:
            unsealed = f"FROM kept.{table} WHERE position > {self._sealed_position}"
            self._database.execute(f"CREATE OR REPLACE VIEW live.{table} AS {unsealed}")
        of_clouds = """SELECT position, "at", type, data FROM live.parsed_events WHERE writer = 'cloud'"""
        self._database.execute(f"CREATE VIEW IF NOT EXISTS live.cloud_events AS {of_clouds}")
        for table, found in self._segments.items():
            # The latest rows come first, so that a query for those can skip the rest.
            sealed = f" UNION ALL FROM {parquet(self._paths(reversed(found)))}" if found else ""
            self._database.execute(f"CREATE OR REPLACE VIEW store.{table} AS FROM live.{table}{sealed}")
