"""A database of its own, over a projection's files, for users' SQL and for looking at the past."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import duckdb

from roost.events.errors import RoostError
from roost.projections import answers, censoring, results, statements, user_sql
from roost.projections.snapshot import Files, Snapshot
from roost.projections.statements import literal, parquet, statement
from roost.protocol.queries import Query, QueryResults, RunSql

# What does not fit in memory may take this many times as much of the disk.
SPILL_FACTOR = 4


class Task(NamedTuple):
    """A request, to be answered as of `position`. `now` is None for the time of that event."""

    request: Query
    files: Files
    position: int
    now: float | None
    output: Path
    viewer: str | None = None
    """The user from whom others' environments are hidden."""


class Sandbox:
    """Reaches no file outside `root`. It keeps its last task's tables, which the next often needs."""

    def __init__(self, root: Path, spill_folder: Path, memory_mb: int | None = None) -> None:
        limits = {}
        if memory_mb is not None:
            limits = {
                "memory_limit": f"{memory_mb}MiB",
                "max_temp_directory_size": f"{memory_mb * SPILL_FACTOR}MiB",
            }
        self._database = statements.connect(spill_folder, **limits)
        self._database.execute(
            f"SET allowed_directories = [{literal(str(root))}, {statements.pattern(root)}];"
            "SET enable_external_access = false; SET lock_configuration = true; CREATE SCHEMA store"
        )
        self._has_public_views = False
        self._shown: tuple[Files, int, str | None] | None = None
        self._working = self._database

    def run(self, task: Task) -> None:
        """Write the answer to the task's output file."""
        try:
            with self._database.cursor() as self._working:
                if self._shown != (task.files, task.position, task.viewer):
                    self._show(task.files, task.position, task.viewer)
                now = self._time_of(task.position) if task.now is None else task.now
                snapshot = Snapshot(self._working, task.position, now, viewer=task.viewer)
                if isinstance(task.request, QueryResults):
                    results.create_tables(snapshot, task.request.selection)
                if isinstance(task.request, RunSql):
                    user_sql.run(self._working, task.request, task.output)
                else:
                    with task.output.open("wb") as file:
                        file.writelines(answers.answer(snapshot, task.request))
        except duckdb.Error as error:
            raise RoostError(str(error)) from None

    def interrupt(self) -> None:
        """From another thread, make `run` fail soon."""
        with contextlib.suppress(duckdb.ConnectionException):
            self._working.interrupt()

    def _show(self, files: Files, position: int, viewer: str | None) -> None:
        self._shown = None
        if viewer is not None:
            censoring.set_viewer(self._working, viewer)
        whole = {table: parquet([*files.segments.get(table, []), path]) for table, path in files.live.items()}

        def rows(table: str, source: str) -> str:
            if viewer is None:
                return f"FROM {source}"
            return censoring.censored(self._working, table, source, whole["submissions"])

        script = [
            f"DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}"
            for name in ("saved", "kept", "live")
        ]
        rewound = position != files.position
        for table, path in files.live.items():
            schema = "saved" if rewound else "store"
            script.append(f"CREATE OR REPLACE VIEW {schema}.{table} AS {rows(table, whole[table])}")
            if not rewound:
                script.append(f"CREATE VIEW live.{table} AS {rows(table, parquet([path]))}")
        if rewound:
            folds = {"fold_runs": statements.fold_runs(), "fold_jobs": statements.fold_jobs()}
            script.append(statement("rewind", position=position, **folds))
        else:
            script.append(statement("kept_in_files", oldest=files.oldest_kept))
        self._working.execute(";".join([*script, statement("store_views")]))
        # These find the tables by name each time that they are read.
        if not self._has_public_views:
            self._working.execute(statements.public_views())
            self._has_public_views = True
        self._shown = files, position, viewer

    def _time_of(self, position: int) -> float:
        found = self._working.execute(
            f'SELECT epoch_us("at") FROM store.events WHERE position = {position}'
        ).fetchall()
        return found[0][0] / 1e6 if found else 0.0
