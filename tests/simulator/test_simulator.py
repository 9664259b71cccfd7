"""A quick set of seeds, planted faults that the simulator must find, and seeds aimed at rare trouble."""

import itertools
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from roost.services.access.effects import Append
from roost.services.access.shell import Access
from roost.services.model.pool import Pool
from roost.services.scheduler.shell import Scheduler
from tests.simulator.links import PretendedEnd
from tests.simulator.scenario import LONG, MANY_SHORT, MEDIUM, SHORT_LEASE_S, Scenario
from tests.simulator.simulation import simulate

QUIET = {"standbys": [False], "machine_counts": [1], "command_counts": [0], "workloads": ["jobs"]}
QUIET |= {"together": [False]}
QUIET |= {"job_lengths_s": [0.05], "leases_s": [SHORT_LEASE_S], "fault_lengths_s": [(1, 2)]}
OUTLASTING = {"fault_lengths_s": [(24, LONG[1])], "job_lengths_s": [40]}
FAILOVER = {"standbys": [True], "fault_lengths_s": [(MEDIUM[1], MEDIUM[1] + 1)], "faults": ["pause"]}
EARLY_FAULTS = list(itertools.product(("scheduler", "worker"), ("crash", "partition", "loss", "echo")))


def command(*arguments):
    argv = [sys.executable, "-m", "tests.simulator", *arguments]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def first_failure(seeds, scenario):
    outcomes = (simulate(seed, **QUIET | scenario) for seed in seeds)
    return next((outcome for outcome in outcomes if outcome.violation), None)


def test_the_guarantees_hold_and_a_seed_replays_exactly_in_another_process():
    told = command("--seeds", "40", "--stories")
    assert "40 seeds, 0 failed" in told
    again = command("--first", "36", "--seeds", "4", "--stories").partition("4 seeds, 0 failed")[0]
    assert "FAULT" in again and "job_completed" in again
    assert again in told


def test_the_guarantees_hold_for_jobs_that_are_matched_early():
    outcomes = [
        simulate(seed, **MANY_SHORT, victim=victim, after="slot_taken", faults=[fault])
        for seed, (victim, fault) in enumerate(EARLY_FAULTS)
    ]
    assert [outcome.story for outcome in outcomes if outcome.violation] == []
    assert sum(outcome.counts["slot_taken"] for outcome in outcomes) > 0


def test_a_winner_that_is_held_and_released_may_preempt_again():
    assert simulate(205).violation is None


CONTESTS = {
    "eviction for urgency": ("plain", "urgent"),
    "suspension for urgency": ("plain", "urgent brief"),
    "eviction for fair share": ("plain", "ben"),
    "eviction for niceness": ("nice", "plain"),
    "eviction for rank": ("urgent", "favoured"),
}
# What the referee must have counted, and the seeds' scenario.
AIMS = {
    **{name: {"workloads": ["contest"], "contests": [contest]} for name, contest in CONTESTS.items()},
    "delivery by a release": {"workloads": ["blocked"]},
    "app_update_begun, instance stopped, app_deleted": {"workloads": ["app"], "app_changes": ["update"]},
    "app_update_stalled, instance failed": {"workloads": ["app"], "app_changes": ["break"]},
    "run_forwarded, link late, link lost answer, run declined": {"workloads": ["flock"]},
    "run_forwarded, link lost request, checkpoint_accepted": {"workloads": ["grid"]},
    "vm_joined, vm retired": {"workloads": ["cloud"]},
    **{
        counted: {"workloads": ["cloud"], "cloud_failures": [failure], "cloud_failure_share": 1}
        for counted, failure in {
            "provider lost answer, vm_joined": "lost answer",
            "vm refused": "refused",
            "vm reclaimed": "reclaim",
        }.items()
    },
}


@pytest.mark.parametrize("aim", AIMS)
def test_the_guarantees_hold_in_seeds_that_reach(aim):
    counts = Counter()
    for seed in range(20):
        outcome = simulate(seed, **AIMS[aim])
        assert outcome.violation is None, outcome.story
        counts += outcome.counts
        if all(counts[name] for name in aim.split(", ")):
            return
    pytest.fail(f"no seed reaches it: {counts}")


def test_it_finds_a_writer_with_no_fence():
    unfenced = {"victim": "scheduler", "after": "run_exited", "fences": False}
    failure = first_failure(range(100), FAILOVER | unfenced)
    assert failure.violation == "two processes write as scheduler"
    assert "FAULT pause of scheduler" in failure.story


class PoolThatIgnoresRunNumbers(Pool):
    def live_run(self, event):
        return self.runs.get((event.cluster, event.proc))


class GullibleScheduler(Scheduler):
    def new_state(self):
        state = super().new_state()
        state.pool = PoolThatIgnoresRunNumbers()
        return state

    async def save_snapshot(self):
        """A checkpoint holds only Roost's own classes."""


def test_it_finds_a_late_exit_taken_for_a_later_run():
    cut_off = {"victim": "worker", "after": "run_started", "faults": ["partition"], "job_lengths_s": [3.8]}
    cut_off |= {"services": {"scheduler": GullibleScheduler}}
    failure = first_failure(range(20), cut_off | {"machine_counts": [2], "fault_lengths_s": [(22, 23)]})
    assert "an exit is accepted that run" in failure.violation


class AccessWithNoDoubts(Access):
    def _carry_out(self, effect):
        if isinstance(effect, Append):
            effect.in_doubt = False
        return super()._carry_out(effect)


def test_it_finds_user_logs_that_are_not_asked_what_they_hold():
    crash = {"victim": "access", "after": "run_exited", "faults": ["crash"]}
    failure = first_failure(range(20), crash | {"services": {"access": AccessWithNoDoubts}})
    assert "has an event twice" in failure.violation


class HastyEnd(PretendedEnd):
    """It takes a job for gone when its lease ends, though its machine there may still be running it."""

    async def survey(self):
        found = await super().survey()
        return found._replace(link=found.link.model_copy(update={"outlives_lease_s": 0.0}))


def test_it_finds_a_link_that_gives_a_run_up_too_soon():
    cut = {"workloads": ["flock"], "job_lengths_s": [30], "job_counts": (3, 3), "link_failures": ["outage"]}
    cut |= {"faults": ["loss"]}
    failure = first_failure(range(20), cut | {"far_end": HastyEnd})
    assert "a process outlives run" in failure.violation
    assert first_failure([failure.seed], cut) is None


# Each with the seeds to try, which are how many steps its victim takes before the fault.
TROUBLES = {
    "orders that come again after their run is closed": (
        range(2),
        {"victim": "worker", "after": "machine_joined", "faults": ["echo"], "fault_lengths_s": [(3, 4)]},
    ),
    "a keeper that dies while the broker is out of reach": (
        range(1),
        OUTLASTING | {"victim": "worker", "after": "run_started", "faults": ["keeper_crash", "partition"]},
    ),
    "a reboot before the first report of a run": (
        range(6),
        {"victim": "worker", "after": "job_matched", "faults": ["reboot"]},
    ),
    "the loss of the last commit on its way to a reader": (
        range(3),
        {"victim": "scheduler", "after": "run_started", "faults": ["loss"], "job_lengths_s": [0.5]},
    ),
    "an access that is paused just before it starts a script": (
        range(1, 5),
        FAILOVER | {"victim": "access", "after": "script_asked", "workloads": ["dag"], "script_share": 1},
    ),
    "a new scheduler while room is held for an urgent job": (
        range(4),
        {"victim": "scheduler", "after": "delivery_asked", "faults": ["crash"]}
        | {"workloads": ["contest"], "contests": [("plain", "urgent")]},
    ),
    "a new cloud service, on a quiet log and a host whose clock is off": (
        range(4),
        {"victim": "cloud", "after": "vm_started", "faults": ["reboot"], "workloads": ["cloud"]},
    ),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_the_guarantees_hold_through(trouble):
    failure = first_failure(*TROUBLES[trouble])
    assert failure is None, failure.story


# A run closed ahead of its reports; a release after a workflow's end;
# a deposed scheduler's sweep, twice; two takeovers with one epoch.
@pytest.mark.parametrize("seed", [116, 3168, 3260, 4293, 3479])
def test_seeds_that_once_found_faults(seed):
    # With other workloads to draw from, a seed would tell another story.
    workloads = [each for each in Scenario().workloads if each not in ("flock", "grid")]
    assert simulate(seed, workloads=workloads).violation is None
