"""The result of a query in SQL: as a table, or as JSON, CSV or Parquet on standard output or in a file."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from roost.cli.terminal import output
from roost.cli.terminal.output import Styled, Table, Text
from roost.client import sql_words
from roost.client.files import replacing
from roost.client.listings import SqlResult
from roost.events.errors import RoostError
from roost.protocol.queries import SqlFormat

Format = Literal["table", "json", "csv", "parquet"]
FormatOption = Annotated[Format | None, typer.Option(help="Default: table, or by the suffix of --output.")]
Target = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .json, .csv or .parquet file.")
]

_SUFFIXES: dict[str, SqlFormat] = {".json": "json", ".csv": "csv", ".parquet": "parquet"}


def chosen_format(format: Format | None, as_json: bool) -> Format | None:
    if as_json and format not in (None, "json"):
        raise RoostError(f"give --json or --format {format}, not both")
    return "json" if as_json else format


def deliver(
    rows: Callable[[], SqlResult],
    pages: Callable[[SqlFormat], Iterator[bytes]],
    format: Format | None,
    target: Path | None = None,
    null: str = "NULL",
) -> None:
    """One of the two functions is called, for a table or for the bytes of a file."""
    if target is not None:
        content = pages(_file_format(target, format))
        with replacing(os.path.realpath(target)) as saved:
            saved.writelines(content)
        output.note(f"Wrote {target}.")
    elif format is None or format == "table":
        _show(rows(), null)
    elif not sys.stdout.isatty():
        for page in pages(format):
            output.write_bytes(page)
    elif format == "parquet":
        raise RoostError("Parquet is not text: give --output FILE, or redirect it")
    elif format == "json":
        output.json_array([json.loads(b"".join(pages(format)))])
    else:
        output.write(output.safe(b"".join(pages(format)).decode(), keep="\n"))


def _show(result: SqlResult, null: str) -> None:
    numeric = [number for number, column in enumerate(result.columns) if sql_words.is_numeric(column)]
    names = [column.name for column in result.columns]
    Table(*names, right=numeric).show([_cell(value, null) for value in row] for row in result.rows)
    if not result.rows:
        output.say(Styled("  ".join(names), "bold"))
    if sys.stdout.isatty():
        output.say(Styled(f"{len(result.rows)} row(s)", "dim"))


def _cell(value: object, null: str) -> Text:
    return Styled(null, "dim") if value is None else sql_words.cell(value)


def _file_format(target: Path, format: Format | None) -> SqlFormat:
    if format == "table":
        raise RoostError("--output writes json, csv or parquet; redirect a table with >")
    if found := format or _SUFFIXES.get(target.suffix.lower()):
        return found
    raise RoostError(
        f"cannot tell the format of {target}: end it in {', '.join(_SUFFIXES)}, or give --format"
    )
