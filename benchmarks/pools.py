"""A throwaway pool for a benchmark, and what its processes use."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measuring import JOB, SLOTS, expect, seconds
from roost import Client
from roost.events.home import Home
from roost.services.supervisor import control

# As in the peers' workloads, jobs run in place.
TRIVIAL = {"executable": JOB, "transfer_executable": "false", "should_transfer_files": "no"}


@dataclass(frozen=True)
class Pool:
    home: Home
    client: Client
    """Already connected."""
    folder: Path
    """To work in. It is the current one."""

    def processes(self) -> dict[str, psutil.Process]:
        """The pool's processes, by name."""
        return {each.name: psutil.Process(each.pid) for each in self.client.services() if each.pid}

    def memory_mb(self) -> dict[str, float]:
        """Each process's proportional set size."""
        return {name: each.memory_full_info().pss / 2**20 for name, each in self.processes().items()}

    def run_jobs(self, count: int) -> float:
        """Seconds from before the submit until trivial jobs have ended and their user log is complete."""
        log = self.folder / "jobs.log"
        log.unlink(missing_ok=True)
        job = TRIVIAL | {"log": str(log)}
        elapsed_s = seconds(lambda: self.client.wait(self.client.submit(job, count=count).cluster))
        expect("successes in the user log", log.read_text().count("termination (return value 0)"), count)
        return elapsed_s


@contextlib.contextmanager
def temporary_pool(**settings: Any) -> Iterator[Pool]:
    """A new pool with 4 slots, and otherwise the default settings."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        home = Home(Path(name, "pool"))
        control.up(home, None, {"cpus": SLOTS, **settings}, print)
        try:
            with Client(home.path) as client:
                client.queue()
                yield Pool(home, client, Path(name))
        finally:
            control.down(home)
