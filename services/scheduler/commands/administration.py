"""Administrators' commands on machines, accounts and reservations, and what follows from them in time."""

from collections.abc import Iterable, Iterator
from typing import Any

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.errors import RefusedError
from roost.protocol import sharing
from roost.protocol.commands import MAX_REASON_CHARS
from roost.services.model.matching import admission
from roost.services.model.run import Machine
from roost.services.model.world import World
from roost.services.scheduler.machines import contact
from roost.services.scheduler.runs import preemption

MAX_NAME_CHARS = 255


def find_machine(world: World, name: str) -> Machine:
    if name not in world.pool.machines:
        raise RefusedError(f"there is no machine {name[:MAX_NAME_CHARS]}; `roost status` lists them")
    return world.pool.machines[name]


def act_on_machine(world: World, command: sharing.ActOnMachine, user: str, now: float) -> Iterable[ev.Event]:
    if command.machine is not None and command.action == "give up":
        return _give_up(world, find_machine(world, command.machine), command.reason, user, now)
    if command.machine is not None:
        return _act_on(world, find_machine(world, command.machine), command, user, now)
    if command.action not in ("drain", "undrain", "stop"):
        raise RefusedError(f"name the machine to {command.action}")
    concerned = [
        machine
        for machine in world.pool.machines.values()
        if (machine.drain_reason or command.action != "undrain")
        and (machine.absent_reason is None or command.action != "stop")
    ]
    return [event for machine in concerned for event in _act_on(world, machine, command, user, now)]


def _give_up(world: World, machine: Machine, why: str | None, user: str, now: float) -> Iterator[ev.Event]:
    if machine.absent_reason is None:
        raise RefusedError(f"{machine.name} is not absent; `roost machine drain --evict` moves its runs")
    because = f": {why[:MAX_REASON_CHARS]}" if why else ""
    yield from contact.give_up_runs(
        world.pool, machine, f"{machine.name} was given up{because} (by user {user})", now
    )


def _act_on(
    world: World, machine: Machine, command: sharing.ActOnMachine, user: str, now: float
) -> list[ev.Event]:
    reason = f"{(command.reason or command.action)[:MAX_REASON_CHARS]} (by user {user})"
    scope = _scope(world, command)
    about: dict[str, Any] = {"occurred_at": now, "machine": machine.name, "by": user}
    match command.action:
        case "drain" | "stop":
            stops, why = command.action == "stop", f"its machine was drained: {reason}"
            drained = ev.MachineDrained(**about, reason=reason, then_stop=stops)
            runs = [run for run in machine.runs.values() if command.evict and not run.is_leaving]
            return [drained, *(preemption.evict_gently(run, why, user, now) for run in runs)]
        case "undrain" if machine.drain_reason is not None:
            return [ev.MachineUndrained(**about)]
        case "quarantine":
            return [ev.MachineQuarantined(**about, scope=scope, reason=reason)]
        case "lift" | "trust":
            quarantines = world.healths.of(machine.name).quarantines
            lifted = [each for each in quarantines if scope in (each, ev.Scope())]
            if command.action == "lift" and not lifted:
                raise RefusedError(f"{machine.name} has no such quarantine")
            trusted = [ev.MachineTrusted(**about, trusted=True)] if command.action == "trust" else []
            return [*(ev.QuarantineLifted(**about, scope=each, reason=reason) for each in lifted), *trusted]
        case "distrust":
            return [ev.MachineTrusted(**about, trusted=False)]
    raise RefusedError(f"{machine.name} is not drained")


def set_account(world: World, command: sharing.SetAccount, user: str, now: float) -> list[ev.Event]:
    _check_name(command.account)
    if command.action == "reset":
        if command.account not in world.accounts.ledgers:
            raise RefusedError(f"no account {command.account} has used the pool; `roost users` lists them")
        return [ev.UsageReset(occurred_at=now, account=command.account, by=user)]
    if command.factor is not None and not 0 < command.factor <= 1e12:
        raise RefusedError("a factor must be above 0, and 1e12 at most")
    return [ev.FactorSet(occurred_at=now, account=command.account, factor=command.factor, by=user)]


def reserve(world: World, command: sharing.ReserveMachines, user: str, now: float) -> ev.MachinesReserved:
    _check_name(command.holder)
    names = [find_machine(world, name).name for name in dict.fromkeys(command.machines)]
    if not names or not 0 <= command.start < command.end < 1e11 or command.end <= now:
        raise RefusedError(
            "a reservation needs a machine, and an end that is after its start and not yet past"
        )
    for other in world.claims.reservations.values():
        both = set(names) & set(other.machines)
        if both and command.start < other.end and other.start < command.end:
            raise RefusedError(
                f"reservation {other.reservation} has {min(both)} at that time, for {other.holder}"
            )
    return ev.MachinesReserved(
        occurred_at=now,
        reservation=world.claims.next_reservation,
        machines=names,
        holder=command.holder,
        start=command.start,
        end=command.end,
        by=user,
    )


def cancel(world: World, command: sharing.CancelReservation, user: str, now: float) -> list[ev.Event]:
    if command.reservation not in world.claims.reservations:
        raise RefusedError(f"there is no reservation {command.reservation}")
    return [ev.ReservationEnded(occurred_at=now, reservation=command.reservation, by=user)]


def describe(reserved: ev.MachinesReserved) -> sharing.Reservation:
    return sharing.Reservation(
        reserved.reservation, reserved.holder, reserved.start, reserved.end, reserved.machines
    )


def keep_reservations(world: World, now: float) -> Iterator[ev.Event]:
    for reserved in list(world.claims.reservations.values()):
        if now >= reserved.end:
            yield ev.ReservationEnded(occurred_at=now, reservation=reserved.reservation, by=BY_POOL)
        elif now >= reserved.start:
            its_machines = filter(None, map(world.pool.machines.get, reserved.machines))
            for run in [run for machine in its_machines for run in machine.runs.values()]:
                holds_room = run.match.slot and not run.is_leaving
                if holds_room and not admission.is_holder(reserved, run.owner, run.account):
                    yield preemption.evict_gently(
                        run, f"its machine is reserved for {reserved.holder}", BY_POOL, now
                    )


def _scope(world: World, command: sharing.ActOnMachine) -> ev.Scope:
    if command.cluster is None:
        return ev.Scope(owner=command.owner and command.owner[:MAX_NAME_CHARS])
    if command.cluster not in world.pool.clusters:
        raise RefusedError(f"cluster {command.cluster} is not in the queue")
    return ev.Scope(owner=world.pool.clusters[command.cluster].owner, cluster=command.cluster)


def _check_name(name: str) -> None:
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise RefusedError(f"an account's name has from 1 to {MAX_NAME_CHARS} characters")
