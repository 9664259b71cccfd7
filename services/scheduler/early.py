"""Matching short jobs early, so that a slot never waits for the log between two of them.

An early match lines up behind a run of its own cluster, in the same slot and with the same share, so it can
over-commit nothing. The worker starts it when the run ahead has ended, and declines it if that takes long.
No other job is passed over: the job must be first in line, with no other account waiting.
"""

from collections.abc import Iterable, Iterator

from roost.events import models as ev
from roost.services.scheduler import admission, changes, placing, policy
from roost.services.scheduler.changes import about_run
from roost.services.scheduler.matching import Matcher
from roost.services.scheduler.stretches import Stretch
from roost.services.scheduler.world import World
from roost.services.state.pool import Pool
from roost.services.state.run import Machine, Run

# A cluster is seen to be short once so many of its runs in a row were.
SHORT_RUNS = 8
MAX_IN_LINE = 24
# A line holds this many times `short_run` of work, which is how long a newcomer may wait for the slot.
LINE_IN_SHORT_RUNS = 4

_PLAIN_AMOUNTS = {"cpus", "memory_mb", "disk_kb"}


class EarlyMatcher:
    """What it has seen is not in the log: a new scheduler soon sees the same."""

    def __init__(self, world: World, matcher: Matcher) -> None:
        self._world, self._matcher = world, matcher
        self._short_runs: dict[int, int] = {}
        # The slots in which a run of a short cluster has just ended, and how long that took.
        self._turned_over: dict[tuple[str, int], float] = {}

    def note_closed(self, run: Run) -> None:
        report, number = run.final_report, run.match.cluster
        if run.exit and not run.exit.outbox and report and report.elapsed_s < self._world.settings.short_run:
            self._short_runs[number] = self._short_runs.get(number, 0) + 1
            if self._short_runs[number] >= SHORT_RUNS:
                self._turned_over[run.match.machine, run.match.slot] = report.elapsed_s
        else:
            self._short_runs.pop(number, None)

    def forget_finished(self) -> None:
        clusters = self._world.pool.clusters
        self._short_runs = {number: count for number, count in self._short_runs.items() if number in clusters}

    def matches(self, now: float) -> Iterator[ev.Event]:
        """Each event must be applied before the next is asked for."""
        turned_over, self._turned_over = self._turned_over, {}
        if turned_over and not self._world.claims.holds(self._world.pool):
            for (name, slot), took_s in turned_over.items():
                line_s = LINE_IN_SHORT_RUNS * self._world.settings.short_run
                length = min(MAX_IN_LINE, int(line_s / max(took_s, 1e-3)))
                yield from self._fill_line(self._world.pool.machines[name], slot, length, now)

    def _fill_line(self, machine: Machine, slot: int, length: int, now: float) -> Iterator[ev.Event]:
        world = self._world
        ahead = next((run for run in machine.runs.values() if run.match.slot == slot), None)
        if ahead is None or not self._may_be_followed(ahead, machine):
            return
        judged = None
        while len(machine.lines.get(slot, ())) < length and (first := self._matcher.first_in_line(now)):
            applicant, places = first
            number, proc = applicant.job
            if number != ahead.match.cluster or world.pool.clusters[number].facts(proc).runs:
                return
            if applicant.demand is not judged:
                judged, share = applicant.demand, places.on(machine, now)
                is_alike = share and share.amounts == ahead.amounts and not share.fixed_ports
                has_terms = judged.licences or judged.not_before or judged.account != ahead.account
                if not is_alike or has_terms or admission.policy_obstacle(world, applicant, machine, now):
                    return
            yield placing.behind(ahead, proc, now)

    def _may_be_followed(self, ahead: Run, machine: Machine) -> bool:
        match = ahead.match
        return (
            self._short_runs.get(match.cluster, 0) >= SHORT_RUNS
            and ahead.amounts.keys() == _PLAIN_AMOUNTS
            and not (ahead.eviction or ahead.final_report or match.hosts or match.lenders or match.licences)
            and not (self._world.healths.of(machine.name).quarantines or machine.borrower_of(ahead))
            and not self._world.pool.clusters[match.cluster].may_have(*policy.TIMED, "DeferralTime")
        )


def pass_slot_on(machine: Machine, slot: int, now: float) -> ev.SlotTaken | None:
    """To the first in its line, if nothing holds it."""
    if slot not in machine.lines or any(run.match.slot == slot for run in machine.runs.values()):
        return None
    run = machine.lines[slot][0]
    return ev.SlotTaken(**about_run(run, now), stopping=True if run.eviction else None)


def take_back(pool: Pool, jobs: Iterable[Stretch], user: str, now: float) -> Iterator[ev.Event]:
    """A job that is edited while idle must not then run as it was."""
    early = [
        job for job in jobs if (run := changes.live_run(pool, job)) and run.is_early and not run.eviction
    ]
    return changes.evict(pool, early, "evicted", changes.Cause(user, "the job was edited", now))
