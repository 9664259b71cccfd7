"""How like jobs have fared on each machine, which shows a black hole without running any job twice."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roost.services.model.cluster import Cluster
from roost.services.model.run import Job

MAX_STRIKES_KEPT = 100
# A streak of failures is put down to the jobs unless luck would give one to fewer families than this.
BY_CHANCE = 0.001

# A cluster's number or, for jobs that are submitted one by one, their owner, program and requirements.
Family = int | tuple[str, str, str]


class Strike(NamedTuple):
    at: float
    owner: str
    job: Job
    reason: str


@dataclass
class Tally:
    successes: int = 0
    failures: int = 0
    last_success_at: float = 0.0


@dataclass
class TrackRecord:
    """A family's, by machine. A streak is the quick failures since the machine's last success."""

    tallies: dict[str, Tally] = field(default_factory=dict)
    streaks: dict[str, list[Strike]] = field(default_factory=dict)

    def note_success(self, machine: str, at: float) -> None:
        tally = self.tallies.get(machine) or self.tallies.setdefault(machine, Tally())
        tally.successes, tally.last_success_at = tally.successes + 1, at
        self.streaks.pop(machine, None)

    def note_failure(self, machine: str, strike: Strike) -> None:
        self.tallies.setdefault(machine, Tally()).failures += 1
        self.streaks[machine] = [*self.streaks.get(machine, [])[1 - MAX_STRIKES_KEPT :], strike]

    def witnesses(self) -> list[Tally]:
        """Those of the machines on which the last of these jobs succeeded."""
        return [tally for machine, tally in self.tallies.items() if machine not in self.streaks]

    def unlikely_streak(self, machine: str, least: int) -> list[Strike]:
        """The machine's streak, if it is that long and the jobs' rate of failure does not explain it."""
        streak = self.streaks.get(machine, [])
        if len(streak) < least:
            return []
        # Machines that never succeeded may be black holes too, and say nothing of the jobs.
        able = [tally for tally in self.tallies.values() if tally.successes]
        failures = sum(each.failures for each in able) - len(streak) * bool(self.tallies[machine].successes)
        total = failures + sum(each.successes for each in able)
        return streak if not total or total * (failures / total) ** len(streak) < BY_CHANCE else []

    def unshared(self, machine: str, least: int) -> list[Strike]:
        """An unlikely streak, once as many successes elsewhere speak against the machine."""
        if not (streak := self.unlikely_streak(machine, least)):
            return []
        witnesses = self.witnesses()
        is_current = any(each.last_success_at >= streak[0].at for each in witnesses)
        return streak if is_current and sum(each.successes for each in witnesses) >= least else []


def family_of(cluster: Cluster) -> Family:
    if cluster.described > 1:
        return cluster.number
    return cluster.owner, str(cluster.value(0, "Cmd")), str(cluster.value(0, "Requirements"))
