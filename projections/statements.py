"""The SQL in `sql/`, and the pieces from which statements are put together."""

import glob
import re
from collections.abc import Iterable
from dataclasses import fields
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

import duckdb

from roost.events.lifecycle import JOB, RUN
from roost.projections import attribute_columns
from roost.protocol.rows import Run

_PACKAGE = files("roost.projections")

EVENT_TABLES = ("parsed_events", "submitted", "bulk_events")
SEALED_TABLES = (*EVENT_TABLES, "folded_jobs", "runs", "submissions", "workflow_events")
VIEWED_TABLES = (*SEALED_TABLES, "machine_events")
# What a report of usage reads, so that it costs days and not runs.
USAGE_TABLES = ("usage", "cloud_events")
LIVE_TABLES = (*VIEWED_TABLES, "described", "usage")

# DuckDB plans a statement each time it runs, so the projection's own have only the optimizers that they need.
# Without `join_order`, a join keeps its right side in memory: the smaller one goes there.
_OPTIMIZERS = (
    "column_lifetime common_subexpressions cte_inlining deliminator empty_result_pullup expression_rewriter "
    "filter_pushdown in_clause join_filter_pushdown limit_pushdown top_n unused_columns"
)

_MOVES = (
    f"WHEN '{name}' THEN " + (f"if(waits, NULL, '{move.target}')" if move.unless else f"'{move.target}'")
    for name, move in JOB.moves.items()
)
PIECES = attribute_columns.PIECES | {
    # The status that an event gives its job, or NULL.
    "new_status": f"CASE type {' '.join(_MOVES)} END",
    "run_moves": ", ".join(map(repr, RUN.moves)),
    "run_columns": ", ".join(field.name for field in fields(Run)),
    "day_us": "86400000000",
    "events_schema": "store",
}


def statement(name: str, **pieces: object) -> str:
    """A file's text, with each `{piece}` filled in: as given, as made here, or else from its own file."""
    given = PIECES | pieces
    if name in ("schema", "arrive"):
        # Imported late: the process that runs users' SQL needs neither, and starts faster without pydantic.
        from roost.projections import event_columns

        given |= event_columns.pieces()
    return re.sub(
        r"\{(\w+)\}",
        lambda place: str(given[place[1]]) if place[1] in given else statement(place[1]),
        _read(name),
    )


@lru_cache(maxsize=256)
def parsed(text: str) -> duckdb.Statement:
    """For a statement that is run again and again: parsing is a fifth of the cost of a small fold."""
    [found] = duckdb.extract_statements(text, connection=_parser().cursor())
    return found


def fold_runs() -> str:
    """Selects the runs of the jobs in a table named `touched`."""
    return f"WITH {statement('touched_events')} FROM ({statement('fold_runs')})"


def fold_jobs(*, runs_are_folded: bool = True, has_edits: bool = True) -> str:
    """Selects the jobs in a table named `touched`. For a few jobs, planning is most of the cost."""
    runs = "FROM live.runs SEMI JOIN touched USING (cluster, proc)"
    job_runs = runs if runs_are_folded else statement("fold_run_facts")
    edited = statement("edited") if has_edits else "FROM submitted"
    given = f"{statement('touched_events')}, job_runs AS ({job_runs}), edited AS ({edited})"
    return f"WITH {given} FROM ({statement('fold_jobs')})"


def public_views() -> str:
    return "".join(map(statement, ("views", "cloud_views", "app_views", "call_views")))


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def pattern(path: Path) -> str:
    """The path for DuckDB's readers, which take every path as a glob."""
    return literal(glob.escape(str(path)))


def parquet(paths: Iterable[Path]) -> str:
    # A folder with `=` in its name would otherwise add a column.
    return f"read_parquet([{', '.join(map(pattern, paths))}], hive_partitioning = false)"


def connect(spill_folder: Path, **settings: str) -> duckdb.DuckDBPyConnection:
    """A database in memory that loads no extension and looks at no Python variable."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": str(spill_folder),
            **settings,
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def plan_quickly(connection: duckdb.DuckDBPyConnection) -> None:
    names = connection.execute("FROM duckdb_optimizers()").fetchall()
    unused = [name for (name,) in names if name not in _OPTIMIZERS.split()]
    connection.execute(f"SET disabled_optimizers = '{','.join(unused)}'")


def give_memory_back(connection: duckdb.DuckDBPyConnection) -> None:
    """From now on, without waiting for the next allocation. Closing any database of the process ends that."""
    connection.execute(parsed("SET allocator_background_threads = true"))


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    """DuckDB's default database would keep a thread for each cpu, and eight more."""
    return duckdb.connect(config={"threads": 1, "async_threads": 0})


@cache
def _read(name: str) -> str:
    return (_PACKAGE / "sql" / f"{name}.sql").read_text(encoding="utf-8")
