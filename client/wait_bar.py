"""The bar of `wait`: the jobs that have ended or, for workflows, the nodes that are done."""

import contextlib
from collections.abc import AsyncIterator

from roost.client.progress import ProgressBar
from roost.client.views import AsyncViews
from roost.events.errors import RoostError
from roost.protocol import waiting
from roost.protocol.commands import Progress
from roost.protocol.rows import Workflow
from roost.protocol.selection import JobIds

# A wait must go on while the views are away.
VIEWS_PATIENCE_S = 1

_OF_WORKFLOWS = ("queued", "ready", "waiting", "failed", "futile", "held_jobs")


async def follow(
    views: AsyncViews, jobs: JobIds | None, updates: AsyncIterator[Progress], enabled: bool
) -> Progress:
    """Returns the last of the updates. The views are asked only for a bar that is drawn."""
    most_left, named = 0, None
    workflows: list[Workflow] = []
    with ProgressBar(enabled=enabled) as bar:
        async for progress in updates:
            most_left = max(most_left, progress.remaining)
            if not (bar.is_shown if progress.settled else bar.is_due):
                continue
            if jobs is not None and (named is None or workflows):
                with contextlib.suppress(TimeoutError, RoostError):
                    async with waiting.timeout(VIEWS_PATIENCE_S):
                        size = named or sum(row.jobs for row in await views.summary(jobs, scope="all"))
                        found = await views.workflows(jobs)
                        named, workflows = size, found if len(found) == size else []
            if workflows:
                done = sum(each.done for each in workflows)
                total = sum(each.goal or each.nodes for each in workflows)
                bar.update(done, total, _counts(workflows, *_OF_WORKFLOWS))
            else:
                total = max(most_left, named or 0)
                bar.update(total - progress.remaining, total, _counts([progress], "running", "idle", "held"))
    return progress


def _counts(rows: list[Workflow] | list[Progress], *names: str) -> str:
    sums = {name: sum(getattr(row, name) for row in rows) for name in names}
    return ", ".join(f"{number} {name.replace('_', ' ')}" for name, number in sums.items() if number)
