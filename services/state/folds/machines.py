"""Machines join, leave and are drained."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from roost.events import models as ev
from roost.services.state.folds.steps import applies
from roost.services.state.run import Machine

if TYPE_CHECKING:
    from roost.services.state.pool import Pool


@applies(ev.MachineJoined)
def _joined(pool: Pool, event: ev.MachineJoined, at: float) -> None:
    known = pool.machines.get(event.machine) or Machine(event.machine, event.offer)
    pool.machines[event.machine] = replace(known, offer=event.offer, absent_reason=None, is_silent=False)
    pool.instances.regroup()


@applies(ev.MachineAbsent)
def _absent(pool: Pool, event: ev.MachineAbsent, at: float) -> None:
    pool.machines[event.machine].absent_reason = event.reason
    pool.machines[event.machine].is_silent = bool(event.silent)
    pool.instances.regroup()


@applies(ev.MachineLeft)
def _machine_left(pool: Pool, event: ev.MachineLeft, at: float) -> None:
    del pool.machines[event.machine]


@applies(ev.MachineDrained)
def _drained(pool: Pool, event: ev.MachineDrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = event.reason
    pool.machines[event.machine].is_to_stop = event.then_stop


@applies(ev.MachineUndrained)
def _undrained(pool: Pool, event: ev.MachineUndrained, at: float) -> None:
    pool.machines[event.machine].drain_reason = None
    pool.machines[event.machine].is_to_stop = False
