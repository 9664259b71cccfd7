"""What a pool tells another that flocks to it."""

from collections.abc import Iterator

from roost.protocol.links import Terms
from roost.services.model.run import Machine
from roost.services.model.world import World

MAX_MACHINES = 32
# In a larger pool one machine stands for all that differ only in these.
_OF_ONE_MACHINE = ("Machine", "Name", "UtsnameNodename", "Disk", "TotalDisk", "TotalSlotDisk", "DetectedGPUs")


def terms(world: World, lease_s: float, now: float) -> Terms:
    """Links are left out, since a job that has flocked goes no further."""
    own = [
        machine
        for machine in world.pool.machines.values()
        if machine.offer.cpus and not (machine.link or machine.absent_reason or machine.drain_reason)
    ]
    shown = [*own, *(cloud.machine(kind) for cloud, kind in world.fleet.types())]
    if len(shown) > MAX_MACHINES:
        shown = sorted(_one_of_each_kind(shown), key=lambda machine: -machine.offer.cpus)[:MAX_MACHINES]
    return Terms(
        now,
        lease_s,
        free_cpus=sum(max(0, machine.free("cpus")) for machine in own),
        machines={machine.name: machine.offer.model_dump(mode="json") for machine in shown},
    )


def _one_of_each_kind(machines: list[Machine]) -> Iterator[Machine]:
    seen = set()
    for machine in machines:
        kind = repr([each for each in machine.offer.attributes.items() if each[0] not in _OF_ONE_MACHINE])
        if kind not in seen:
            seen.add(kind)
            yield machine
