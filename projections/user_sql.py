"""A user's statement: checking that it only reads, and writing its result."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from roost.events.errors import RoostError
from roost.projections.statements import identifier, literal
from roost.protocol import calls
from roost.protocol.queries import MAX_QUERY_CHARS, RunSql
from roost.protocol.rows import Column

_ROWS_AT_ONCE = 1000
_READ_ONLY = "only one statement that reads is allowed: SELECT, FROM, DESCRIBE, SHOW, SUMMARIZE or EXPLAIN"
_ONLY_TABLES = "a query reads only the pool's tables"
# The others read files, change settings, or run SQL given as text, which would escape these checks.
_TABLE_FUNCTIONS = re.compile(
    "range|generate_series|unnest|repeat|repeat_row|json_each|json_tree|histogram|histogram_values"
    "|pg_timezone_names|pragma_table_info|pragma_version"
    "|duckdb_(columns|functions|keywords|settings|tables|types|views)"
)
_ISO_8601 = "'%Y-%m-%dT%H:%M:%S.%f+00:00'"
_WORD = re.compile(rb"\w+|.", re.DOTALL)
_PLAIN_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_NUMBERS = re.compile("u?(tiny|small|big|huge)int|u?integer|float|double|decimal|bignum|boolean")


def run(connection: DuckDBPyConnection, request: RunSql, output: Path) -> None:
    result = connection.sql(_checked(connection, request.query))
    if request.limit is not None:
        if request.limit < 0:
            raise RoostError(f"a limit cannot be negative, and {request.limit} is")
        result = result.limit(request.limit)
    if request.format == "parquet":
        result.write_parquet(str(output))
    elif request.format == "csv":
        cells = (
            f"{_csv_cell(f'#{number}', kind)} AS {identifier(_as_text(name))}"
            for number, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1)
        )
        result.project(", ".join(cells)).write_csv(str(output), header=True)
    else:
        with output.open("wb") as file:
            (_write_objects if request.format == "json" else _write_lists)(result, file)


def _checked(connection: DuckDBPyConnection, query: str) -> str:
    if len(query) > MAX_QUERY_CHARS:
        raise RoostError(f"the query has {len(query):,} characters; the limit is {MAX_QUERY_CHARS:,}")
    query = _quote_at(query.removeprefix("\ufeff"))
    found = connection.extract_statements(query)
    if not found:
        raise RoostError("the query is empty")
    if len(found) > 1:
        raise RoostError(_READ_ONLY)
    text, words = query.encode(), _words(query)
    while words[-1][1] == ";":
        text = text[: words.pop()[0]]
    explained = text[words[1][0] :] if found[0].type == duckdb.StatementType.EXPLAIN else text
    # DuckDB calls a statement a SELECT even if its WITH clause deletes rows or writes a file.
    [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [explained.decode()]).fetchall()
    try:
        tree = json.loads(serialized, object_hook=_check_node)
    except RecursionError:
        raise RoostError("the query is nested too deeply") from None
    if tree["error"]:
        pivots = any(word in ("pivot", "pivot_wider") for _, word in words)
        raise RoostError(
            "PIVOT needs its values listed, as in `ON status IN ('idle', 'held')`" if pivots else _READ_ONLY
        )
    return text.decode()


def _check_node(node: dict[str, Any]) -> dict[str, Any]:
    kind = node.get("type")
    if isinstance(kind, str) and kind.endswith("_QUERY_NODE"):
        raise RoostError(_READ_ONLY)
    if kind == "TABLE_FUNCTION" and not _TABLE_FUNCTIONS.fullmatch(
        name := node["function"]["function_name"].lower()
    ):
        raise RoostError(f"the table function {name} is not allowed: {_ONLY_TABLES}")
    if kind == "TABLE_FUNCTION" and name.startswith("histogram"):
        _check_histogram(node["function"]["arguments"])
    elif kind == "FUNCTION" and node["function_name"].lower() == "json_serialize_plan":
        # It plans SQL that is given as text.
        raise RoostError(f"the function json_serialize_plan is not allowed: {_ONLY_TABLES}")
    elif kind in ("BASE_TABLE", "SHOW_REF"):
        _check_table_name(node["qualified_name"].get("path", []))
    return node


def _check_table_name(parts: list[str]) -> None:
    """DuckDB takes a name that no table has for a file's. The sandbox's own can only be named by a path."""
    if "/" in (name := ".".join(parts)) or "\\" in name:
        raise RoostError(f"reading the file {name[:200]!r} is not allowed: {_ONLY_TABLES}")


def _check_histogram(arguments: list[dict[str, Any]]) -> None:
    """Its table is given as a value, which could otherwise be worked out to be a path."""
    named = [each for each in arguments if each.get("name", "").lower() == "source"]
    for argument in named or arguments[:1]:
        match argument["expression"]:
            case {"type": "COLUMN_REF", "column_names": parts}:
                _check_table_name(parts)
            case {"type": "VALUE_CONSTANT", "literal": {"kind": "STRING", "text": text}}:
                _check_table_name([text])
            case _:
                raise RoostError("only a table's name is allowed as the first argument of histogram")


def _words(query: str) -> list[tuple[int, str]]:
    """The offset in bytes and the first word or sign of each token, comments aside."""
    text = query.encode()
    return [
        (offset, word[0].decode(errors="replace").lower())
        for offset, kind in duckdb.tokenize(query)
        if kind != duckdb.token_type.comment and (word := _WORD.match(text, offset))
    ]


def _quote_at(query: str) -> str:
    """DuckDB reserves the name of the column `at`. As a keyword it comes before TIME ZONE or a bracket."""
    text, words = query.encode(), _words(query)
    pieces, end = [], 0
    for (offset, word), (_, following) in zip(words, [*words[1:], (0, "")], strict=False):
        if word == "at" and following not in ("time", "("):
            pieces += [text[end:offset], b'"at"']
            end = offset + len(word)
    return b"".join([*pieces, text[end:]]).decode()


def _write_lists(result: DuckDBPyRelation, file: BinaryIO) -> None:
    columns = [Column(name, str(kind)) for name, kind in zip(result.columns, result.types, strict=True)]
    file.write(calls.encode(columns) + b"\n")
    # DuckDB writes NaN and Infinity, which JSON lacks. This format is the client's, and Python reads them.
    values = _json_values(result, finite_only=False)
    for rows in _texts(result, f"json_array({', '.join(values)})"):
        file.write("\n".join([*rows, ""]).encode())


def _write_objects(result: DuckDBPyRelation, file: BinaryIO) -> None:
    pairs = (
        f"{literal(name)}, {value}"
        for name, value in zip(_distinct(result.columns), _json_values(result, finite_only=True), strict=True)
    )
    file.write(b"[")
    for number, rows in enumerate(_texts(result, f"json_object({', '.join(pairs)})")):
        file.write(b"%s%s" % (b",\n" if number else b"", ",\n".join(rows).encode()))
    file.write(b"]\n")


def _texts(result: DuckDBPyRelation, expression: str) -> Iterator[list[str]]:
    texts = result.project(expression).iter_rows()
    while rows := list(islice(texts, _ROWS_AT_ONCE)):
        yield [text for (text,) in rows]


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a number, as DuckDB gives it in a file."""
    given: dict[str, None] = {}
    for name in names:
        free, number = name, 0
        while free in given:
            number += 1
            free = f"{name}_{number}"
        given[free] = None
    return list(given)


def _json_values(result: DuckDBPyRelation, finite_only: bool) -> Iterator[str]:
    for number, kind in enumerate(result.types, 1):
        value = f"#{number}"
        if finite_only and kind.id in ("float", "double"):
            yield f"CASE WHEN isfinite({value}) THEN {value} END"
        elif kind.id == "timestamp with time zone":
            yield f"CASE WHEN isfinite({value}) THEN strftime({value}::TIMESTAMP, {_ISO_8601}) END"
        else:
            yield value


def _csv_cell(value: str, kind: DuckDBPyType) -> str:
    """A spreadsheet would run text that looks like a formula, but not after an apostrophe."""
    if _NUMBERS.fullmatch(kind.id):
        return value
    text = f"{value}::VARCHAR"
    guarded = rf"regexp_replace({text}, '^[=+\-@\t\r]', '''\0')"
    return f"CASE WHEN regexp_full_match({text}, '{_PLAIN_NUMBER}') THEN {text} ELSE {guarded} END"


def _as_text(name: str) -> str:
    is_formula = name.startswith(tuple("=+-@\t\r")) and not re.fullmatch(_PLAIN_NUMBER, name)
    return f"'{name}" if is_formula else name
