"""Columns as pandas, Polars and Arrow hold them. None is required, and none needs another."""

import importlib
from typing import Any

from roost.client.columns import Type, TypedColumn, as_json

# NumPy's own integers and booleans cannot hold a null.
_PANDAS = {
    "bool": "boolean",
    "int": "Int64",
    "unsigned": "UInt64",
    "float": "float64",
    "text": "string",
    "instant": "datetime64[us, UTC]",
    "timestamp": "datetime64[us]",
    "date": "datetime64[us]",
    "duration": "timedelta64[us]",
}


def to_pandas(columns: list[TypedColumn]) -> Any:
    pd = _library("pandas")
    return pd.DataFrame(
        {name: pd.Series(values, dtype=_PANDAS.get(kind.id, object)) for name, kind, values in columns}
    )


def to_polars(columns: list[TypedColumn]) -> Any:
    pl = _library("polars")
    scalars = {
        "bool": pl.Boolean,
        "int": pl.Int64,
        "unsigned": pl.UInt64,
        "float": pl.Float64,
        "text": pl.String,
        "json": pl.String,
        "instant": pl.Datetime("us", "UTC"),
        "timestamp": pl.Datetime("us"),
        "date": pl.Date,
        "time": pl.Time,
        "duration": pl.Duration("us"),
        "null": pl.Null,
    }

    def typed(kind: Type) -> Any:
        parts = {name: typed(child) for name, child in kind.children}
        match kind.id:
            case "list":
                return pl.List(parts["item"])
            case "map":
                return pl.List(pl.Struct(parts))
            case "struct":
                return pl.Struct(parts)
        return scalars[kind.id]

    return pl.DataFrame({each.name: pl.Series(_values(each), dtype=typed(each.type)) for each in columns})


def to_arrow(columns: list[TypedColumn]) -> Any:
    pa = _library("pyarrow")
    scalars = {
        "bool": pa.bool_(),
        "int": pa.int64(),
        "unsigned": pa.uint64(),
        "float": pa.float64(),
        "text": pa.string(),
        "json": pa.string(),
        "instant": pa.timestamp("us", "UTC"),
        "timestamp": pa.timestamp("us"),
        "date": pa.date32(),
        "time": pa.time64("us"),
        "duration": pa.duration("us"),
        "null": pa.null(),
    }

    def typed(kind: Type) -> Any:
        parts = {name: typed(child) for name, child in kind.children}
        match kind.id:
            case "list":
                return pa.list_(parts["item"])
            case "map":
                return pa.map_(parts["key"], parts["value"])
            case "struct":
                return pa.struct(parts)
        return scalars[kind.id]

    return pa.table({each.name: pa.array(_values(each), typed(each.type)) for each in columns})


def _values(column: TypedColumn) -> list[Any]:
    if column.type.children or column.type.id == "json":
        return [_laid_out(column.type, value) for value in column.values]
    return column.values


def _laid_out(kind: Type, value: Any) -> Any:
    """In Polars and Arrow, JSON is its text, and a map is a list of pairs."""
    if value is None:
        return None
    match kind:
        case Type("json"):
            return as_json(value)
        case Type("list", [(_, item)]):
            return [_laid_out(item, each) for each in value]
        case Type("map", [_, (_, inner)]):
            return [{"key": key, "value": _laid_out(inner, each)} for key, each in value.items()]
        case Type("struct", fields):
            return {name: _laid_out(field, value[name]) for name, field in fields}
    return value


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        message = f"this needs {name}, which Roost does not install: run `pip install {name}`"
        raise ModuleNotFoundError(message, name=name) from None
