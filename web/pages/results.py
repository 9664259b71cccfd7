"""Submissions, and one sweep: its failures by cause, and its results as a plot and a table."""

import math
import statistics
from collections import defaultdict
from typing import Any

from roost.client import sql_words
from roost.client.listings import SqlResult
from roost.protocol.selection import JobRange
from roost.web import charts
from roost.web.look import Look, quoted
from roost.web.pages.listing import STATE, STATES, in_ranges

# A browser draws this many points without delay. The CSV has every row.
MAX_ROWS = 5000
# Numbers that span this factor get a logarithmic axis.
LOG_SPAN = 100
SCALES = ("linear", "log")

Columns = dict[str, list[Any]]

_COUNTS = ", ".join(f"count(*) FILTER (({STATE}) = '{state}') AS {state}" for state in STATES)


async def submissions(look: Look) -> dict[str, Any]:
    """A workflow's nodes are left out, since the workflow stands for them."""
    owner = f"AND owner = {quoted(look.get('owner'))}" if look.get("owner") else ""
    jobs = f"FROM jobs WHERE workflow IS NULL {owner}"
    found = await look.tables(
        clusters=f"""
            SELECT cluster, min(submitted_at) AS submitted_at, count(*) AS jobs, {_COUNTS},
                arg_min(COLUMNS(['owner', 'command', 'arguments', 'batch_name']), proc)
            {jobs} AND cluster IN (SELECT DISTINCT cluster {jobs} ORDER BY cluster DESC {look.one_page()})
            GROUP BY cluster ORDER BY cluster DESC
        """,
        total=f"SELECT count(DISTINCT cluster) AS clusters {jobs}",
    )
    pages = look.pages(found["total"][0]["clusters"])
    return {"clusters": found["clusters"], "states": STATES, "pages": pages}


async def results(look: Look, jobs: str) -> dict[str, Any]:
    named = JobRange.parse(jobs)
    of_nodes = f"workflow BETWEEN {named.first_cluster} AND {named.last_cluster}"
    chosen = f"FROM jobs WHERE ({in_ranges([named])} OR {of_nodes})"
    found = await look.tables(
        first=f"SELECT owner, command, arguments, batch_name {chosen} ORDER BY cluster, proc LIMIT 1",
        counts=f"SELECT {_COUNTS}, count(*) FILTER ({of_nodes}) AS of_nodes {chosen}",
        params=f"SELECT DISTINCT lower(unnest(json_keys(params::JSON))) AS name {chosen}",
    )
    if not found["first"]:
        raise look.missing(f"job {named}")
    result = await look.views.results(named, limit=MAX_ROWS + 1, at=look.at, **asked(look))
    rows = result.rows[:MAX_ROWS]
    columns = {column.name: [row[n] for row in rows] for n, column in enumerate(result.columns)}
    params, metrics = _kinds(result, {row["name"] for row in found["params"]})
    numeric = [column.name for column in result.columns if sql_words.is_numeric(column)]
    pages = look.pages(len(rows))
    return {
        "named": named,
        "first": found["first"][0],
        "counts": found["counts"][0],
        "states": STATES,
        "failures": await look.views.failures(named, at=look.at),
        "names": list(columns),
        "numeric": numeric,
        "params": params,
        "metrics": metrics,
        "plot": _plot(look, columns, params, metrics, numeric),
        "rows": [dict(zip(columns, rows[index], strict=True)) for index in pages.shown],
        "has_more": len(result.rows) > MAX_ROWS,
        "pages": pages,
    }


def asked(look: Look) -> dict[str, Any]:
    """The arguments of `results` that the address gives."""
    return {"where": look.get("where") or None, "sort": [look.query["sort"]] if look.get("sort") else []}


def _kinds(result: SqlResult, given: set[str]) -> tuple[list[str], list[str]]:
    """The columns of parameters and of metrics, which stand in that order before `outcome`."""
    names = [column.name for column in result.columns]
    own = [name for name in names[: names.index("outcome")] if name not in ("job", "node")]
    params = [name for name in own if given & {name.lower(), name.lower().removeprefix("param_")}]
    return params, [name for name in own if name not in params]


def _plot(
    look: Look, columns: Columns, params: list[str], metrics: list[str], numeric: list[str]
) -> dict[str, Any]:
    """At first it has the first metric against the number that varies most, in colours by another."""
    variety = {name: len(set(values) - {None}) for name, values in columns.items()}
    varied = sorted((name for name in params if variety[name] > 1), key=lambda name: -variety[name])
    x = look.choice("x", columns, next(iter([name for name in varied if name in numeric] + varied), "job"))
    y = look.choice("y", numeric, next(iter(metrics), "run_time_s"))
    few = [name for name in reversed(varied) if name != x and variety[name] <= charts.OWNER_COLOURS]
    colour = look.choice("colour", columns, next(iter(few), "outcome"))

    groups = defaultdict(list)
    for job, *point, group in zip(columns["job"], columns[x], columns[y], columns[colour], strict=True):
        if all(map(_can_be_drawn, point)):
            groups[group].append((*point, job))
    points = [point for group in groups.values() for point in group]
    scales = {
        "x": _scale(look, "xscale", [point[0] for point in points]) if x in numeric else "category",
        "y": _scale(look, "yscale", [point[1] for point in points]),
    }
    values = sorted(groups, key=lambda value: (value is None, value))
    series: list[tuple[str, str, Any]] = [
        ("none" if value is None else sql_words.cell(value), f"owner-{n}", groups[value])
        for n, value in enumerate(values[: charts.OWNER_COLOURS])
    ]
    if colour == "outcome":
        series = [(name, name, group) for name, _, group in series]
    if rest := [point for value in values[charts.OWNER_COLOURS :] for point in groups[value]]:
        series.append(("others", "others", rest))
    figure = {"kind": "points", "x": x, "y": y, "scales": scales, "series": series, "line": None}
    return {"figure": figure, "colour": colour, "left_out": len(columns["job"]) - len(points)}


def _can_be_drawn(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None


def _scale(look: Look, name: str, values: list[float]) -> str | None:
    """None where there is no choice, since a logarithmic axis would lose points."""
    if not values or min(values) <= 0:
        return None
    is_wide = max(values) >= LOG_SPAN * min(values) and statistics.median(values) < max(values) / 4
    return look.choice(name, SCALES, "log" if is_wide else "linear")
