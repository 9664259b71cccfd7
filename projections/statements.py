"""The SQL in `sql/`, and the pieces from which statements are put together."""

import glob
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

import duckdb

_PACKAGE = files("roost.projections")

SEALED_TABLES = ("events", "steps", "jobs", "runs", "submissions", "workflow_steps")
VIEWED_TABLES = (*SEALED_TABLES, "machine_events")
LIVE_TABLES = (*VIEWED_TABLES, "described")


def statement(name: str, **pieces: object) -> str:
    """A file's text, with each `{piece}` filled in."""
    return re.sub(r"\{(\w+)\}", lambda place: str(pieces[place[1]]), _read(name))


@cache
def parsed(text: str) -> duckdb.Statement:
    """For a statement that is run again and again: parsing is a fifth of the cost of a small fold."""
    [found] = duckdb.extract_statements(text)
    return found


def fold_runs() -> str:
    """Selects the runs of a relation named `steps`."""
    return f"WITH stretches AS ({statement('fold_stretches')}) FROM ({statement('fold_runs')})"


def fold_jobs() -> str:
    """Selects the jobs of relations named `steps` and `job_runs`."""
    return statement("fold_jobs", new_status=statement("new_status"))


def fold_nodes() -> str:
    """Selects the nodes of a relation named `workflow_steps`."""
    return statement("fold_nodes", graph=statement("graph"))


def fold_workflows() -> str:
    return statement("fold_workflows", fold_nodes=fold_nodes())


def public_views() -> str:
    names = ("timed_runs", "fold_stretches", "graph", "machines", "new_status")
    pieces = {name: statement(name) for name in names}
    of_jobs = statement("views", fold_nodes=fold_nodes(), fold_workflows=fold_workflows(), **pieces)
    return of_jobs + statement("cloud_views") + statement("app_views")


def fingerprint() -> str:
    """Differs whenever files written by other code might hold other rows."""
    sources = [*sorted((_PACKAGE / "sql").iterdir(), key=str), _PACKAGE / "ingest.py"]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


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


@cache
def _read(name: str) -> str:
    return (_PACKAGE / "sql" / f"{name}.sql").read_text(encoding="utf-8")
