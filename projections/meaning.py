"""What the stored tables mean, so that an upgrade keeps them unless the same log now gives other rows."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

from roost.events import models as ev
from roost.projections import event_columns, statements

# Rises when `Projection` comes to store or fold something else by the same statements.
LAYOUT = 2
# Every other statement counts as one that makes stored rows.
_ONLY_FOR_ANSWERS = {
    *("alike", "app_views", "attempts", "call_views", "cloud_views", "failure_groups", "fold_nodes"),
    *("fold_workflows", "goodput", "graph", "kept_in_files", "machines", "node_clusters", "node_work"),
    *("result_columns", "rewind", "run_details", "summary", "usage_report", "views", "vm_rates"),
}
_PACKAGE = Path(__file__).parent


@cache
def fingerprint() -> str:
    files = (path for path in sorted(_PACKAGE.glob("sql/*.sql")) if path.stem not in _ONLY_FOR_ANSWERS)
    sql = [re.sub(r"(?m)^\s*--.*", "", path.read_text(encoding="utf-8")).split() for path in files]
    ingest = (_PACKAGE / "ingest.py").read_bytes()
    columns = [event_columns.pieces()[name] for name in ("parsed_columns", "parsed_values")]
    return _digest([LAYOUT, sql, statements.PIECES, columns, ingest])


@cache
def reading_of(event_type: str) -> str:
    """How the events of a type are read. An event is stored with its defaults filled in."""
    if kind := ev.EVENT_TYPES.get(event_type):
        return _digest(list(_defaults(kind)))
    # One that was unreadable may be readable after any change of the models.
    return _models()


@cache
def _models() -> str:
    return _digest([path.read_bytes() for path in sorted(Path(ev.__file__).parent.glob("*.py"))])


def take_note() -> None:
    """Call at the start: by the time of the first save, an upgrade may have replaced the code's files."""
    fingerprint()
    _models()


def _defaults(kind: Any) -> Iterator[tuple[str, str]]:
    """Those of a model and of the models within it. A default of None is not stored."""
    members: list[tuple[str, Any, Any]] = [("", each, None) for each in get_args(kind)]
    if isinstance(kind, type) and issubclass(kind, ev.Model):
        members = [(name, each.annotation, each.default) for name, each in kind.model_fields.items()]
    elif is_dataclass(kind):
        members = [(each.name, each.type, each.default) for each in fields(kind)]
    for name, annotation, default in members:
        if default is not None:
            yield name, repr(default) if isinstance(default, bool | int | float | str) else ""
        yield from _defaults(annotation)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
