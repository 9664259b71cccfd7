"""`roost sql`."""

import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output, prompt, query_results
from roost.cli.terminal.output import Table
from roost.cli.terminal.query_results import Format
from roost.client.views import Views
from roost.events.errors import RoostError

_HELP = "End a query with `;`. Also: .tables, .describe TABLE, .quit"


def sql(
    query: Annotated[
        str | None,
        typer.Argument(metavar="[QUERY]", help="With none or -, it is read from standard input or a prompt."),
    ] = None,
    format: query_results.FormatOption = None,
    target: query_results.Target = None,
    tables: Annotated[bool, typer.Option("--tables", help="List the tables.")] = False,
    describe: Annotated[str | None, typer.Option(metavar="TABLE", help="Explain a table's columns.")] = None,
    at: options.At = None,
    file: options.From = None,
    as_json: options.Json = False,
) -> None:
    """Query the events, jobs, runs and machines in DuckDB's SQL. Queries only read."""
    moment = options.moment(at)
    chosen = query_results.chosen_format(format, as_json)
    with options.views(file) as source:
        if tables or describe is not None:
            if query is not None or target or chosen in ("csv", "parquet"):
                raise RoostError("--tables and --describe print a table or --json, and take no query")
            _describe(source, describe, chosen == "json")
        elif query is None and sys.stdin.isatty() and target is None:
            _converse(source, chosen, moment)
        else:
            text = prompt.piped_text() if query is None or query == "-" else query
            _print(source, text, chosen, moment, target)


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


def _print(
    source: Views,
    query: str,
    format: Format | None,
    moment: int | datetime | None,
    target: Path | None = None,
) -> None:
    rows, pages = partial(source.sql, query, at=moment), partial(source.stream_sql, query, at=moment)
    query_results.deliver(rows, pages, format, target)
