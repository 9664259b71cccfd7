"""Taking small submissions in at one go. All are checked before the first makes an event."""

from collections.abc import Iterator
from dataclasses import replace

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.calls import Caller
from roost.protocol.commands import MAX_JOBS_IN_WHOLE
from roost.services.model.world import World
from roost.services.scheduler.commands import submissions


def submit(
    world: World, command: commands.SubmitWhole, caller: Caller, now: float, clusters: list[int | None]
) -> Iterator[ev.Event]:
    """Adds to `clusters` as it goes. Each event must be applied before the next is asked for."""
    pool, wholes = world.pool, command.submissions
    if len(wholes) > 1:
        _check_together(world, wholes, caller)
    for whole, described in [(whole, _checked(world, whole, caller, now)) for whole in wholes]:
        events, number = submissions.reserve(pool, whole.reserve, caller, now)
        clusters.append(number)
        yield from events
        if described and number is not None:
            yield described.model_copy(update={"cluster": number})
            yield from submissions.submit(pool, replace(whole.submit, cluster=number), caller.user, now)


def _check_together(world: World, wholes: list[commands.Whole], caller: Caller) -> None:
    """Several may take more than one commit, and only a node's step makes a repeat harmless then."""
    if not all(whole.reserve.for_node for whole in wholes):
        raise RefusedError("only a workflow's nodes may be submitted together")
    count = sum(whole.describe.count for whole in wholes)
    if world.pool.jobs_by_owner[caller.user] + count > world.settings.max_jobs_per_user:
        raise RefusedError("together they pass `scheduler.max_jobs_per_user`")


def _checked(world: World, whole: commands.Whole, caller: Caller, now: float) -> ev.Event | None:
    """Its description, unless it has been submitted already."""
    describe = whole.describe
    if describe.cluster or describe.part or describe.environment is not None:
        raise RefusedError("a whole submission has one part, and neither a number nor an environment")
    if describe.count > MAX_JOBS_IN_WHOLE:
        raise RefusedError(f"a whole submission has at most {MAX_JOBS_IN_WHOLE:,} jobs")
    if submissions.reserve(world.pool, whole.reserve, caller, now)[1] is None:
        return None
    submissions.first_admitted(whole.submit, describe.count)
    return submissions.described(world.pool, describe, 0, world.settings, caller.user, now)
