"""Keeping the scheduler and each worker in step, through heartbeats and orders."""

import math
from collections.abc import Iterator

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.protocol.orders import QUICKEST_HEARTBEAT_S, Contact, Forwarded, Heartbeat, Start
from roost.services.model.pool import Pool
from roost.services.model.run import Machine, Run
from roost.services.scheduler.jobs.changes import about_run
from roost.services.scheduler.runs import outcomes

ABSENT_AFTER_HEARTBEATS = 4
# For the whole pool. Beyond it, each machine is asked to beat more slowly.
HEARTBEATS_PER_S = 200
# The worker's lease starts a little after ours, and it must kill the runs before they are given up.
LEASE_MARGIN_S = 15


def pace_s(pool: Pool) -> float:
    present = sum(machine.absent_reason is None for machine in pool.machines.values())
    return max(QUICKEST_HEARTBEAT_S, present / HEARTBEATS_PER_S)


def note_live_values(machine: Machine, heartbeat: Heartbeat, now: float) -> set[str]:
    """Returns the names of the attributes that have changed, in lower case."""
    machine.is_heard, machine.heartbeat_s, machine.used = True, heartbeat.every_s, dict(heartbeat.used)
    machine.heard_at, machine.ended = now, heartbeat.runs - machine.used.keys()
    if machine.live_attributes == heartbeat.live_attributes:
        return set()
    changed = machine.live_attributes.items() ^ heartbeat.live_attributes.items()
    machine.set_live_attributes(heartbeat.live_attributes)
    return {name.lower() for name, _ in changed}


def heard(pool: Pool, heartbeat: Heartbeat, now: float) -> Iterator[ev.Event]:
    known = pool.machines.get(heartbeat.machine)
    if ("machine", heartbeat.machine) in pool.revoked:
        return
    if heartbeat.stopping:
        if known and (known.absent_reason is None or known.is_silent):
            why = f": {known.drain_reason}" if known.is_to_stop else ""
            yield ev.MachineAbsent(occurred_at=now, machine=known.name, reason=f"its worker was stopped{why}")
        if known and known.is_to_stop:
            # Whoever starts it again wants it to work.
            yield ev.MachineUndrained(occurred_at=now, machine=known.name, by=BY_POOL)
    elif heartbeat.unfit:
        if known is None:
            yield ev.MachineJoined(occurred_at=now, machine=heartbeat.machine, offer=heartbeat.offer)
        if known is None or known.absent_reason != heartbeat.unfit:
            yield ev.MachineAbsent(occurred_at=now, machine=heartbeat.machine, reason=heartbeat.unfit)
    elif known is None or known.absent_reason is not None or known.offer != heartbeat.offer:
        yield ev.MachineJoined(occurred_at=now, machine=heartbeat.machine, offer=heartbeat.offer)


def why_revoked(pool: Pool, machine: str) -> str | None:
    by = pool.revoked.get(("machine", machine))
    return by and f"it was revoked (by user {by})"


def not_heard(
    pool: Pool, machine: Machine, silence_s: float, lease_s: float, every_s: float, now: float
) -> Iterator[ev.Event]:
    revocation = why_revoked(pool, machine.name)
    # One that is absent for a full disk may still have runs, whose apps must hear that they are out of reach.
    is_news = machine.absent_reason is None or (machine.runs and not machine.is_silent)
    # It may still keep a slower pace than is now asked for.
    if is_news and silence_s > ABSENT_AFTER_HEARTBEATS * max(every_s, machine.heartbeat_s):
        yield ev.MachineAbsent(
            occurred_at=now,
            machine=machine.name,
            reason=revocation or "its worker fell silent",
            silent=True,
            heard_at=machine.heard_at or None,
        )
    if silence_s > lease_s + LEASE_MARGIN_S + (0 if revocation else _outlives_lease_s(machine)):
        reason = f"{machine.name} was silent for longer than the lease of {lease_s:g} s"
        yield from give_up_runs(pool, machine, f"{reason}: {revocation}" if revocation else reason, now)


def _outlives_lease_s(machine: Machine) -> float:
    """Nothing but its link ends a Slurm job, and no other machine could take it."""
    if machine.link is None:
        return 0.0
    return math.inf if machine.link.outlives_lease_s is None else machine.link.outlives_lease_s


def give_up_runs(
    pool: Pool, machine: Machine, reason: str, now: float, outcome: ev.Outcome = "lost"
) -> Iterator[ev.Event]:
    # Those that wait first, or each would be given the slot in turn.
    for run in reversed(machine.all_runs()):
        if run.final_report is None:
            yield from outcomes.give_up(pool, run, outcome, reason, now)


def start_order(pool: Pool, run: Run) -> Start:
    cluster, proc = pool.clusters[run.match.cluster], run.match.proc
    environment = cluster.part(proc).environment
    return Start(
        match=run.match,
        job=cluster.stored_ad(proc),
        environment=environment,
        accepted_before=run.status != "matched",
        health=cluster.instance.health if cluster.instance else None,
    )


def reconcile(
    pool: Pool, heartbeat: Heartbeat, lease_s: float, every_s: float
) -> Iterator[Start | Forwarded | Contact]:
    """The orders that the worker would need if it had missed every earlier one."""
    machine = pool.machines.get(heartbeat.machine)
    live = {run.match.run_id: run for run in machine.all_runs()} if machine else {}
    known = set(heartbeat.runs)
    suspended = [run_id for run_id, run in live.items() if run.is_told_to_freeze]
    # First, so that the room of closed runs is free before it is needed.
    yield Contact(
        closed=[run_id for run_id in heartbeat.runs if run_id not in live],
        suspended=suspended,
        lease_s=lease_s,
        heartbeat_sent_at=heartbeat.sent_at,
        stop=bool(machine and machine.is_to_stop and not live),
        every_s=every_s,
    )
    for run_id, run in live.items():
        if run.final_report is None:
            if run_id not in known:
                yield start_order(pool, run)
            if run.cleared and run.started_at is None:
                yield ev.RunCleared(**about_run(run, run.matched_at))
            if run.eviction:
                yield run.eviction
