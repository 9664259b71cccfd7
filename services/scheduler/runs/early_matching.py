"""Matching short jobs early, so that a slot never waits for the log between two of them.

An early match lines up behind a run of its own family, in the same slot and with the same share, so it can
over-commit nothing but the little disk that outputs take until they have landed. The worker starts it when
the run ahead has ended, and declines it if that takes long.
No other job is passed over: the job must be first in line, with no other account waiting.
A family is a cluster, those nodes of a workflow that have one executable, or the batches in which a cluster
of another pool flocks here.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator

from roost.events import models as ev
from roost.protocol.links import FLOCKED_JOB_ATTRIBUTE
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.services.model.job_families import family_of
from roost.services.model.job_spans import JobSpan
from roost.services.model.matching import admission, placement
from roost.services.model.matching.matcher import Matcher
from roost.services.model.pool import Pool
from roost.services.model.run import Machine, Run
from roost.services.model.world import World
from roost.services.scheduler.jobs import changes, policy
from roost.services.scheduler.jobs.changes import about_run

# A family is seen to be short once so many of its runs in a row were.
SHORT_RUNS = 8
MAX_IN_LINE = 48
MAX_FAMILIES = 10_000
# A line holds this many times `short_run` of work, which is how long a newcomer may wait for the slot.
LINE_IN_SHORT_RUNS = 4

_PLAIN_AMOUNTS = {"cpus", "memory_mb", "disk_kb"}

Family = Hashable


class EarlyMatcher:
    """What it has seen is not in the log: a new scheduler soon sees the same."""

    def __init__(self, world: World, matcher: Matcher) -> None:
        self._world, self._matcher = world, matcher
        # The family that was heard of last is at the end.
        self._short_runs: OrderedDict[Family, int] = OrderedDict()
        # The slots in which a run of a short family has just ended, and how long that took.
        self._turned_over: dict[tuple[str, int], float] = {}

    def note_closed(self, run: Run) -> None:
        family = self._family(run.match.cluster)
        earlier = self._short_runs.pop(family, 0)
        if self._was_short(run):
            self._short_runs[family] = earlier + 1
            if earlier + 1 >= SHORT_RUNS:
                self._turned_over[run.match.machine, run.match.slot] = run.elapsed_s
            if len(self._short_runs) > MAX_FAMILIES:
                self._short_runs.popitem(last=False)

    def _was_short(self, run: Run) -> bool:
        """The program is judged apart from its inputs, which take longer to reach a joined machine."""
        short_s = self._world.settings.short_run
        is_small = not run.outbox or run.usage.disk_kb <= SMALL_SCRATCH_KB
        is_quick = run.elapsed_s - run.started_elapsed_s < short_s
        return run.exit is not None and is_small and is_quick and run.elapsed_s < LINE_IN_SHORT_RUNS * short_s

    def _family(self, number: int) -> Family:
        cluster = self._world.pool.clusters[number]
        if cluster.for_node:
            return cluster.for_node.workflow, str(cluster.value(0, "Cmd"))
        if at_home := cluster.value(0, FLOCKED_JOB_ATTRIBUTE):
            return cluster.owner, str(at_home).partition(".")[0]
        return number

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
        ahead = machine.holder_of(slot)
        if ahead is None or not self._may_be_followed(ahead, machine):
            return
        judged, family = None, self._family(ahead.match.cluster)
        while len(machine.lines.get(slot, ())) < length and (first := self._matcher.first_in_line(now)):
            applicant, places = first
            number, proc = applicant.job
            if world.pool.clusters[number].facts(proc).runs:
                return
            if number != ahead.match.cluster and not (
                self._family(number) == family and self._is_plain(number)
            ):
                return
            if applicant.demand is not judged:
                judged, share = applicant.demand, places.on(machine, now)
                is_alike = share and share.amounts == ahead.amounts and not share.fixed_ports
                has_terms = judged.licences or judged.not_before or judged.account != ahead.account
                if not is_alike or has_terms or admission.policy_obstacle(world, applicant, machine, now):
                    return
            yield placement.behind(ahead, applicant.job, now)

    def _may_be_followed(self, ahead: Run, machine: Machine) -> bool:
        match, pool, health = ahead.match, self._world.pool, self._world.healths.of(machine.name)
        # A link keeps its own line, at its far end.
        if machine.link:
            return False
        # A line would hand a black hole dozens of jobs at once.
        if (
            health.failing
            and len(pool.machines) > 1
            and family_of(pool.clusters[match.cluster]) in health.failing
        ):
            return False
        return (
            self._short_runs.get(self._family(match.cluster), 0) >= SHORT_RUNS
            and ahead.amounts.keys() == _PLAIN_AMOUNTS
            and (ahead.final_report is None or self._was_short(ahead))
            and not (ahead.eviction or match.hosts or match.lenders or match.licences)
            and not (health.quarantines or machine.borrower_of(ahead))
            and self._is_plain(match.cluster)
        )

    def _is_plain(self, number: int) -> bool:
        cluster = self._world.pool.clusters[number]
        return not (cluster.is_parallel or cluster.may_have(*policy.LIMITS, "DeferralTime"))


def pass_slot_on(machine: Machine, slot: int, now: float) -> ev.SlotTaken | None:
    """To the first in its line, if nothing holds it."""
    if slot not in machine.lines or machine.holder_of(slot):
        return None
    run = machine.lines[slot][0]
    return ev.SlotTaken(**about_run(run, now), stopping=True if run.eviction else None)


def take_back(pool: Pool, jobs: Iterable[JobSpan], user: str, now: float) -> Iterator[ev.Event]:
    """A job that is edited while idle must not then run as it was."""
    early = [
        job for job in jobs if (run := changes.live_run(pool, job)) and run.is_early and not run.eviction
    ]
    return changes.evict(pool, early, "evicted", changes.Cause(user, "the job was edited", now))
