"""Machines and live runs, as the slot ads that HTCondor's collector would hold."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from roost.events.facts import slot_name
from roost.formats.classad import ClassAd, Value
from roost.protocol.rows import Machine, Run

if TYPE_CHECKING:
    from roost.client.views import Views


def slot_ads(views: "Views") -> list[ClassAd]:
    """For each machine that is present, a partitionable slot with what is free, then a dynamic slot a run."""
    position = views.position()
    return make_slots(views.machines(at=position), views.runs(live=True, at=position))


def make_slots(machines: Iterable[Machine], live_runs: Iterable[Run]) -> list[ClassAd]:
    runs_on: dict[str, list[Run]] = {}
    for run in sorted(live_runs, key=lambda run: run.slot):
        # Local and scheduler jobs take no slot.
        if run.slot:
            runs_on.setdefault(run.machine, []).append(run)
    ads = []
    for machine in machines:
        if machine.present:
            runs = runs_on.get(machine.machine, [])
            shared = ClassAd.from_stored(machine.attributes)
            now = int(time.time())
            shared.update(
                MyCurrentTime=now, LastHeardFrom=now, DaemonStartTime=int(machine.since.timestamp())
            )
            ads.append(ClassAd(_partitionable(machine, runs), shared))
            ads += [ClassAd(_dynamic(run, shared), shared) for run in runs]
    return ads


def _partitionable(machine: Machine, runs: list[Run]) -> dict[str, Value]:
    since, is_drained = int(machine.since.timestamp()), machine.drain_reason is not None
    return {
        "SlotType": "Partitionable",
        "PartitionableSlot": True,
        "State": "Drained" if is_drained else "Unclaimed",
        "Activity": "Retiring" if is_drained and runs else "Idle",
        "EnteredCurrentState": since,
        "EnteredCurrentActivity": since,
        "Cpus": machine.free_cpus,
        "Memory": machine.free_memory_mb,
        "Disk": machine.free_disk_kb,
        **({"GPUs": machine.free_gpus} if machine.gpus else {}),
        "NumDynamicSlots": len(runs),
        "ChildName": [slot_name(run.machine, run.slot) for run in runs],
        "ChildState": ["Claimed" for _ in runs],
        "ChildActivity": [_activity(run) for run in runs],
        "ChildCpus": [run.cpus for run in runs],
        "ChildMemory": [run.memory_mb for run in runs],
        "ChildDisk": [run.disk_kb for run in runs],
    }


def _dynamic(run: Run, machine: ClassAd) -> dict[str, Value]:
    since = int(run.matched_at.timestamp())
    user = f"{run.owner}@{machine.get('UidDomain', run.machine)}"
    amounts = {"Cpus": run.cpus, "Memory": run.memory_mb, "Disk": run.disk_kb}
    return {
        "Name": slot_name(run.machine, run.slot),
        "SlotType": "Dynamic",
        "DynamicSlot": True,
        "DSlotId": run.slot,
        "State": "Claimed",
        "Activity": _activity(run),
        "EnteredCurrentState": since,
        "EnteredCurrentActivity": since,
        "JobStart": since,
        "JobId": f"{run.cluster}.{run.proc}",
        "RemoteOwner": user,
        "RemoteUser": user,
        **(
            {"GPUs": len(run.gpus or ()), "AssignedGPUs": ",".join(run.gpus or ())}
            if machine.get("GPUs")
            else {}
        ),
        **amounts,
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
    }


def _activity(run: Run) -> str:
    return "Suspended" if run.phase == "suspended" else "Busy"
