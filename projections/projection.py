"""A projection: the log folded into DuckDB tables.

What may still change is in memory. Now and then the rest is sealed into Parquet segments, which never
change, so the cost of keeping up is that of the queue, not of the history. One thread at a time calls a
projection; any number may read its snapshots meanwhile.
"""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from duckdb import DuckDBPyConnection

from roost.events import commits
from roost.events.commits import Cursor, Message
from roost.projections import manifest, statements
from roost.projections.ingest import Arrivals, LiveRun, RunId
from roost.projections.manifest import Manifest
from roost.projections.snapshot import Files, Snapshot
from roost.projections.statements import (
    LIVE_TABLES,
    SEALED_TABLES,
    VIEWED_TABLES,
    literal,
    parquet,
    statement,
)

SEAL_EVENTS = 50_000


class Projection:
    def __init__(self, root: Path, seal_events: int = SEAL_EVENTS) -> None:
        """An empty projection, which will keep its files in a new folder under `root`."""
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="projection-", dir=root))
        self.cursor = Cursor()
        self._seal_events = seal_events
        self._sealed_position = 0
        self._live_runs: dict[RunId, LiveRun] = {}
        self._segments: dict[str, list[str]] = {table: [] for table in SEALED_TABLES}
        self._checksums: dict[str, int] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._copy: Copy | None = None
        self._database = statements.connect(root / f"spill-{self.folder.name}")
        self._database.execute(
            f"CREATE SCHEMA live; CREATE SCHEMA store; CREATE SCHEMA sealing; {statement('schema')};"
            f"CREATE TABLE live.runs AS WITH steps AS (FROM live.steps) FROM ({statements.fold_runs()});"
            "CREATE TABLE live.jobs AS WITH steps AS (FROM live.steps), job_runs AS (FROM live.runs)"
            f" FROM ({statements.fold_jobs()})"
        )
        self._show_segments()
        self._database.execute(statements.public_views())

    @classmethod
    def resume(cls, root: Path, seal_events: int = SEAL_EVENTS) -> "Projection":
        """The furthest of the sound projections saved under `root`, or an empty one. The rest is deleted."""
        folders = list(root.glob("*"))
        saved = [(found, folder) for folder in folders if (found := Manifest.read(folder))]
        projection = cls(root, seal_events)
        if saved:
            projection._load(*max(saved, key=lambda pair: pair[0].cursor.sequence))
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        return projection

    def ingest(self, messages: Iterable[Message]) -> None:
        """Take in the commits that follow `cursor`. If this fails, the projection is of no further use."""
        self.ingest_batches(self._decoded(messages))

    def _decoded(self, messages: Iterable[Message]) -> Iterator[commits.Batch]:
        cursor = self.cursor
        for message in messages:
            batch = commits.decode(message, cursor)
            cursor = batch.end
            yield batch

    def ingest_batches(self, batches: Iterable[commits.Batch]) -> None:
        """As `ingest`, for commits that are already events."""
        arrivals, cursor = Arrivals(self._live_runs), self.cursor
        for batch in batches:
            arrivals.add(batch)
            cursor = batch.end
        self._database.begin()
        arrivals.store(self._database)
        self._database.commit()
        self.cursor = cursor
        if self._is_time_to_seal():
            self._seal()
            self.save()

    def snapshot(self, now: float) -> Snapshot:
        """The tables as they are, whatever is ingested later. Live runs have lasted until `now`."""
        connection = self._database.cursor()
        # A transaction takes its view of a database when it first reads from it.
        connection.execute("BEGIN; FROM live.machine_events LIMIT 0")
        return Snapshot(connection, self.cursor.position, max(now, self.cursor.at))

    def copy(self) -> "Copy":
        """The tables as they are, for another database to read."""
        if self._copy is None or self._copy.position != self.cursor.position:
            self._copy = Copy(self.folder, self._segment_paths(), self.snapshot(self.cursor.at))
        return self._copy

    def is_intact(self) -> bool:
        """Whether the files that answers depend on are still as they were written."""
        try:
            copy_is_whole = self._copy is None or self._copy.is_whole()
            unchanged = all(_stamp(path) == stamp for path, stamp in list(self._stamps.items()))
            return self.folder.is_dir() and copy_is_whole and unchanged
        except OSError:
            return False

    def save(self) -> None:
        """Write what `resume` needs."""
        earlier = list(self.folder.glob("saved-*"))
        folder = Path(tempfile.mkdtemp(prefix="saved-", dir=self.folder))
        live = {table: f"{folder.name}/{table}.parquet" for table in LIVE_TABLES}
        for table, name in live.items():
            _write(self._database, f"live.{table}", self.folder / name)
        Manifest(
            fingerprint=statements.fingerprint(),
            cursor=self.cursor,
            sealed_position=self._sealed_position,
            live_runs=list(self._live_runs.items()),
            segments=self._segments,
            live=live,
            checksums=self._checksums
            | {name: manifest.checksum(self.folder / name) for name in live.values()},
        ).write(self.folder)
        for old in earlier:
            shutil.rmtree(old)

    def discard(self) -> None:
        """Never resume from these files, and delete them once nobody holds this projection."""
        (self.folder / manifest.FILE_NAME).unlink(missing_ok=True)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def _load(self, saved: Manifest, folder: Path) -> None:
        folder.replace(self.folder)
        self.cursor, self._sealed_position = saved.cursor, saved.sealed_position
        self._live_runs, self._segments = dict(saved.live_runs), saved.segments
        for names in saved.segments.values():
            for name in names:
                self._note_segment(name, saved.checksums[name])
        for table, name in saved.live.items():
            self._database.execute(f"INSERT INTO live.{table} FROM {parquet([self.folder / name])}")
        self._show_segments()
        for leftover in self.folder.glob("copy-*"):
            shutil.rmtree(leftover)

    def _is_time_to_seal(self) -> bool:
        unsealed = self.cursor.position - self._sealed_position
        if unsealed < self._seal_events:
            return False
        # Sealing rewrites the live tables, so a long queue is sealed less often.
        [(queued,)] = self._database.execute("SELECT count(*) FROM live.jobs WHERE in_queue").fetchall()
        return bool(unsealed >= queued / 2)

    def _seal(self) -> None:
        self._database.execute(f"BEGIN; {statement('seal')}")
        for table in SEALED_TABLES:
            if self._database.execute(f"SELECT 1 FROM sealing.{table} LIMIT 1").fetchall():
                name = f"{table}-{self.cursor.position}.parquet"
                _write(self._database, f"sealing.{table}", self.folder / name)
                self._segments[table].append(name)
                self._note_segment(name, manifest.checksum(self.folder / name))
            self._database.execute(f"DROP TABLE sealing.{table}")
        self._show_segments()
        self._database.commit()
        self._sealed_position = self.cursor.position

    def _note_segment(self, name: str, checksum: int) -> None:
        self._checksums[name] = checksum
        self._stamps[self.folder / name] = _stamp(self.folder / name)

    def _segment_paths(self) -> dict[str, list[Path]]:
        return {table: [self.folder / name for name in names] for table, names in self._segments.items()}

    def _show_segments(self) -> None:
        for table, paths in self._segment_paths().items():
            sealed = f"FROM {parquet(paths)} UNION ALL " if paths else ""
            self._database.execute(f"CREATE OR REPLACE VIEW store.{table} AS {sealed}FROM live.{table}")


class Copy:
    """A snapshot's live tables as files. They are written when first needed, and last while this is held."""

    def __init__(self, parent: Path, segments: dict[str, list[Path]], snapshot: Snapshot) -> None:
        self.position = snapshot.position
        self._snapshot = snapshot
        self._segments = segments
        self._folder = Path(tempfile.mkdtemp(prefix="copy-", dir=parent))
        self._files: Files | None = None
        self._writing = threading.Lock()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def files(self) -> Files:
        """May be called from any thread, so that writing a long queue holds up no other query."""
        with self._writing:
            if self._files is None:
                live = {table: self._folder / f"{table}.parquet" for table in VIEWED_TABLES}
                for table, path in live.items():
                    _write(self._snapshot.connection, f"live.{table}", path)
                self._snapshot.close()
                self._files = Files(self.position, self._segments, live)
            return self._files

    def is_whole(self) -> bool:
        return all(path.exists() for path in (self._files.live.values() if self._files else [self._folder]))


def _write(connection: DuckDBPyConnection, table: str, path: Path) -> None:
    connection.execute(
        f"COPY {table} TO {literal(str(path))} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)"
    )


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
