"""Queueing the job of each instance that an app asks for, exactly once."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats.errors import FormatError
from roost.protocol import commands
from roost.services.model.cluster import Cluster
from roost.services.model.matching import fit
from roost.services.model.world import World
from roost.services.scheduler.commands import submissions


def queue_asked(world: World, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for. A reservation ends the asking."""
    pool, fits = world.pool, dict[tuple[str, int], bool]()
    # If the job had to wait, its app would see a lack of room, and stop a healthy instance to make some.
    # A machine soon answers a new scheduler, or else is marked absent.
    if any(not each.is_heard and each.absent_reason is None for each in pool.machines.values()):
        return
    for asked in list(pool.instances.asked.values()):
        number = pool.next_cluster
        yield ev.ClusterReserved(
            occurred_at=now,
            cluster=number,
            owner=asked.owner,
            submit_host=asked.submit_host,
            for_app=ev.InstanceOf(app=asked.app, instance=asked.instance),
        )
        yield from finish_submission(world, pool.clusters[number], now)
        if cluster := pool.clusters.get(number):
            if (version := (asked.app, asked.version)) not in fits:
                fits[version] = _fits_somewhere(world, cluster, now)
            if not fits[version]:
                yield ev.InstanceFitsNowhere(occurred_at=now, cluster=number)


def finish_submission(world: World, cluster: Cluster, now: float) -> Iterator[ev.Event]:
    """Many instances fill several commits, so a crash may have left one half submitted."""
    assert cluster.instance
    pool, number, owner = world.pool, cluster.number, cluster.owner
    try:
        part = commands.Describe(number, 0, 1, cluster.instance.job, {})
        yield from submissions.describe(pool, part, world.settings, owner, now)
    except (RefusedError, FormatError) as error:
        yield from submissions.abandon(pool, commands.Abandon(number, str(error)), owner, now)
    else:
        yield from submissions.submit(pool, commands.Submit(number, 1), owner, now)


def _fits_somewhere(world: World, cluster: Cluster, now: float) -> bool:
    ad = cluster.ad(0)
    verdicts = (fit.judge(ad, machine, now) for machine in world.pool.machines.values())
    return any(isinstance(verdict, fit.Fit) or verdict.passing for verdict in verdicts)
