"""Administrators' commands. Each event must be applied before the next is asked for."""

from collections.abc import Iterator
from typing import Literal

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import clouds
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.model.fleet import Cloud, Fleet, Vm
from roost.services.model.pool import Pool
from roost.services.model.settings.clouds import MAX_VMS

Command = clouds.EnableCloud | clouds.SetQuota | clouds.EndVms
How = Literal["retire", "evict", "kill", "forget"]

MAX_NAME_CHARS = 100
_DONE = {"retire": "retired", "evict": "retired", "kill": "killed", "forget": "forgotten"}


def find_cloud(fleet: Fleet, name: str) -> Cloud:
    cloud = fleet.clouds.get(name)
    if cloud is None or (cloud.is_removed and not cloud.vms):
        raise RefusedError(f"there is no cloud {name[:MAX_NAME_CHARS]}; `roost cloud status` lists them")
    return cloud


def carry_out(fleet: Fleet, pool: Pool, request: Command, user: str, now: float) -> Iterator[ev.Event]:
    match request:
        case clouds.EnableCloud(enabled=True):
            yield ev.CloudEnabled(occurred_at=now, cloud=find_cloud(fleet, request.cloud).name, by=user)
        case clouds.EnableCloud():
            name, reason = find_cloud(fleet, request.cloud).name, request.reason
            yield ev.CloudDisabled(
                occurred_at=now, cloud=name, by=user, reason=reason and reason[:MAX_REASON_CHARS]
            )
        case clouds.SetQuota():
            cloud = find_cloud(fleet, request.cloud)
            if not 0 <= (request.max_vms or 0) <= MAX_VMS:
                raise RefusedError(f"a quota is from 0 to {MAX_VMS:,} VMs")
            yield ev.CloudQuotaSet(occurred_at=now, cloud=cloud.name, max_vms=request.max_vms, by=user)
            yield from retire_excess(cloud, pool, user, now)
        case clouds.EndVms():
            reason = f"{(request.reason or _DONE[request.how])[:MAX_REASON_CHARS]} (by user {user})"
            for vm in _named(fleet, request.name):
                yield from end(vm, request.how, reason, user, now)


def end(vm: Vm, how: How, reason: str, by: str, now: float) -> Iterator[ev.Event]:
    """It does nothing to a VM that is leaving as fast already."""
    cloud = vm.asked.cloud
    if how == "forget":
        yield ev.VmEnded(occurred_at=now, cloud=cloud, vm=vm.id, cause="killed", reason=reason)
    elif vm.destroying:
        return
    elif how == "kill":
        yield ev.VmDestroying(occurred_at=now, cloud=cloud, vm=vm.id, cause="killed", reason=reason, by=by)
    elif not vm.retiring or (how == "evict" and not vm.retiring.evict):
        yield ev.VmRetiring(
            occurred_at=now, cloud=cloud, vm=vm.id, reason=reason, by=by, evict=how == "evict"
        )


def retire_excess(cloud: Cloud, pool: Pool, by: str, now: float) -> Iterator[ev.Event]:
    """Those with the least to finish go first, and the youngest of those."""

    def worth(vm: Vm) -> tuple[int, bool, float]:
        machine = pool.machines.get(vm.id)
        return -len(machine.runs) if machine else 0, not vm.has_joined, vm.asked.occurred_at

    staying = sorted((vm for vm in cloud.vms.values() if not vm.is_leaving), key=worth)
    while staying and ((quota := cloud.excess([vm.expected.offer for vm in staying])) or cloud.is_removed):
        reason = "its cloud has left the settings" if cloud.is_removed else f"it is over the quota of {quota}"
        yield from end(staying.pop(), "retire", reason, by, now)


def _named(fleet: Fleet, name: str) -> list[Vm]:
    if name in fleet.vms:
        return [fleet.vms[name]]
    if name not in fleet.clouds:
        raise RefusedError(
            f"there is no live VM or cloud {name[:MAX_NAME_CHARS]}; `roost cloud vms` lists them"
        )
    return list(fleet.clouds[name].vms.values())
