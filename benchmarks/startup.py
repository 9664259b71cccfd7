"""The whole process of `roost q` and of `condor_q` on an empty queue, beside Python with typer and nats.

The three take turns, with compiled modules already on disk. Each figure is a median.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Bench, Row, Target, seconds
from benchmarks.pools import temporary_pool
from roost.compat import environment

SAMPLES = 21
LIMIT = "import typer, nats"


def measure(bench: Bench) -> Iterator[Row]:
    samples = bench.size(SAMPLES, least=3)
    with temporary_pool() as pool:
        environment.shell_lines(pool.home)
        variables = os.environ | {"ROOST_HOME": str(pool.home.path), "PYTHONDONTWRITEBYTECODE": ""}
        commands = {
            LIMIT: [sys.executable, "-c", LIMIT],
            "roost q": [Path(sys.executable).with_name("roost"), "q"],
            "condor_q": [pool.home.path / "bin" / "condor_q"],
        }

        def run(name: str) -> float:
            return seconds(lambda: subprocess.check_output(commands[name], env=variables))

        pool.rest()
        _, *turns = [{name: run(name) for name in commands} for _ in range(samples + 1)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in commands}
    others = {
        LIMIT: medians.pop(LIMIT),
        "HTCondor": bench.peer("HTCondor", "footprint", samples).get("condor_q_s"),
    }
    for name, median_s in medians.items():
        yield Row(
            f"`{name}`, whole process, empty queue", median_s, "s", others, (Target("at most", 1.5, LIMIT),)
        )
