"""Whole processes: `condor_q`, `condor_submit` and a script with `import htcondor`, then `roost q`.

Compiled modules are already on disk, and each figure is a median. The script asks the 75% recipe's two
questions, just after a job has ended and then on a pool with no news. `roost q` takes turns with its limit.
"""

import contextlib
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks import htcondor_tools
from benchmarks.measuring import Bench, Row, Target, seconds
from benchmarks.pools import Pool, temporary_pool
from roost.compat import environment

SAMPLES = 21
LIMIT = "import typer"
PEER = "HTCondor"


@contextlib.contextmanager
def pool_with_tools() -> Iterator[Pool]:
    """A rested pool, with the variables that `roost env` sets."""
    with temporary_pool() as pool:
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        with mock.patch.dict(os.environ, path):
            lines = "\n".join([*environment.shell_lines(pool.home), "env -0"])
            variables = htcondor_tools.output("sh", "-c", lines).split("\0")[:-1]
            os.environ.update(variable.split("=", 1) for variable in variables)
            pool.rest()
            yield pool


def measure(bench: Bench) -> Iterator[Row]:
    samples = bench.size(SAMPLES, least=3)
    commands = {LIMIT: (sys.executable, "-c", LIMIT), "roost q": ("roost", "q")}

    def run(name: str) -> float:
        return seconds(lambda: htcondor_tools.output(*commands[name]))

    with pool_with_tools():
        _, *turns = [{name: run(name) for name in commands} for _ in range(samples + 1)]
        ours = htcondor_tools.commands(samples)
    theirs = bench.peer(PEER, "commands", samples)
    for key, work, ratio in (
        ("empty_q_s", "`condor_q`, whole process, empty queue", 3),
        ("q_s", f"`condor_q`, whole process, {samples + 2} waiting clusters", 3),
        ("submit_s", "`condor_submit` of one job, whole process", 4),
        ("script_s", "A script that imports `htcondor`, reads the history and queries", 1),
        ("script_after_job_s", "The same, just after a job has run", 1),
    ):
        yield Row(work, ours[key], "s", {PEER: theirs.get(key)}, (Target("at most", ratio, PEER),))
    limit_s, roost_s = (statistics.median(turn[name] for turn in turns) for name in commands)
    work = "`roost q`, whole process, empty queue"
    yield Row(work, roost_s, "s", {LIMIT: limit_s}, (Target("at most", 1.3, LIMIT),))
