"""Which jobs `roost forget` names, and whether its caller may have them forgotten. The projector knows."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from roost.events.archive.catalog import Catalog
from roost.events.errors import RefusedError
from roost.events.models import ProcRanges
from roost.protocol import queries
from roost.protocol.calls import Caller
from roost.protocol.connection import Connection
from roost.protocol.selection import MAX_NUMBER, JobRange, merge_ranges

MAX_NAMED_LOGS = 10

_CLUSTERS = """
    SELECT cluster, any_value(owner), any_value(workflow), max(proc), bool_or(in_queue),
        min(proc) FILTER (is_named), max(proc) FILTER (is_named), min(proc) FILTER (is_named AND in_queue),
        (list(DISTINCT ad ->> 'UserLog') FILTER (is_named AND json_exists(ad, 'UserLog')))[:{logs}]
    FROM (SELECT *, {is_named} AS is_named FROM jobs WHERE {of_clusters})
    GROUP BY cluster HAVING bool_or(is_named) ORDER BY cluster
"""
_MACHINES = """
    SELECT machine, present FROM machines WHERE machine IN (SELECT machine FROM runs WHERE cluster IN ({}))
"""


class _Cluster(NamedTuple):
    number: int
    owner: str
    workflow: int | None
    last_proc: int
    is_live: bool
    first_named: int
    last_named: int
    first_in_queue: int | None
    user_logs: list[str] | None


class Chosen(NamedTuple):
    jobs: dict[int, ProcRanges]
    """All procs, to the highest number, stand for a cluster that has no other job left."""
    total: int
    user_logs: list[str]
    machines: dict[str, bool]
    """Those on which jobs of these clusters ran, and whether each is present."""


async def choose(pool: Connection, catalog: Catalog, named: JobRange, caller: Caller) -> Chosen:
    """A workflow goes with the jobs of its nodes."""
    clusters = nodes = await _clusters(
        pool,
        f"cluster BETWEEN {named.first_cluster} AND {named.last_cluster}",
        f"proc BETWEEN {named.first_proc} AND {named.last_proc}",
    )
    if not clusters:
        raise RefusedError(f"there is no job {named}")
    while nodes := await _clusters(pool, f"workflow IN ({_listed(each.number for each in nodes)})", "true"):
        clusters = list({each.number: each for each in (*clusters, *nodes)}.values())
    await _require_allowed(pool, clusters, caller)
    return Chosen(
        {each.number: _procs(each, catalog) for each in clusters},
        sum(each.last_named - each.first_named + 1 for each in clusters),
        sorted({path for each in clusters for path in each.user_logs or ()})[:MAX_NAMED_LOGS],
        dict(await _rows(pool, _MACHINES.format(_listed(each.number for each in clusters)))),
    )


async def _require_allowed(pool: Connection, clusters: list[_Cluster], caller: Caller) -> None:
    for each in clusters:
        if each.owner != caller.user and not caller.is_administrator:
            raise RefusedError(f"only its owner or an administrator may have job {each.number} forgotten")
        if each.first_in_queue is not None:
            raise RefusedError(
                f"job {each.number}.{each.first_in_queue} is still in the queue. "
                "Wait for it to end, or remove it with `roost rm`"
            )
    if workflows := {each.workflow for each in clusters if each.workflow is not None}:
        live = f"SELECT cluster FROM jobs WHERE in_queue AND cluster IN ({_listed(workflows)})"
        for (workflow,) in await _rows(pool, live):
            raise RefusedError(
                f"workflow {workflow} may run its node again. "
                "Wait for it to end, or remove it with `roost rm`"
            )


def _procs(cluster: _Cluster, catalog: Catalog) -> ProcRanges:
    procs = [(cluster.first_named, cluster.last_named)]
    first, last = merge_ranges(procs + catalog.forgotten(cluster.number))[0]
    return [(0, MAX_NUMBER)] if first == 0 and last >= cluster.last_proc and not cluster.is_live else procs


async def _clusters(pool: Connection, of_clusters: str, is_named: str) -> list[_Cluster]:
    query = _CLUSTERS.format(of_clusters=of_clusters, is_named=is_named, logs=MAX_NAMED_LOGS)
    return [_Cluster(*row) for row in await _rows(pool, query)]


async def _rows(pool: Connection, query: str) -> list[Any]:
    _columns, *rows = (await pool.ask(queries.RunSql(query, None))).splitlines()
    return [json.loads(row) for row in rows]


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))
