"""Machines and live runs, as the slot ads that HTCondor's collector would hold."""

import contextlib
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from roost.events.errors import RoostError
from roost.events.facts import slot_name
from roost.formats.classad import UNDEFINED, ClassAd, Value
from roost.protocol.rows import Machine, Run
from roost.protocol.sharing import MachineDetail

if TYPE_CHECKING:
    from roost.client.pool import Client

# Only the scheduler knows the load, and the rest is worth showing without it.
LIVE_PATIENCE_S = 3
_OF_CHILDREN = ("Name", "State", "Activity", "Cpus", "Memory", "Disk", "EnteredCurrentState", "RemoteUser")


def slot_ads(client: "Client") -> list[ClassAd]:
    """For each machine that is present, a partitionable slot with what is free, then a dynamic slot a run."""
    position, details = client.position(), list[MachineDetail]()
    with contextlib.suppress(RoostError, TimeoutError):
        details += client.inspect_machines(timeout_s=LIVE_PATIENCE_S)
    return make_slots(client.machines(at=position), client.runs(live=True, at=position), details)


def make_slots(
    machines: Iterable[Machine], live_runs: Iterable[Run], details: Iterable[MachineDetail] = ()
) -> list[ClassAd]:
    live = {each.machine: each for each in details}
    runs_on: dict[str, list[Run]] = {}
    for run in sorted(live_runs, key=lambda run: run.slot):
        # Local and scheduler jobs take no slot.
        if run.slot:
            runs_on.setdefault(run.machine, []).append(run)
    ads = []
    for machine in machines:
        if machine.present:
            runs = runs_on.get(machine.machine, [])
            detail = live.get(machine.machine)
            shared = ClassAd.from_stored({**machine.attributes, **(detail.live_attributes if detail else {})})
            used = {run.job: run.used for run in detail.runs} if detail else {}
            now = int(time.time())
            shared.update(
                MyCurrentTime=now, LastHeardFrom=now, DaemonStartTime=int(machine.since.timestamp())
            )
            shared["TotalSlots"] = len(runs) + 1
            if machine.drain_reason is not None:
                shared.update(Draining=True, DrainReason=machine.drain_reason)
            children = [
                _dynamic(run, shared) | _usage(used.get(f"{run.cluster}.{run.proc}", {})) for run in runs
            ]
            ads += [ClassAd(own, shared) for own in (_partitionable(machine, children), *children)]
    return ads


def _partitionable(machine: Machine, children: list[dict[str, Value]]) -> dict[str, Value]:
    since, is_drained = int(machine.since.timestamp()), machine.drain_reason is not None
    return {
        "SlotType": "Partitionable",
        "PartitionableSlot": True,
        "State": "Drained" if is_drained else "Unclaimed",
        "Activity": "Retiring" if is_drained and children else "Idle",
        "EnteredCurrentState": since,
        "EnteredCurrentActivity": since,
        "Cpus": machine.free_cpus,
        "Memory": machine.free_memory_mb,
        "Disk": machine.free_disk_kb,
        **({"GPUs": _plain(machine.free_gpus)} if machine.gpus else {}),
        "SlotWeight": machine.free_cpus,
        "NumDynamicSlots": len(children),
        **{f"Child{name}": [each[name] for each in children] for name in _OF_CHILDREN},
        "ChildRemoteOwner": [each["RemoteOwner"] for each in children],
        "ChildAccountingGroup": [each.get("AccountingGroup", UNDEFINED) for each in children],
    }


def _dynamic(run: Run, machine: ClassAd) -> dict[str, Value]:
    since = int(run.matched_at.timestamp())
    domain = machine.get("UidDomain", run.machine)
    user = f"{run.owner}@{domain}"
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
        **({} if run.account == run.owner else {"AccountingGroup": f"{run.account}@{domain}"}),
        "SlotWeight": run.cpus,
        **(
            {"GPUs": _plain(run.held_gpus), "AssignedGPUs": ",".join(run.gpus or ())}
            if machine.get("GPUs")
            else {}
        ),
        **amounts,
        **{f"TotalSlot{name}": amount for name, amount in amounts.items()},
    }


def _plain(gpus: float) -> int | float:
    """Scripts read a whole number of GPUs as an integer."""
    return gpus if gpus % 1 else int(gpus)


def _usage(used: dict[str, float]) -> dict[str, Value]:
    load = float(used.get("cpus", 0))
    sizes = {"MemoryUsage": int(used["memory_mb"]), "DiskUsage": int(used["disk_kb"])} if used else {}
    return {"LoadAvg": load, "CondorLoadAvg": load, "CpusUsage": load, **sizes}


def _activity(run: Run) -> str:
    return "Suspended" if run.phase == "suspended" else "Busy"
