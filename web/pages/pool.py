"""The pool: its jobs, the use of its resources and its goodput, over time and by owner."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from roost.web.look import Look, Row, query_in, quoted
from roost.web.pages.listing import STATE
from roost.web.series import Axis

RANGES_S = {"15m": 900, "1h": 3600, "6h": 21600, "1d": 86400, "7d": 604800, "30d": 2592000}
SHORTEST_S = 10
# What the page calls each resource, and its amount in a row of `runs`.
RESOURCES = {
    "cpus": ("Cpus", "cpus"),
    "memory": ("GB of memory", "memory_mb / 1024"),
    "gpus": ("GPUs", "len(gpus)"),
}
STATES = ("running", "suspended", "held", "idle")
USES = ("goodput", "at_risk", "badput", "overhead")
ENDINGS = ("succeeded", "failed", "removed")
# More colours than this cannot be told apart.
OWNER_COLOURS = 7

# The values over an axis, for each owner and kind.
Values = dict[tuple[str, str], list[float]]


class Series(NamedTuple):
    name: str
    colour: str
    values: list[float]


async def pool(look: Look) -> dict[str, Any]:
    span, axis = await _axis(look)
    resource = look.choice("resource", RESOURCES, "cpus")
    by_owner = look.choice("by", ("state", "owner"), "state") == "owner"
    found = await _ask(look, axis, RESOURCES[resource][1])
    states, runs, offered = (_means(axis, found[name]) for name in ("states", "runs", "offered"))
    ends: Values = defaultdict(lambda: [0.0] * axis.steps)
    for row in found["ends"]:
        ends[row["owner"], row["kind"]][row["step"]] = row["jobs"]
    owners = _owners(axis, found["queue"], states, runs, ends)
    # By name, so that an owner keeps a colour as the ranks change.
    coloured = sorted(list(owners)[:OWNER_COLOURS], key=str)
    colours = {owner: f"owner-{number}" for number, owner in enumerate(coloured)}

    def stack(values: Values, kinds: tuple[str, ...], of_owners: tuple[str, ...] | None) -> list[Series]:
        if of_owners is None:
            return [Series(kind.replace("_", " "), kind, _sum(axis, values, [kind])) for kind in kinds]
        named = [
            Series(owner or "unknown", colour, _sum(axis, values, of_owners, {owner}.__contains__))
            for owner, colour in colours.items()
        ]
        rest = Series("others", "others", _sum(axis, values, of_owners, lambda owner: owner not in colours))
        return [series for series in [*named, rest] if any(series.values)]

    return {
        "span": span,
        "spans": [*RANGES_S, "all"],
        "axis": axis,
        "resource": resource,
        "unit": RESOURCES[resource][0],
        "by_owner": by_owner,
        "states": stack(states, STATES, STATES if by_owner else None),
        "held": stack(runs, (), ("held",)),
        "offered": Series("offered", "offered", _sum(axis, offered, ["offered"])),
        "uses": stack(runs, USES, ("goodput",) if by_owner else None),
        "ends": stack(ends, ENDINGS, ENDINGS if by_owner else None),
        "owners": owners,
        "colours": colours,
        "total": sum(owners.values(), Counter[str]()),
        "machines": found["machines"][0],
    }


async def _axis(look: Look) -> tuple[str, Axis]:
    end = look.now.timestamp()
    began = min([event.at.timestamp() async for event in look.views.events(limit=1)], default=end)
    span = look.choice("range", [*RANGES_S, "all"], "all" if end - began < RANGES_S["1d"] else "1d")
    return span, Axis.over(end - RANGES_S.get(span, max(SHORTEST_S, end - began)), end)


async def _ask(look: Look, axis: Axis, resource: str) -> dict[str, list[Row]]:
    chosen = f"owner = {quoted(look.get('owner'))}" if look.get("owner") else "true"

    def changes(spans: str) -> str:
        return query_in(
            "changes", axis=axis, spans=query_in(spans, axis=axis, chosen=chosen, resource=resource)
        )

    return await look.tables(
        states=changes("states"),
        runs=changes("runs"),
        offered=changes("capacity"),
        ends=f"""
            SELECT owner, {STATE} AS kind, count(*) AS jobs,
                least(floor((epoch(status_since) - {axis.start}) / {axis.step_s}), {axis.steps - 1})::INTEGER
                    AS step
            FROM jobs
            WHERE {chosen} AND status IN ('completed', 'removed') AND epoch(status_since) >= {axis.start}
            GROUP BY ALL
        """,
        queue=f"SELECT owner, status, count(*) AS jobs FROM jobs WHERE {chosen} AND in_queue GROUP BY ALL",
        machines="""
            SELECT count(*) FILTER (present) AS present, count(*) FILTER (NOT present) AS absent,
                count(*) FILTER (len(quarantines) > 0) AS quarantined,
                coalesce(sum(COLUMNS('^(held_)?(cpus|memory_mb|gpus)$')) FILTER (present), 0)
            FROM machines
        """,
    )


def _means(axis: Axis, rows: list[Row]) -> Values:
    changes = defaultdict(list)
    for row in rows:
        changes[row["owner"], row["kind"]].append((row["step"], row["rise"], row["area"]))
    return {key: axis.means(each) for key, each in changes.items()}


def _sum(
    axis: Axis, values: Values, kinds: Iterable[str], wanted: Callable[[str], bool] = lambda _: True
) -> list[float]:
    chosen = [each for (owner, kind), each in values.items() if kind in kinds and wanted(owner)]
    return [round(sum(step), 6) for step in zip([0.0] * axis.steps, *chosen, strict=True)]


def _owners(axis: Axis, queue: list[Row], states: Values, runs: Values, ends: Values) -> dict[str, Any]:
    """Each owner's jobs now and totals over the axis, the one who held most first."""
    owners: dict[str, Any] = defaultdict(Counter, {owner: Counter() for owner, _ in states})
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
