"""What VMs mean for their machines, and what the clouds could do for a job that waits."""

from collections.abc import Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.protocol.orders import VM_ATTRIBUTE, Heartbeat
from roost.services.model.fleet import Cloud, Limit, Vm
from roost.services.model.matching import admission, fit, placement
from roost.services.model.matching.admission import Applicant
from roost.services.model.matching.fit import Fit
from roost.services.model.run import Machine
from roost.services.model.world import World
from roost.services.scheduler.machines import contact
from roost.services.scheduler.runs import preemption

MAX_CLOUDS_NAMED = 10
_EVICTIONS = ("retired", "killed", "reclaimed")
# From the most hopeful to the least.
_WAITS = {
    "boot": "a VM to boot",
    "start": "a VM",
    "quota": "a cloud's quota",
    "back-off": "a cloud's back-off to end",
    "price": "a lower spot price",
    "disabled": "a cloud to be enabled",
}
# These say more than that the machines are full.
PASSING = (_WAITS["boot"], _WAITS["start"], _WAITS["quota"])


class Outlook(NamedTuple):
    waits_for: str | None
    """None if no cloud could ever run it."""
    lines: list[str]


def is_of_ended_vm(world: World, heartbeat: Heartbeat) -> bool:
    """A late heartbeat must not bring its machine back."""
    return VM_ATTRIBUTE in heartbeat.offer.attributes and heartbeat.machine not in world.fleet.vms


def follow(world: World, now: float) -> Iterator[ev.Event]:
    """Drain the machines of VMs that are leaving, and requeue the runs of those that are gone."""
    if not world.fleet.clouds:
        return
    for vm in world.fleet.vms.values():
        if vm.is_leaving and (machine := world.pool.machines.get(vm.id)):
            yield from _drain(vm, machine, now)
    for machine in _without_vm(world):
        ended = world.fleet.endings.get(machine.name)
        reason = f"its VM is gone: {ended.reason}" if ended else "its VM is gone"
        if machine.absent_reason is None:
            yield ev.MachineAbsent(occurred_at=now, machine=machine.name, reason=reason)
        outcome: ev.Outcome = "evicted" if ended and ended.cause in _EVICTIONS else "lost"
        yield from contact.give_up_runs(world.pool, machine, reason, now, outcome)


def forget(world: World, now: float) -> list[ev.Event]:
    """Each VM has a new name, so machines would pile up. Not lazy: closing a run needs its machine."""
    return [
        ev.MachineLeft(occurred_at=now, machine=machine.name, reason="its VM is gone")
        for machine in (_without_vm(world) if world.fleet.clouds else ())
        if not machine.all_runs()
    ]


def outlook(world: World, applicant: Applicant, now: float) -> Outlook:
    if not world.fleet.clouds or not fit.takes_slot(applicant.demand.ad):
        return Outlook(None, [])
    cluster, proc = world.pool.clusters[applicant.job[0]], applicant.job[1]
    ranks, waited_s = len(placement.ranks(cluster, proc)), now - cluster.facts(proc).status_since
    hopes: dict[str, list[Limit]] = {}
    refusals: dict[str, str] = {}
    most: dict[str, int] = {}
    for cloud, kind in world.fleet.types():
        machine = cloud.machine(kind)
        share = fit.judge(applicant.demand.ad, machine, now)
        if not isinstance(share, Fit):
            refusals.setdefault(cloud.name, f"no type fits; on {kind.name}, {share.reason}")
        elif min(placement.allowances(world, applicant, machine, kind.name).values(), default=1) < 1:
            refusals.setdefault(cloud.name, f"the app's placement rules allow it no VM of type {kind.name}")
        elif obstacle := admission.pool_obstacle(world, applicant.demand, share.amounts["cpus"], now, ranks):
            # More machines would not help, so the clouds have nothing to add.
            if obstacle.passing:
                return Outlook(obstacle.test, [f"No VM is started while {obstacle.reason}."])
            refusals[cloud.name] = obstacle.reason
        else:
            hopes.setdefault(cloud.name, []).append(_hope(cloud, kind, waited_s, now))
            most[cloud.name] = max(
                most.get(cloud.name, 0), cloud.max_vms * placement.copies(share, machine.total)
            )
    best = {name: min(found, key=lambda each: list(_WAITS).index(each.name)) for name, found in hopes.items()}
    if best and ranks > max(1, sum(most.values())):
        best = dict.fromkeys(best, Limit("quota", f"the quotas leave room for {sum(most.values())} ranks"))
    said = refusals | {name: hope.reason for name, hope in best.items()}
    lines = [f"Cloud {name}: {said[name]}." for name in sorted(said, key=lambda name: name not in best)]
    names = {hope.name for hope in best.values()}
    waits_for = next((words for name, words in _WAITS.items() if name in names), None)
    return Outlook(waits_for, lines[:MAX_CLOUDS_NAMED])


def _hope(cloud: Cloud, kind: ev.VmType, waited_s: float, now: float) -> Limit:
    limit = cloud.limit(kind, now)
    if coming := [vm.id for vm in cloud.vms.values() if vm.is_coming and vm.asked.vm_type == kind.name]:
        booting = f"VM {coming[0]} is" if len(coming) == 1 else f"{len(coming)} VMs are"
        return Limit("boot", f"{booting} booting" + (f", and {limit.reason}" if limit else ""))
    left_s = cloud.config.boot_after_s - waited_s
    when = f"once the job has waited {left_s:.0f} s more" if left_s > 0 else "for it"
    return limit or Limit("start", f"it can start a VM of type {kind.name} {when}")


def _without_vm(world: World) -> list[Machine]:
    return [
        machine
        for machine in world.pool.machines.values()
        if VM_ATTRIBUTE in machine.offer.attributes and machine.name not in world.fleet.vms
    ]


def _drain(vm: Vm, machine: Machine, now: float) -> Iterator[ev.Event]:
    cause = vm.destroying or vm.retiring
    assert cause
    reason = f"its VM is {'being destroyed' if vm.destroying else 'retiring'}: {cause.reason}"
    # Its worker then ends, and the VM with it, even if the provider cannot be reached.
    if not machine.is_to_stop and machine.absent_reason is None:
        yield ev.MachineDrained(
            occurred_at=now, machine=machine.name, reason=reason, by=BY_POOL, then_stop=True
        )
    if vm.retiring and vm.retiring.evict:
        for run in [run for run in machine.all_runs() if not run.is_leaving]:
            yield preemption.evict_gently(run, reason, vm.retiring.by, now)
