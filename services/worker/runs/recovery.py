"""What a worker makes of the records that an earlier one left."""

import logging
from collections.abc import Collection

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.orders import RunId
from roost.services.worker.runs.records import EarlyLosses, Position, Records, RunRecord
from roost.services.worker.runs.run import Ending

# A job is held when this many keepers in a row have died within this time of taking it up.
MAX_EARLY_LOSSES, EARLY_S = 5, 60

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(self, folder: str, journal: Records, machine: str) -> None:
        self._folder, self._journal, self._machine = folder, journal, machine
        # When the processes of each tag were found alive, by the monotonic clock.
        self.seen_at: dict[int, float] = {}
        self.discarded: list[RunRecord] = []

    def catch_up(self, stored_through: float | None, own_through: float) -> None:
        """Take in how far the log has the reports: under the journal's name for the machine, and today's."""
        journal = self._journal
        if stored_through is None:
            if journal.runs or journal.unsent:
                logger.warning(
                    "the log is not the one that the journal in %s was written for: the pool is new, or was "
                    "restored. The journal's %d run(s) and its reports are dropped",
                    *(self._folder, len(journal.runs)),
                )
            self._discard({*journal.runs, *(report.run_id for report in journal.unsent)})
            journal.position, journal.early_losses = Position(), EarlyLosses()
            journal.last_report_time = 0.0
        else:
            # A journal of the first release names no commit, and may leave out reports that are stored.
            is_behind = (
                journal.position.commit and max(stored_through, own_through) > journal.last_report_time
            )
            if doubtful := {each.id for each in self.unended() if is_behind or each.is_doubtful}:
                logger.warning(
                    "%d run(s) are lost, since the journal lacks part of their history", len(doubtful)
                )
                self._discard(doubtful)
            journal.stored(journal.position.machine or self._machine, stored_through)
        journal.stored(self._machine, own_through)

    def lost(self, keeper: str, has_scratch: bool, told_of: Collection[int] = ()) -> dict[RunRecord, str]:
        """The runs that cannot go on, each with the reason. A former keeper holds the tags it told of."""
        reasons = {
            each: self._why_lost(
                each, each.taken_up.keeper == keeper or each.taken_up.tag in told_of, has_scratch
            )
            for each in self.unended()
        }
        return {each: why for each, why in reasons.items() if why}

    def endings(self, lost: dict[RunRecord, str], keeper: str) -> dict[RunId, Ending]:
        """Ask once their processes are gone."""
        losses = self._count_early_losses([each for each in lost if each.taken_up.keeper != keeper])
        reason = (
            f"The keeper of {self._machine}, which starts its jobs, died or the machine restarted "
            f"soon after each of this job's last {MAX_EARLY_LOSSES} starts. See that worker's log."
        )
        held = {"reason": reason, "code": holds.FAILED_TO_CREATE_PROCESS}
        return {
            each.id: Ending(ev.RunFailed, held, self._last_alive(each))
            if losses.get(each.id[:2], 0) >= MAX_EARLY_LOSSES
            else Ending(ev.RunLost, {"reason": why}, self._last_alive(each))
            for each, why in lost.items()
        }

    def _why_lost(self, record: RunRecord, is_kept: bool, has_scratch: bool) -> str | None:
        if not is_kept:
            return "the machine restarted or the worker's keeper died"
        if record.taken_up.order.match.machine != self._machine:
            return f"the machine was renamed to {self._machine}"
        return None if has_scratch else "the worker's scratch folders were deleted"

    def _count_early_losses(self, orphaned: list[RunRecord]) -> dict[tuple[int, int], int]:
        earlier = dict(self._journal.early_losses.jobs)
        counts = {
            each.id[:2]: earlier.get(each.id[:2], 0) + 1
            for each in orphaned
            if self._last_alive(each) - each.taken_up.monotonic_s < EARLY_S
        }
        if orphaned:
            going_on = [(job, count) for job, count in counts.items() if count < MAX_EARLY_LOSSES]
            self._journal.early_losses = EarlyLosses(jobs=going_on)
        return counts

    def _last_alive(self, record: RunRecord) -> float:
        """By the monotonic clock of the boot in which it ran."""
        taken_up, alive = record.taken_up, self._journal.alive
        noted = alive.monotonic_s if alive and alive.keeper == taken_up.keeper else 0.0
        return max(taken_up.monotonic_s, noted, self.seen_at.get(taken_up.tag, 0.0))

    def discard_unended(self) -> None:
        self._discard({each.id for each in self.unended()})

    def _discard(self, run_ids: set[RunId]) -> None:
        self.discarded += [record for run_id, record in self._journal.runs.items() if run_id in run_ids]
        self._journal.discard(run_ids)

    def unended(self) -> list[RunRecord]:
        return [record for record in self._journal.runs.values() if not record.has_ended]
