"""One seed: a pool, a workload and some faults, run until all is done or a guarantee is broken."""

import contextlib
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.simulator.faults import Faults
from tests.simulator.history import History
from tests.simulator.kernel import Kernel
from tests.simulator.pool import Pool
from tests.simulator.scenario import Scenario
from tests.simulator.users import Users

# Once the faults are over, everything must finish within this time.
PATIENCE_S = 240
LOOK_S = 0.5
# Files are real, and a disk would take most of the time.
MEMORY = "/dev/shm"
_SHOWN = ("cluster", "proc", "procs", "run", "machine", "name", "script", "step", "command", "through")
_SHOWN += ("exit_code", "outcome", "reason", "vm", "cause", "instance", "version", "state")


class Outcome(NamedTuple):
    seed: int
    violation: str | None
    counts: Counter
    entries: list
    folder: str

    @property
    def story(self):
        lines = [f"{at:10.5f}  {_describe(entry)}" for at, entry in self.entries]
        ending = f"seed {self.seed}, {self.counts['steps']} steps: {self.violation or 'no violation'}"
        return "\n".join([*lines, ending]).replace(self.folder, "")


def simulate(seed, **fixed):
    kernel = Kernel(seed)
    with tempfile.TemporaryDirectory(prefix="roost-", dir=MEMORY) as folder:
        pool = Pool(kernel, Path(folder), Scenario(**fixed))
        with pool.listening():
            _Simulation(pool, Faults(pool))
            kernel.run()
        _close_journals(folder)
    counts = pool.referee.counts + Counter(steps=kernel.steps, seconds=round(kernel.now))
    return Outcome(seed, kernel.violation, counts, kernel.story, folder)


class _Simulation:
    def __init__(self, pool, faults):
        self._pool, self._faults, self._kernel, self._referee = pool, faults, pool.kernel, pool.referee
        pool.broker.on_commit, self._kernel.after_step = self._committed, self._stepped
        pool.start()
        self._history = History(pool) if pool.scenario.keeps_history else None
        self._users = Users(pool)
        self._kernel.after(LOOK_S, self._look)

    def _committed(self, commit, process):
        self._referee.committed(commit, process)
        self._faults.committed(commit.sequence)

    def _stepped(self):
        process = self._kernel.current
        if supervised := getattr(process, "supervised", None):
            for service in supervised.services:
                self._referee.stepped(process, service)
        self._faults.stepped()
        if self._history:
            self._history.stepped()

    def _look(self):
        calm_s = self._kernel.now - self._faults.calm_at
        unfinished = "the faults" if self._kernel.now < self._faults.awake_at else self._unfinished()
        if not unfinished:
            self._judge_the_end()
            self._kernel.finished = True
        self._kernel.require(calm_s < PATIENCE_S, f"the faults are long over, and this is not: {unfinished}")
        self._kernel.after(LOOK_S, self._look)

    def _unfinished(self):
        if not self._users.are_done:
            return "a command"
        if self._referee.queue or self._referee.replay.state.workflows.live:
            return f"jobs {[*self._referee.queue]}, or their workflow"
        if self._referee.clouds.live or any(vm.state != "gone" for vm in self._pool.provider.vms.values()):
            return "a VM"
        if any(host.programs for host in self._pool.hosts):
            return "a process"
        if self._pool.far and self._pool.far.has_leftovers:
            return "the deleting of far jobs"
        if not self._referee.replay.check_user_logs():
            return "a user log"
        if self._history and not self._history.is_settled():
            return "the archive"
        if left := [each.name for each in self._pool.folder.glob("*/worker/runs/*") if not _is_kept(each)]:
            return f"the deleting of the scratch folders {sorted(left)}"
        return None

    def _judge_the_end(self):
        if self._history:
            self._history.judge()
        users, instances = self._users, self._referee.apps.clusters
        history = {job: story for job, story in self._referee.history.items() if job[0] not in instances}
        lost = users.acknowledged - history.keys()
        self._kernel.require(not lost, f"acknowledged jobs are lost: {lost}")
        if users.workflow is None:
            self._kernel.require(history.keys() == users.acknowledged, "there are jobs that nobody submitted")
        jobs = {job: story for job, story in history.items() if job[0] != users.workflow}
        for job in jobs:
            self._referee.check_outputs(job)
        if jobs:
            self._referee.replay.check_endings(self._pool.user_folder / "jobs.log", jobs)
        for run in self._referee.runs.values():
            if run.has_kept_files and run.match.machine in self._pool.machines:
                scratch = (
                    self._pool.folder / run.match.machine / "worker/runs/{}.{}.{}".format(*run.match.run_id)
                )
                self._kernel.require(
                    scratch.exists() and _is_kept(scratch), f"{scratch} is said to be kept, and is not"
                )


def _is_kept(path):
    """A worker deletes a run's files, if it has such a note of them, when their time is up."""
    return Path(path.parents[1], "kept", path.name.partition("-")[0] + ".json").exists()


def _describe(entry):
    if isinstance(entry, str):
        return entry
    writer, event = entry
    details = (f"{name}={value}" for name in _SHOWN if (value := getattr(event, name, None)) is not None)
    return f"{writer} writes {event.type} {' '.join(details)}"


def _close_journals(folder):
    """A worker leaves that to its exit."""
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            path = os.readlink(f"/proc/self/fd/{fd}")
            if path.startswith(folder) and "journal" in path:
                os.close(int(fd))
