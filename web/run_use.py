"""What a run used over its time, beside what it was given."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from roost.events.errors import RoostError
from roost.protocol.diagnosis import UsageSample
from roost.web.charts import Series
from roost.web.look import Look, Row
from roost.web.rendering import as_time

PATIENCE_S = 3
# For each field of a sample, its chart's title and the column of `runs` that has the request.
CHARTS = {
    "cpus": ("Cpus", "cpus"),
    "memory_mb": ("Memory", "memory_mb"),
    "gpus": ("GPUs", "held_gpus"),
    "gpu_memory_mb": ("GPU memory", None),
}


async def charts(look: Look, run: Row) -> list[dict[str, Any]]:
    samples = await _samples(look, run)
    if run["outcome"] is None and not look.live and run["started_at"]:
        so_far_s = (look.now - as_time(run["started_at"])).total_seconds() - (run["suspended_s"] or 0)
        samples = [sample for sample in samples if sample.running_s <= so_far_s]
    found = []
    for name, (title, column) in CHARTS.items():
        if measured := [sample for sample in samples if getattr(sample, name) is not None]:
            values = [getattr(sample, name) for sample in measured]
            request = run[column] if column else None
            figure = {
                "kind": "elapsed",
                "unit": "MB" if name.endswith("_mb") else "",
                "edges_s": [measured[0].running_s - measured[0].length_s, *(s.running_s for s in measured)],
                "series": [Series("used", "used", values)],
                "line": Series("requested", "offered", [request] * len(values)) if request else None,
            }
            found.append(
                {"id": name, "title": title, "most": max(values), "request": request, "figure": figure}
            )
    return found


async def _samples(look: Look, run: Row) -> Sequence[UsageSample]:
    """They are beside the log, so a file has none."""
    with contextlib.suppress(RoostError, TimeoutError):
        if look.client:
            async with asyncio.timeout(PATIENCE_S):
                return await look.client.samples(f"{run['cluster']}.{run['proc']}", run=run["run"])
    return []
