"""A projection's tables as files, for another database to read."""

import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from duckdb import DuckDBPyConnection

from roost.projections.snapshot import Files, Snapshot
from roost.projections.statements import VIEWED_TABLES, literal

# Most columns have either a few values or a new one in each row, and no query looks for one text.
_OPTIONS = (
    "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1,"
    " DICTIONARY_SIZE_LIMIT 1024, WRITE_BLOOM_FILTER false"
)

Stamp = tuple[int, int, int]


class Copy:
    """A snapshot's live tables as files. They are written when first needed, and last while this is held."""

    def __init__(self, parent: Path, segments: dict[str, list[Path]], snapshot: Snapshot) -> None:
        self.position = snapshot.position
        self._snapshot = snapshot
        self._segments = segments
        self._folder = Path(tempfile.mkdtemp(prefix="copy-", dir=parent))
        self._files: Files | None = None
        self._stamps: dict[Path, Stamp] = {}
        self._writing = threading.Lock()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def files(self) -> Files:
        """May be called from any thread, so that writing a long queue holds up no other query."""
        with self._writing:
            if self._files is None:
                live = {table: self._folder / f"{table}.parquet" for table in VIEWED_TABLES}
                for table, path in live.items():
                    write_table(self._snapshot.connection, f"live.{table}", path)
                self._stamps = {path: stamp_of(path) for path in live.values()}
                oldest = self._snapshot.value("SELECT min(position) FROM kept.submitted")
                self._snapshot.close()
                self._files = Files(self.position, self._segments, live, oldest or self.position + 1)
            return self._files

    def is_whole(self) -> bool:
        """Raises `OSError` if a file is gone."""
        return self._folder.is_dir() and all(stamp_of(path) == stamp for path, stamp in self._stamps.items())


def stamp_of(path: Path) -> Stamp:
    """Differs once a file has been written to or replaced, even if its old time was put back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_table(
    connection: DuckDBPyConnection, source: str, path: Path, group_rows: int | None = None
) -> int:
    """Returns the number of rows."""
    options = f"{_OPTIONS}, ROW_GROUP_SIZE {group_rows}" if group_rows else _OPTIONS
    [(rows,)] = connection.execute(f"COPY (FROM {source}) TO {literal(str(path))} ({options})").fetchall()
    return int(rows)
