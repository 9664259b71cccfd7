"""Erasing a job's text from a state that no replay can make again, since the history before it is pruned."""

from collections.abc import Callable
from typing import Any, TypeVar

from roost.events import models as ev
from roost.protocol.history import ERASED
from roost.services.model.cluster import Cluster
from roost.services.model.columns import packed
from roost.services.model.health import Healths
from roost.services.model.job_families import Strike
from roost.services.model.pool import Pool
from roost.services.model.run import Job

# The ends of the names of fields that may quote a job's command, files or output.
_QUOTING = ("reason", "failure", "problem")

T = TypeVar("T")


def erase_from_pool(pool: Pool, job: Job, kept: Callable[[str], bool], with_shared: bool) -> None:
    if (cluster := pool.clusters.get(job[0])) and job[1] < cluster.described:
        _erase_from_cluster(cluster, job[1], kept, with_shared)
    for run in filter(None, (pool.runs.get(job), pool.undelivered.get(job))):
        for name in ("final_report", "landing", "eviction", "exit"):
            setattr(run, name, without_reasons(getattr(run, name)))


def erase_from_healths(healths: Healths, job: Job) -> None:
    def erased(strike: Strike) -> Strike:
        return without_reasons(strike) if strike.job == job else strike

    healths.rewrite_strikes(erased)
    # A job that was submitted alone is known by its program, and nothing says which family is this one's.
    healths.forget_programs()


def without_reasons(value: T) -> T:
    """An event or a named tuple, and those within it."""
    item: Any = value
    if isinstance(item, ev.Model):
        item = item.model_copy(update={name: _erased(name, each) for name, each in item})
    elif hasattr(item, "_fields"):
        item = item._make(map(_erased, item._fields, item))
    erased: T = item
    return erased


def _erased(name: str, value: object) -> object:
    return ERASED if value and isinstance(value, str) and name.endswith(_QUOTING) else without_reasons(value)


def _erase_from_cluster(cluster: Cluster, proc: int, kept: Callable[[str], bool], with_shared: bool) -> None:
    part = cluster.part(proc)
    for name, column in part.columns.items():
        if not kept(name):
            values = [column[row] for row in range(part.last_proc - part.first_proc + 1)]
            values[proc - part.first_proc] = None
            part.columns[name] = packed(values)
    if with_shared:
        part.shared = {name: value for name, value in part.shared.items() if kept(name)}
        part.environment = None
    if record := cluster.record(proc):
        edits = {name: value for name, value in record.edits.items() if kept(name)}
        cluster.put(proc, without_reasons(record._replace(edits=edits)))
    if with_shared and len(cluster.parts) == 1:
        cluster.edits = {name: value for name, value in cluster.edits.items() if kept(name)}
