"""The pool: its jobs, the use of its resources and its goodput, over time and by owner."""

from collections import defaultdict
from typing import Any

from roost.web import charts
from roost.web.charts import Series, Values
from roost.web.look import Look, Row, query_in, quoted
from roost.web.pages.listing import STATE
from roost.web.series import Axis

# What the page calls each resource, and its amount in a row of `runs`.
RESOURCES = {
    "cpus": ("Cpus", "cpus"),
    "memory": ("GB of memory", "memory_mb / 1024"),
    "gpus": ("GPUs", "held_gpus"),
}
STATES = ("running", "suspended", "held", "idle")
USES = ("goodput", "at_risk", "badput", "overhead")
ENDINGS = ("succeeded", "failed", "removed")

Amounts = dict[str, float]


async def pool(look: Look) -> dict[str, Any]:
    span, axis = await charts.chosen_axis(look)
    resource = look.choice("resource", RESOURCES, "cpus")
    by_owner = look.choice("by", ("state", "owner"), "state") == "owner"
    found = await _ask(look, axis, RESOURCES[resource][1])
    states, runs, offered = (charts.means(axis, found[name]) for name in ("states", "runs", "offered"))
    ends: Values = defaultdict(lambda: [0.0] * axis.steps)
    for row in found["ends"]:
        ends[row["owner"], row["kind"]][row["step"]] = row["jobs"]
    owners = _owners(axis, found["queue"], runs, ends)
    colours = charts.colours_of(owners)
    total: Amounts = defaultdict(float)
    for amounts in owners.values():
        for name, amount in amounts.items():
            total[name] += amount

    def split(values: Values, kinds: tuple[str, ...]) -> list[Series]:
        return (
            charts.by_owner(axis, values, kinds, colours) if by_owner else charts.by_kind(axis, values, kinds)
        )

    return {
        "span": span,
        "spans": charts.RANGES,
        "axis": axis,
        "resource": resource,
        "unit": RESOURCES[resource][0],
        "by_owner": by_owner,
        "states": split(states, STATES),
        "held": charts.by_owner(axis, runs, ["held"], colours),
        "offered": charts.by_kind(axis, offered, ["offered"])[0],
        "uses": split(runs, ("goodput",) if by_owner else USES),
        "ends": split(ends, ENDINGS),
        "owners": owners,
        "colours": colours,
        "total": total,
        "afar": found["afar"],
        "machines": found["machines"][0],
    }


async def _ask(look: Look, axis: Axis, resource: str) -> dict[str, list[Row]]:
    chosen = f"owner = {quoted(look.get('owner'))}" if look.get("owner") else "true"
    return await look.tables(
        **{
            name: charts.changes(axis, query_in(name, axis=axis, chosen=chosen, resource=resource))
            for name in ("states", "runs", "offered")
        },
        ends=f"""
            SELECT owner, {STATE} AS kind, count(*) AS jobs,
                least(floor((epoch(status_since) - {axis.start}) / {axis.step_s}), {axis.steps - 1})::INTEGER
                    AS step
            FROM jobs
            WHERE {chosen} AND status IN ('completed', 'removed') AND epoch(status_since) >= {axis.start}
            GROUP BY ALL
        """,
        afar=f"""
            SELECT pool, count(*) AS jobs FROM jobs
            WHERE {chosen} AND status = 'running' AND pool IS NOT NULL GROUP BY pool ORDER BY pool
        """,
        queue=f"SELECT owner, status, count(*) AS jobs FROM jobs WHERE {chosen} AND in_queue GROUP BY ALL",
        machines="""
            SELECT count(*) FILTER (present) AS present, count(*) FILTER (NOT present) AS absent,
                count(*) FILTER (len(quarantines) > 0) AS quarantined,
                coalesce(sum(cpus) FILTER (present AND pool IS NULL), 0) AS cpus,
                coalesce(sum(held_cpus) FILTER (present AND pool IS NULL), 0) AS held_cpus
            FROM machines
        """,
    )


def _owners(axis: Axis, queue: list[Row], runs: Values, ends: Values) -> dict[str, Amounts]:
    """Each owner's jobs now and totals over the axis, the one who held most first."""
    owners: dict[str, Amounts] = defaultdict(lambda: defaultdict(float))
    for row in queue:
        if row["status"] in STATES:
            owners[row["owner"]][row["status"]] = row["jobs"]
    for (owner, kind), means in runs.items():
        owners[owner][f"{kind}_s"] = axis.area(means)
        if kind in USES:
            owners[owner]["wall_s"] += axis.area(means)
    for (owner, kind), counts in ends.items():
        owners[owner][kind] = sum(counts)
    return dict(sorted(owners.items(), key=lambda item: (-item[1]["held_s"], str(item[0]))))
