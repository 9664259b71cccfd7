"""Rows as columns, each with a type that every data frame has.

A type comes from SQL or from a field's annotation, so that it is the same with no rows or only nulls.
"""

import dataclasses
import json
import operator
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from roost.protocol.rows import Column


class Type(NamedTuple):
    id: str
    """A key of `_SCALARS`, or else json, list, map, struct or null."""
    children: tuple[tuple[str, "Type"], ...] = ()


class TypedColumn(NamedTuple):
    name: str
    type: Type
    values: list[Any]
    """Python's own: a map or a struct is a dict, and JSON is parsed."""


TEXT, JSON = Type("text"), Type("json")

_OF_PYTHON = {bool: "bool", int: "int", float: "float", str: "text", datetime: "instant"}
_OF_SQL = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint", "hugeint", "bignum"), "int"),
    **dict.fromkeys(("utinyint", "usmallint", "uinteger", "uhugeint"), "int"),
    **dict.fromkeys(("float", "double", "decimal"), "float"),
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), "timestamp"),
    **dict.fromkeys(("tuple", "union", "variant"), "json"),
    "ubigint": "unsigned",
    "boolean": "bool",
    "timestamp with time zone": "instant",
    "date": "date",
    "time": "time",
    "interval": "duration",
    "null": "null",
}
_INTERVAL = re.compile(
    r"(?:(-?\d+) years? ?)?(?:(-?\d+) months? ?)?(?:(-?\d+) days? ?)?(?:(-?)(\d+):(\d+):([\d.]+))?"
)


def of_sql(columns: Sequence[Column], rows: Sequence[tuple[Any, ...]]) -> list[TypedColumn]:
    from roost.projections.processor import require_duckdb_runs

    require_duckdb_runs()
    import duckdb

    found: dict[str, TypedColumn] = {}
    for index, column in enumerate(columns):
        # A frame cannot have one name twice.
        name, number = column.name, 0
        while name in found:
            number += 1
            name = f"{column.name}_{number}"
        found[name] = _typed(name, _of_sql_type(duckdb.sqltype(column.type)), [row[index] for row in rows])
    return list(found.values())


def of_rows(kind: type, rows: Sequence[Any]) -> list[TypedColumn]:
    from roost.formats.classad import ClassAd

    if not (dataclasses.is_dataclass(kind) or kind is ClassAd):
        raise TypeError(f"rows must be dataclasses or ClassAds to make a table, and one is a {kind.__name__}")
    for stranger in set(map(type, rows)) - {kind}:
        raise TypeError(f"rows must be of one kind, and these have {kind.__name__} and {stranger.__name__}")
    if kind is ClassAd:
        return _of_ads(rows)
    return [
        _typed(name, each, list(map(operator.attrgetter(name), rows)))
        for name, each in _of_annotation(kind).children
    ]


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _of_ads(ads: Sequence[Any]) -> list[TypedColumn]:
    """Ads declare no types, so the values decide. An expression is its text, since it may need a target."""
    found: dict[str, tuple[str, list[Any]]] = {}
    for index, ad in enumerate(ads):
        for name, stored in ad.to_stored().items():
            if name.lower() not in found:
                found[name.lower()] = name, [None] * len(ads)
            if stored != {"expr": "undefined"}:
                found[name.lower()][1][index] = stored["expr"] if isinstance(stored, dict) else stored
    return [_typed(name, _of_values(values), values) for name, values in found.values()]


def _of_values(values: list[Any]) -> Type:
    kinds = set(map(type, values)) - {NoneType}
    if kinds == {int, float}:
        return Type("float")
    return Type(_OF_PYTHON[kinds.pop()]) if len(kinds) == 1 else TEXT


def _of_sql_type(kind: Any) -> Type:
    if str(kind) == "JSON":
        return JSON
    if kind.id in ("list", "array"):
        return Type("list", (("item", _of_sql_type(kind.children[0][1])),))
    if kind.id in ("map", "struct"):
        children = tuple((name, _of_sql_type(child)) for name, child in kind.children)
        # A dict cannot have a list or a record as its key.
        if kind.id == "map" and (children[0][1].children or children[0][1].id in ("json", "null")):
            children = (("key", TEXT), children[1])
        return Type(kind.id, children)
    return Type(_OF_SQL.get(kind.id, "text"))


@cache
def _of_annotation(kind: Any) -> Type:
    origin, arguments = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if origin in (Union, UnionType):
        kinds = set(map(_of_annotation, arguments))
        return kinds.pop() if len(kinds) == 1 else JSON
    if origin is Literal:
        return _of_values(arguments)
    if origin is list or (origin is tuple and arguments[-1] is ...):
        return Type("list", (("item", _of_annotation(arguments[0])),))
    if origin is dict and (value := _of_annotation(arguments[1])) != JSON:
        return Type("map", (("key", _of_annotation(arguments[0])), ("value", value)))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        names = [field.name for field in dataclasses.fields(kind)]
        return Type("struct", tuple((name, _of_annotation(hints[name])) for name in names))
    return Type(_OF_PYTHON.get(kind, "json"))


def _typed(name: str, kind: Type, values: list[Any]) -> TypedColumn:
    try:
        return TypedColumn(name, kind, list(map(_converter(kind), values)))
    except (ValueError, OverflowError):
        # SQL has values that frames lack, such as the date infinity. As text, none is lost.
        return TypedColumn(name, TEXT, list(map(_converter(TEXT), values)))


def _converter(kind: Type) -> Callable[[Any], Any]:
    convert = _SCALARS.get(kind.id) or _nested_converter(kind)
    return lambda value: None if value is None else convert(value)


def _nested_converter(kind: Type) -> Callable[[Any], Any]:
    parts = {name: _converter(child) for name, child in kind.children}
    match kind.id:
        case "list":
            return lambda items: list(map(parts["item"], items))
        case "map":
            # JSON has made text of the keys.
            is_parsed = kind.children[0][1].id in ("int", "unsigned", "float", "bool")
            return lambda pairs: {
                parts["key"](json.loads(_text(key)) if is_parsed else key): parts["value"](each)
                for key, each in pairs.items()
            }
        case "struct":
            return lambda row: {
                name: part(row[name] if isinstance(row, dict) else getattr(row, name))
                for name, part in parts.items()
            }
    return lambda value: value


def _whole(low: int, high: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if not (low <= value < high and value == int(value)):
            raise OverflowError
        return int(value)

    return check


def _parsed(kind: Any) -> Callable[[Any], Any]:
    return lambda value: kind.fromisoformat(value) if isinstance(value, str) else value


def _instant(value: datetime | str) -> datetime:
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)


def _duration(text: str) -> timedelta:
    """A month is 30 days, as where DuckDB compares intervals."""
    if not (found := _INTERVAL.fullmatch(text)):
        raise ValueError(text)
    years, months, days, sign, hours, minutes, seconds = found.groups("0")
    clock = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    whole = timedelta(360 * int(years) + 30 * int(months) + int(days)) + (-clock if sign == "-" else clock)
    if abs(whole) >= timedelta(microseconds=2**63):
        raise OverflowError
    return whole


def _text(value: object) -> str:
    return as_json(value) if isinstance(value, bool | list | dict) else str(value)


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "int": _whole(-(2**63), 2**63),
    "unsigned": _whole(0, 2**64),
    "float": float,
    "text": _text,
    "instant": _instant,
    "timestamp": _parsed(datetime),
    "date": _parsed(date),
    "time": _parsed(time),
    "duration": _duration,
}
