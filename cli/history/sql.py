"""`roost sql`."""

import json
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from roost.cli import options
from roost.cli.terminal import output, prompt
from roost.cli.terminal.output import Styled, Table, Text
from roost.client.files import replacing
from roost.client.views import Views
from roost.events.errors import RoostError
from roost.protocol.queries import SqlFormat
from roost.protocol.rows import SqlResult

Format = Literal["table", "json", "csv", "parquet"]

_SUFFIXES: dict[str, SqlFormat] = {".json": "json", ".csv": "csv", ".parquet": "parquet"}
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_HELP = "End a query with `;`. Also: .tables, .describe TABLE, .quit"


def sql(
    query: Annotated[
        str | None,
        typer.Argument(metavar="[QUERY]", help="With none or -, it is read from standard input or a prompt."),
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="Default: table, or by the suffix of --output.")
    ] = None,
    target: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write a .json, .csv or .parquet file."),
    ] = None,
    tables: Annotated[bool, typer.Option("--tables", help="List the tables.")] = False,
    describe: Annotated[str | None, typer.Option(metavar="TABLE", help="Explain a table's columns.")] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Query the events, jobs, runs and machines in DuckDB's SQL. Queries only read."""
    moment = options.moment(at)
    if as_json and format not in (None, "json"):
        raise RoostError(f"give --json or --format {format}, not both")
    chosen = "json" if as_json else format
    with options.views(file) as source:
        if tables or describe is not None:
            if query is not None or target or chosen in ("csv", "parquet"):
                raise RoostError("--tables and --describe print a table or --json, and take no query")
            _describe(source, describe, chosen == "json")
        elif query is None and sys.stdin.isatty() and target is None:
            _converse(source, chosen, moment)
        else:
            text = prompt.piped_text() if query is None or query == "-" else query
            if target is None:
                _print(source, text, chosen, moment)
            else:
                pages = source.stream_sql(text, _file_format(target, chosen), at=moment)
                with replacing(os.path.realpath(target)) as saved:
                    saved.writelines(pages)
                output.note(f"Wrote {target}.")


def _converse(source: Views, format: Format | None, moment: int | datetime | None) -> None:
    output.say(f"Tables: {', '.join(table.name for table in source.tables())}.")
    output.say(_HELP)
    while True:
        with prompt.carrying_on():
            line = prompt.ask("sql> ")
            if line is None:
                return
            match line.strip().rstrip(";").split():
                case [".quit" | ".exit" | ".q" | "quit" | "exit" | "\\q"]:
                    return
                case [".tables" | ".describe" | ".schema", *names] if len(names) < 2:
                    _describe(source, names[0] if names else None, as_json=False)
                case [word, *_] if word.startswith(".") or word == "help":
                    output.say(_HELP)
                case [_, *_]:
                    _print(source, _whole_query(line), format, moment)


def _whole_query(query: str) -> str:
    while not query.rstrip().endswith(";") and (line := prompt.ask("...> ")) is not None:
        query += f"\n{line}"
    return query


def _describe(source: Views, name: str | None, as_json: bool) -> None:
    tables = source.tables()
    found = [table for table in tables if name is None or table.name == name.lower()]
    if not found:
        raise RoostError(f"there is no table {name!r}; there are {', '.join(each.name for each in tables)}")
    if as_json:
        output.json_array([tables if name is None else found[0].columns])
    elif name is None:
        Table("TABLE", "HOLDS").show([table.name, table.description] for table in tables)
    else:
        output.say(found[0].description)
        Table("COLUMN", "TYPE", "MEANING").show(
            [column.name, column.type.replace(" WITH TIME ZONE", "TZ"), column.description]
            for column in found[0].columns
        )


def _print(source: Views, query: str, format: Format | None, moment: int | datetime | None) -> None:
    if format is None or format == "table":
        _show(source.sql(query, at=moment))
        return
    pages = source.stream_sql(query, format, at=moment)
    if not sys.stdout.isatty():
        for page in pages:
            output.write_bytes(page)
    elif format == "parquet":
        raise RoostError("Parquet is not text: give --output FILE, or redirect it")
    elif format == "json":
        output.json_array([json.loads(b"".join(pages))])
    else:
        output.write(output.safe(b"".join(pages).decode(), keep="\n"))


def _show(result: SqlResult) -> None:
    numeric = [number for number, column in enumerate(result.columns) if _NUMERIC.fullmatch(column.type)]
    names = [column.name for column in result.columns]
    Table(*names, right=numeric).show([_cell(value) for value in row] for row in result.rows)
    if not result.rows:
        output.say(Styled("  ".join(names), "bold"))
    if sys.stdout.isatty():
        output.say(Styled(f"{len(result.rows)} row(s)", "dim"))


def _cell(value: object) -> Text:
    match value:
        case None:
            return Styled("NULL", "dim")
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False)
        case float():
            # Enough to hide the noise of adding binary fractions.
            return repr(float(f"{value:.15g}"))
        case datetime() if value.tzinfo and 1 < value.year < 9999:
            return str(value.astimezone())
    return str(value)


def _file_format(target: Path, format: Format | None) -> SqlFormat:
    if format == "table":
        raise RoostError("--output writes json, csv or parquet; redirect a table with >")
    if found := format or _SUFFIXES.get(target.suffix.lower()):
        return found
    raise RoostError(
        f"cannot tell the format of {target}: end it in {', '.join(_SUFFIXES)}, or give --format"
    )
