"""What happens to the pool itself: its machines, who is shut out of it, and its clock."""

from dataclasses import replace

from roost.events import models as ev
from roost.services.model.folds.changes import Handlers
from roost.services.model.pool_state import PoolState
from roost.services.model.run import Machine

applies = Handlers()


@applies(ev.MachineJoined)
def _joined(pool: PoolState, event: ev.MachineJoined, at: float) -> None:
    known = pool.machines.get(event.machine) or Machine(event.machine, event.offer)
    pool.machines[event.machine] = replace(known, offer=event.offer, absent_reason=None, is_silent=False)
    pool.instances.regroup()


@applies(ev.MachineAbsent)
def _absent(pool: PoolState, event: ev.MachineAbsent, at: float) -> None:
    pool.machines[event.machine].absent_reason = event.reason
    pool.machines[event.machine].is_silent = bool(event.silent)
    if event.heard_at:
        pool.machines[event.machine].heard_at = event.heard_at
    pool.instances.regroup()


@applies(ev.MachineLeft)
def _machine_left(pool: PoolState, event: ev.MachineLeft, at: float) -> None:
    del pool.machines[event.machine]


@applies(ev.MachineDrained)
def _drained(pool: PoolState, event: ev.MachineDrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = event.reason
    pool.machines[event.machine].is_to_stop = event.then_stop


@applies(ev.MachineUndrained)
def _undrained(pool: PoolState, event: ev.MachineUndrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = None
    pool.machines[event.machine].is_to_stop = False


@applies(ev.Revoked)
def _revoked(pool: PoolState, event: ev.Revoked, at: float) -> None:
    pool.revoked[event.kind, event.name] = event.by


@applies(ev.Readmitted)
def _readmitted(pool: PoolState, event: ev.Readmitted, at: float) -> None:
    del pool.revoked[event.kind, event.name]


@applies(ev.ClockChecked)
def _clock_checked(pool: PoolState, event: ev.ClockChecked, at: float) -> None:
    if step_s := event.step_s:
        pool.stepped_s += step_s
        for run in pool.runs.values():
            run.shift(step_s, at)
        for machine in pool.machines.values():
            machine.heard_at = machine.heard_at and machine.heard_at + step_s
        for cluster in pool.clusters.values():
            cluster.reserved_at += step_s
