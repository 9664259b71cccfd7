"""From spans of time in SQL to the series of a chart."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from roost.web.look import Look, Row, query_in
from roost.web.series import Axis

RANGES_S = {"15m": 900, "1h": 3600, "6h": 21600, "1d": 86400, "7d": 604800, "30d": 2592000}
RANGES = [*RANGES_S, "all"]
SHORTEST_S = 10
# More colours than this cannot be told apart.
OWNER_COLOURS = 7

# The values over an axis, for each owner and kind.
Values = dict[tuple[str, str], list[float]]


class Series(NamedTuple):
    name: str
    colour: str
    values: list[float]


async def chosen_axis(look: Look) -> tuple[str, Axis]:
    """The range's name, and its axis, which ends at the page's moment."""
    end = look.now.timestamp()
    began = min([event.at.timestamp() async for event in look.views.events(limit=1)], default=end)
    if look.beginning:
        began = look.beginning.at.timestamp()
    name = look.choice("range", RANGES, "all" if end - began < RANGES_S["1d"] else "1d")
    return name, Axis.over(end - RANGES_S.get(name, max(SHORTEST_S, end - began)), end)


def changes(axis: Axis, spans: str) -> str:
    """The query for `means`, given one whose rows have an owner, a kind, an amount, since and until."""
    return query_in("changes", axis=axis, spans=spans)


def means(axis: Axis, rows: list[Row]) -> Values:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["owner"], row["kind"]].append((row["step"], row["rise"], row["area"]))
    return {key: axis.means(each) for key, each in grouped.items()}


def colours_of(ranked: Iterable[str]) -> dict[str, str]:
    """For the first few owners. They go by name, so that each keeps a colour as the ranks change."""
    first = sorted(list(ranked)[:OWNER_COLOURS], key=str)
    return {owner: f"owner-{number}" for number, owner in enumerate(first)}


def by_kind(axis: Axis, values: Values, kinds: Collection[str]) -> list[Series]:
    return [
        Series(kind.replace("_", " "), kind, _sum(axis, values, [kind], lambda _: True)) for kind in kinds
    ]


def by_owner(axis: Axis, values: Values, kinds: Collection[str], colours: dict[str, str]) -> list[Series]:
    named = [
        Series(owner or "unknown", colour, _sum(axis, values, kinds, {owner}.__contains__))
        for owner, colour in colours.items()
    ]
    rest = Series("others", "others", _sum(axis, values, kinds, lambda owner: owner not in colours))
    return [series for series in [*named, rest] if any(series.values)]


def _sum(axis: Axis, values: Values, kinds: Collection[str], wanted: Callable[[str], bool]) -> list[float]:
    chosen = [each for (owner, kind), each in values.items() if kind in kinds and wanted(owner)]
    return [round(sum(step), 6) for step in zip([0.0] * axis.steps, *chosen, strict=True)]
