"""The clouds, and their VMs now and over time."""

from typing import Any

from roost.web import charts
from roost.web.look import Look, quoted

STATES = ("requested", "booting", "running", "retiring", "destroying", "ended")
_SPANS = """
    SELECT cloud AS owner, 'vms' AS kind, 1 AS amount, epoch(started_at) AS since, epoch(ended_at) AS until
    FROM vms WHERE started_at IS NOT NULL
"""


async def clouds(look: Look) -> dict[str, Any]:
    span, axis = await charts.chosen_axis(look)
    state = look.choice("state", STATES, "")
    found = await look.tables(
        clouds="FROM clouds ORDER BY NOT configured, priority, cloud",
        counts="SELECT state, count(*) AS vms FROM vms GROUP BY state",
        vms=f"""
            FROM vms WHERE {quoted(state)} IN (state, '')
            ORDER BY state = 'ended', requested_at DESC, id {look.one_page()}
        """,
        changes=charts.changes(axis, _SPANS),
    )
    counts = {row["state"]: row["vms"] for row in found["counts"]}
    colours = charts.colours_of(cloud["cloud"] for cloud in found["clouds"])
    return {
        "span": span,
        "spans": charts.RANGES,
        "axis": axis,
        "series": charts.by_owner(axis, charts.means(axis, found["changes"]), ["vms"], colours),
        "clouds": found["clouds"],
        "vms": found["vms"],
    } | look.counted(counts, STATES, state)
