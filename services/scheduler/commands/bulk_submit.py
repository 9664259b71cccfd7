"""Taking small submissions in at one go. All are checked before the first makes an event."""

from collections.abc import Generator
from dataclasses import replace

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol import commands
from roost.protocol.calls import Caller
from roost.protocol.commands import MAX_SMALL_JOBS
from roost.services.model.world import World
from roost.services.scheduler.commands import submissions, urls


def submit(
    world: World, command: commands.BulkSubmit, caller: Caller, now: float
) -> Generator[ev.Event, None, list[int | None]]:
    """Returns their clusters. Each event must be applied before the next is asked for."""
    pool, bulk, clusters = world.pool, command.submissions, []
    if len(bulk) > 1:
        _check_together(world, bulk, caller)
    for small, described in [(small, _checked(world, small, caller, now)) for small in bulk]:
        events, number = submissions.reserve(pool, small.reserve, caller, now)
        clusters.append(number)
        yield from events
        if described and number is not None:
            yield described.model_copy(update={"cluster": number})
            yield from submissions.submit(pool, replace(small.submit, cluster=number), caller.user, now)
    return clusters


def _check_together(world: World, bulk: list[commands.SmallSubmission], caller: Caller) -> None:
    """Several may take more than one commit, and only a node's step makes a repeat harmless then."""
    if not all(small.reserve.for_node for small in bulk):
        raise RefusedError("only a workflow's nodes may be submitted together")
    count = sum(small.describe.count for small in bulk)
    if world.pool.jobs_by_owner[caller.user] + count > world.settings.max_jobs_per_user:
        raise RefusedError("together they pass `scheduler.max_jobs_per_user`")


def _checked(world: World, small: commands.SmallSubmission, caller: Caller, now: float) -> ev.Event | None:
    """Its description, unless it has been submitted already."""
    describe = small.describe
    if describe.cluster or describe.part or describe.environment is not None:
        raise RefusedError("a submission in one call has one part, and neither a number nor an environment")
    if describe.count > MAX_SMALL_JOBS:
        raise RefusedError(f"a submission in one call has at most {MAX_SMALL_JOBS:,} jobs")
    if submissions.reserve(world.pool, small.reserve, caller, now)[1] is None:
        return None
    urls.check_schemes(world, describe)
    submissions.first_admitted(small.submit, describe.count)
    return submissions.described(world.pool, describe, 0, world.settings, caller.user, now)
