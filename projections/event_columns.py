"""The columns into which an event's fields are parsed as it arrives, for the folds to read.

A fold that names `event_FIELD` gets that field of a job's events, with the type that their models give it. So
only the columns that are worked out from fields are listed here.
"""

import re
from functools import cache
from importlib.resources import files
from typing import Any, get_args, get_origin

from roost.events import models as ev
from roost.events.lifecycle import JOB

_TYPES = {int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", str: "VARCHAR"}
_FIELD = re.compile(r"\bevent_(\w+)")
_FLAGS = [f"event_{move.unless}" for move in JOB.moves.values() if move.unless]

_WORKED_OUT = {
    # Of an event that, for once, does not give its job a status.
    "waits": ("BOOLEAN", f"coalesce({', '.join(_FLAGS)})"),
    "has_outbox": ("BOOLEAN", "event_outbox IS NOT NULL"),
    "resumed": ("BOOLEAN", "event_checkpoint IS NOT NULL"),
    # Whole microseconds add up to the same sum in any order.
    "elapsed_us": ("BIGINT", "event_elapsed_s * 1e6"),
    "packing_us": ("BIGINT", "event_packing_s * 1e6"),
    "lasted_us": ("BIGINT", "event_lasted_s * 1e6"),
    "user_cpu_us": ("BIGINT", "event_usage.user_cpu_s * 1e6"),
    "system_cpu_us": ("BIGINT", "event_usage.system_cpu_s * 1e6"),
    "peak_memory_kb": ("BIGINT", "event_usage.peak_memory_kb"),
    "peak_disk_kb": ("BIGINT", "event_usage.disk_kb"),
    "gpu_busy_us": ("BIGINT", "event_usage.gpu_busy_s * 1e6"),
    "peak_gpu_memory_kb": ("BIGINT", "event_usage.peak_gpu_memory_kb"),
}


@cache
def pieces() -> dict[str, str]:
    """For schema.sql and arrive.sql."""
    folds = [file.read_text(encoding="utf-8") for file in (files("roost.projections") / "sql").iterdir()]
    columns = {f"event_{name}": (_field_type(name), f"event_{name}") for name in _fields_in(folds)}
    columns |= _WORKED_OUT
    values = [value for _, value in columns.values()]
    return {
        "parsed_columns": ", ".join(f"{name} {kind}" for name, (kind, _) in columns.items()),
        "parsed_shape": ", ".join(f'"{name}": "{_field_type(name)}"' for name in _fields_in(values)),
        "parsed_values": _FIELD.sub(r'event."\1"', ", ".join(values)),
    }


def _fields_in(texts: list[str]) -> list[str]:
    return sorted({name for text in texts for name in _FIELD.findall(re.sub("--.*", "", text))})


def _field_type(name: str) -> str:
    fields = (kind.model_fields.get(name) for kind in ev.kinds(ev.JobEvent, ev.JobsEvent))
    found = {_sql_type(field.annotation) for field in fields if field}
    if len(found) != 1:
        raise TypeError(
            f"event_{name} needs a field of one type in jobs' events, and they have {found or 'none'}"
        )
    return found.pop()


def _sql_type(annotation: Any) -> str:
    if get_origin(annotation) in (list, tuple):
        return f"{_sql_type(get_args(annotation)[0])}[]"
    # It may be optional or have bounds, or be one of some values.
    if get_origin(annotation) is not dict and (arguments := get_args(annotation)):
        return _TYPES.get(type(arguments[0])) or _sql_type(arguments[0])
    if isinstance(annotation, type) and issubclass(annotation, ev.Model):
        members = (f"{name} {_sql_type(each.annotation)}" for name, each in annotation.model_fields.items())
        return f"STRUCT({', '.join(members)})"
    return _TYPES.get(annotation, "JSON")
