"""What a worker makes of the journal and the processes that an earlier one left."""

import logging
import time
from pathlib import Path
from typing import Any

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.orders import RunId
from roost.services.platform import processes, tags
from roost.services.worker.journal import EarlyLosses, Journal, Position, Story
from roost.services.worker.process.keeper_link import KeeperLink

# A job is held when this many keepers in a row have died within this time of taking it up.
MAX_EARLY_LOSSES, EARLY_S = 5, 60

Ending = tuple[type[ev.FinalReport], dict[str, Any]]

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(self, folder: Path, journal: Journal, machine: str) -> None:
        self._folder, self._journal, self._machine = folder, journal, machine
        self._family = tags.Family(folder)
        self._seen_at: dict[int, float] = {}
        self.discarded: list[Story] = []

    async def kill_orphans(self) -> None:
        """With the keeper gone nobody holds the lease, and the broker may be away for longer than that."""
        if not KeeperLink.is_there(self._folder):
            await self._kill({each.taken_up.tag for each in self._unended()}, spared=set())

    def catch_up(self, stored_through: float | None, own_through: float) -> None:
        """Take in how far the log has the reports: under the journal's name for the machine, and today's."""
        journal = self._journal
        if stored_through is None:
            if journal.stories or journal.unsent:
                logger.warning(
                    "the log is not the one that the journal in %s was written for: the pool is new, or was "
                    "restored. The journal's %d run(s) and its reports are dropped",
                    *(self._folder, len(journal.stories)),
                )
            self._discard({*journal.stories, *(report.run_id for report in journal.unsent)})
            journal.position, journal.early_losses = Position(), EarlyLosses()
            journal.last_report_time = 0.0
        else:
            # A journal of the first release names no commit, and may leave out reports that are stored.
            is_behind = (
                journal.position.commit and max(stored_through, own_through) > journal.last_report_time
            )
            if doubtful := {_id(each) for each in self._unended() if is_behind or each.is_doubtful}:
                logger.warning(
                    "%d run(s) are lost, since the journal lacks part of their story", len(doubtful)
                )
                self._discard(doubtful)
            journal.stored(journal.position.machine or self._machine, stored_through)
        journal.stored(self._machine, own_through)

    async def end_what_cannot_go_on(self, keeper: KeeperLink, has_scratch: bool) -> dict[RunId, Ending]:
        """Kill every process but those of the runs that go on. Returns how the journal's other runs ended."""
        reasons = {_id(each): self._why_lost(each, keeper.identity, has_scratch) for each in self._unended()}
        lost = [each for each in self._unended() if reasons[_id(each)]]
        kept = {each.taken_up.tag for each in self._journal.stories.values() if not reasons.get(_id(each))}
        known = {each.taken_up.tag for each in (*lost, *self.discarded)}
        limits = {tags.limit_under(self._family.keeper, tag) if tags.is_group(tag) else tag for tag in kept}
        await self._kill(
            known | {notice["tag"] for notice in keeper.earlier_notices} - kept,
            spared={self._family.keeper, *limits, *(tag + tags.HOOKS for tag in kept)},
        )
        losses = self._count_early_losses([each for each in lost if each.taken_up.keeper != keeper.identity])
        endings: dict[RunId, Ending] = {}
        for story in lost:
            fields = {"moment": self._last_alive(story), "reason": reasons[_id(story)]}
            endings[_id(story)] = ev.RunLost, fields
            if losses.get(_id(story)[:2], 0) >= MAX_EARLY_LOSSES:
                reason = (
                    f"The keeper of {self._machine}, which starts its jobs, died or the machine restarted "
                    f"soon after each of this job's last {MAX_EARLY_LOSSES} starts. See that worker's log."
                )
                fields |= {"reason": reason, "code": holds.FAILED_TO_CREATE_PROCESS}
                endings[_id(story)] = ev.RunFailed, fields
        return endings

    def _why_lost(self, story: Story, keeper: str, has_scratch: bool) -> str | None:
        if story.taken_up.keeper != keeper:
            return "the machine restarted or the worker's keeper died"
        if story.taken_up.order.match.machine != self._machine:
            return f"the machine was renamed to {self._machine}"
        return None if has_scratch else "the worker's scratch folders were deleted"

    def _count_early_losses(self, orphaned: list[Story]) -> dict[tuple[int, int], int]:
        earlier = dict(self._journal.early_losses.jobs)
        counts = {
            _id(each)[:2]: earlier.get(_id(each)[:2], 0) + 1
            for each in orphaned
            if self._last_alive(each) - each.taken_up.monotonic_s < EARLY_S
        }
        if orphaned:
            going_on = [(job, count) for job, count in counts.items() if count < MAX_EARLY_LOSSES]
            self._journal.early_losses = EarlyLosses(jobs=going_on)
        return counts

    def _last_alive(self, story: Story) -> float:
        """By the monotonic clock of the boot in which it ran."""
        taken_up, alive = story.taken_up, self._journal.alive
        noted = alive.monotonic_s if alive and alive.keeper == taken_up.keeper else 0.0
        return max(taken_up.monotonic_s, noted, self._seen_at.get(taken_up.tag, 0.0))

    async def _kill(self, tagged: set[int], spared: set[int]) -> None:
        found = tags.find(tagged)
        self._seen_at |= {tag: time.monotonic() for tag, pids in found.items() if processes.living(pids)}
        await processes.kill_all(tagged | {tag + tags.HOOKS for tag in tagged})
        await processes.kill_family(self._family, spared)

    def _discard(self, run_ids: set[RunId]) -> None:
        self.discarded += [story for run_id, story in self._journal.stories.items() if run_id in run_ids]
        self._journal.discard(run_ids)

    def _unended(self) -> list[Story]:
        return [story for story in self._journal.stories.values() if not story.has_ended]


def _id(story: Story) -> RunId:
    return story.taken_up.order.match.run_id
