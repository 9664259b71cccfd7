"""What runs held and used, by month and in other ways, as `roost usage` reports it."""

import re
from datetime import date, timedelta
from typing import Any, cast

from roost.events.errors import RoostError
from roost.formats.lazy_dataclasses import field_types
from roost.protocol.usage import Usage, UsageGrouping
from roost.web.charts import Series
from roost.web.look import Look

GROUPINGS = ("month", "day", "owner", "group", "machine")
# What the page calls each resource, and the field of what was held of it.
RESOURCES = {
    "cpus": ("Cpu hours", "cpu_hours"),
    "memory": ("Memory GB hours", "memory_gb_hours"),
    "gpus": ("GPU hours", "gpu_hours"),
}
MAX_BARS = 62


async def usage(look: Look) -> dict[str, Any]:
    by = look.choice("by", GROUPINGS, "month")
    resource = look.choice("resource", RESOURCES, "cpus")
    unit, field = RESOURCES[resource]
    since, until = _month(look.get("month"))
    rows = list(await look.views.usage(since=since, until=until, by=cast(UsageGrouping, by)))
    is_by_time = by in ("month", "day")
    if is_by_time:
        rows.reverse()
    else:
        rows.sort(key=lambda row: -getattr(row, field))
    drawn = rows[:MAX_BARS][::-1] if is_by_time else rows[:MAX_BARS]
    used = [getattr(row, f"used_{field}") for row in drawn]
    unused = [max(0, getattr(row, field) - amount) for row, amount in zip(drawn, used, strict=True)]
    series = [Series("used", "used", used), Series("requested and not used", "unused", unused)]
    sums = {name: sum(getattr(row, name) for row in rows) for name in list(field_types(Usage))[1:]}
    pages = look.pages(len(rows))
    return {
        "by": by,
        "groupings": GROUPINGS,
        "resource": resource,
        "resources": RESOURCES,
        "unit": unit,
        "figure": {
            "kind": "named",
            "names": [row.name or "(none)" for row in drawn],
            "series": series,
            "line": None,
        },
        "rows": [rows[index] for index in pages.shown],
        "total": Usage("total", **sums),
        "pages": pages,
    }


def _month(text: str) -> tuple[date | None, date | None]:
    """Its first day, and that of the next."""
    if not text:
        return None, None
    if not re.fullmatch("[12][0-9]{3}-(0[1-9]|1[0-2])", text):
        raise RoostError(f"{text!r} is not a month: write 2030-01")
    first = date.fromisoformat(f"{text}-01")
    return first, (first + timedelta(days=31)).replace(day=1)
