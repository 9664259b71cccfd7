"""Which decider carries out each command, and who may give it."""

import itertools
from collections.abc import Iterable
from typing import Any

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands, sharing
from roost.protocol.calls import Caller, Request
from roost.protocol.job_requests import AddNote
from roost.protocol.selection import JobRange
from roost.services.model.cluster import Cluster
from roost.services.model.run import Job
from roost.services.model.world import World
from roost.services.scheduler.commands import administration, control, submissions, urls
from roost.services.scheduler.runs import early_matching, preemption

ADMINISTRATIVE = (
    sharing.ActOnMachine,
    sharing.SetAccount,
    sharing.ReserveMachines,
    sharing.CancelReservation,
)
COMMANDS = (
    commands.Reserve,
    commands.Describe,
    commands.Extend,
    commands.Submit,
    commands.BulkSubmit,
    commands.AddJobs,
    commands.Abandon,
    commands.Act,
    commands.Signal,
    commands.Edit,
    AddNote,
    sharing.Swap,
    *ADMINISTRATIVE,
)


def carry_out(
    world: World, request: Request, caller: Caller, now: float
) -> tuple[Iterable[ev.Event], dict[str, Any] | None]:
    """The events, and the outcome to record; none for parts, whose numbers make a repeat harmless."""
    pool, user = world.pool, caller.user

    def may_change(cluster: Cluster) -> bool:
        return user == cluster.owner or caller.is_administrator

    if isinstance(request, ADMINISTRATIVE):
        caller.require_administrator()
    match request:
        case commands.Reserve():
            events, cluster = submissions.reserve(pool, request, caller, now)
            return events, vars(commands.Reserved(cluster))
        case commands.Describe():
            urls.check_schemes(world, request)
            return submissions.describe(pool, request, world.settings, user, now), None
        case commands.Extend():
            return submissions.extend(pool, request, user, now), None
        case commands.Submit():
            return submissions.submit(pool, request, user, now), {}
        case commands.Abandon():
            return submissions.abandon(pool, request, user, now), {}
        case commands.Act():
            targets = control.Targets(pool, request, may_change, now)
            return control.act(pool, request, targets, user, now), vars(targets.result)
        case commands.Signal():
            targets = control.Targets(pool, request, may_change, now)
            return control.send_signal(pool, request, targets, user, now), vars(targets.result)
        case commands.Edit():
            urls.check_edit(request.attributes)
            targets = control.Targets(pool, request, may_change, now)
            taken_back = (early_matching.take_back(pool, jobs, user, now) for jobs in targets.jobs.values())
            edited = control.edit(request, targets, user, now)
            return itertools.chain(edited, *taken_back), vars(targets.result)
        case AddNote():
            return [control.add_note(pool, request, user, now)], {}
        case sharing.Swap():
            running, queued = (one_job(world, jobs, caller) for jobs in (request.running, request.queued))
            return preemption.swap(world, running, queued, user, now), {}
        case sharing.ActOnMachine():
            return administration.act_on_machine(world, request, user, now), {}
        case sharing.SetAccount():
            return administration.set_account(world, request, user, now), {}
        case sharing.CancelReservation():
            return administration.cancel(world, request, user, now), {}
        case sharing.ReserveMachines():
            reserved = administration.reserve(world, request, user, now)
            return [reserved], vars(administration.describe(reserved))
    raise AssertionError(f"not a command: {request}")


def one_job(world: World, jobs: JobRange, caller: Caller) -> Job:
    found = [
        (cluster, procs)
        for cluster in world.pool.clusters_in(jobs)
        for procs in cluster.queued_ranges(*jobs[2:])
    ]
    if len(found) != 1 or found[0][1][0] != found[0][1][1]:
        raise RefusedError(
            f"{jobs} names {'several jobs' if found else 'no job'} in the queue; name one, as 12.3"
        )
    [(cluster, (proc, _))] = found
    if cluster.owner != caller.user and not caller.is_administrator:
        raise RefusedError(f"job {cluster.number}.{proc} belongs to {cluster.owner}")
    return cluster.number, proc
