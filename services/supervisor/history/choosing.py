"""Which jobs `roost forget` names, and whether its caller may have them forgotten. The projector knows."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from roost.events.archive.catalog import Catalog
from roost.events.errors import RefusedError
from roost.events.models import ProcRanges
from roost.formats.submit import mirror
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.formats.submit.spooling import FOLDER_ATTRIBUTE
from roost.protocol import queries
from roost.protocol.calls import Caller
from roost.protocol.connection import Connection
from roost.protocol.selection import MAX_NUMBER, JobRange, covers, merge_ranges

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
_POOLS = "SELECT DISTINCT pool FROM runs WHERE pool IS NOT NULL AND cluster IN ({}) ORDER BY pool"
_SPOOLED = f"""
    SELECT owner, coalesce(ad ->> '{SPOOL_ID_ATTRIBUTE}', ad ->> '{FOLDER_ATTRIBUTE}') AS spool, cluster, proc
    FROM jobs WHERE spool IS NOT NULL
"""
_SPOOLS_USERS = """
    SELECT owner, spool, cluster, min(proc), max(proc) FROM ({all}) SEMI JOIN ({named}) USING (owner, spool)
    GROUP BY ALL ORDER BY ALL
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


class Spool(NamedTuple):
    owner: str
    name: str
    """The id of one that was sent to the pool, or the folder of copies that were made at submit."""
    is_shared: bool
    """Whether a job that is not forgotten has files in it too."""

    @property
    def is_sent(self) -> bool:
        return bool(re.fullmatch(mirror.SPOOL_ID, self.name))


class Chosen(NamedTuple):
    jobs: dict[int, ProcRanges]
    """All procs, to the highest number, stand for a cluster that has no other job left."""
    total: int
    user_logs: list[str]
    machines: dict[str, bool]
    """Those on which jobs of these clusters ran, and whether each is present."""
    pools: list[str]
    """The other pools that ran jobs of these clusters."""
    spools: list[Spool]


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
    jobs = {each.number: _procs(each, catalog) for each in clusters}
    return Chosen(
        jobs,
        sum(each.last_named - each.first_named + 1 for each in clusters),
        sorted({path for each in clusters for path in each.user_logs or ()})[:MAX_NAMED_LOGS],
        dict(await _rows(pool, _MACHINES.format(_listed(jobs)))),
        [name for (name,) in await _rows(pool, _POOLS.format(_listed(jobs)))],
        await _spools(pool, catalog, jobs),
    )


async def _spools(pool: Connection, catalog: Catalog, jobs: dict[int, ProcRanges]) -> list[Spool]:
    named = f"{_SPOOLED} AND cluster IN ({_listed(jobs)})"
    # The second query reads every job.
    if not await _rows(pool, f"{named} LIMIT 1"):
        return []
    is_shared: dict[tuple[str, str], bool] = {}
    for owner, name, cluster, first, last in await _rows(
        pool, _SPOOLS_USERS.format(all=_SPOOLED, named=named)
    ):
        gone = merge_ranges(jobs.get(cluster, []) + catalog.forgotten(cluster))
        is_shared[owner, name] = not covers(gone, first, last) or is_shared.get((owner, name), False)
    return [Spool(*key, shared) for key, shared in is_shared.items()]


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
