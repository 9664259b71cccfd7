"""Adding jobs to a cluster that is in the queue.

An addition must fit in one commit. The description of jobs that a crash had cut off from the rest would
pass for that of withheld ones, which enter the queue by themselves.
"""

from collections.abc import Iterator
from dataclasses import replace

from roost.events import models as ev
from roost.events.commits import encode_event
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.commands import MAX_PART_BYTES
from roost.services.model.cluster import PARALLEL_UNIVERSE, Cluster
from roost.services.model.pool import Pool
from roost.services.model.world import World
from roost.services.scheduler.commands import submissions, urls

# Beyond a request's own size, for the pool's default requests and the events' other fields.
_SLACK_BYTES = 64 * 1024


def extensible(pool: Pool, number: int, user: str) -> Cluster:
    cluster = pool.clusters.get(number)
    if cluster is None or not cluster.records or cluster.abandoned:
        raise RefusedError(f"cluster {number} has left the queue, so it takes no more jobs. Submit a new one")
    if cluster.owner != user:
        raise RefusedError(f"cluster {number} belongs to {cluster.owner}")
    if cluster.manager or cluster.for_node or cluster.instance or cluster.is_parallel:
        raise RefusedError(
            f"cluster {number} is part of a workflow, an app or a parallel job, so it takes no more jobs"
        )
    return cluster


def add(world: World, command: commands.AddJobs, user: str, now: float) -> Iterator[ev.Event]:
    """All is checked before the first event. Each must be applied before the next is asked for."""
    pool = world.pool
    cluster = extensible(pool, command.cluster, user)
    if command.first_proc != cluster.described:
        raise RefusedError(f"cluster {cluster.number} has {cluster.described} jobs, not {command.first_proc}")
    count = sum(part.count for part in command.parts)
    submissions.check_room(pool, count, cluster.described, world.settings, user)
    events, first = [], cluster.described
    for number, part in enumerate(command.parts, cluster.parts_received):
        if PARALLEL_UNIVERSE in (part.shared.get("JobUniverse"), *part.columns.get("JobUniverse", ())):
            raise RefusedError("a parallel job needs a cluster of its own")
        urls.check_schemes(world, part)
        numbered = replace(part, cluster=cluster.number, part=number)
        events.append(submissions.described(pool, numbered, first, world.settings, user, now))
        first += part.count
    if sum(len(encode_event(event)) for event in events) > MAX_PART_BYTES + _SLACK_BYTES:
        raise RefusedError(f"jobs that are added at once may be described in {MAX_PART_BYTES // 1024} KiB")
    yield from events
    yield from submissions.materialize(pool, cluster, now, user)
