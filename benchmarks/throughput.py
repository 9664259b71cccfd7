"""Short jobs a second on a new pool, beside `xargs` and the peers.

Roost is timed from before the submit until the wait returns, by when the user log is complete. `xargs` runs
just before and just after, and the faster run counts. HTCondor is given fewer jobs, as it would need minutes.
"""

import os
import subprocess
from collections.abc import Iterator

from benchmarks.measuring import JOB, SLOTS, Bench, Row, Target, seconds
from benchmarks.pools import temporary_pool

JOBS = 10_000
HTCONDOR_JOBS = 400
TARGETS = (
    Target("at least", 0.5, "xargs"),
    Target("at least", 1, "HyperQueue"),
    Target("at least", 1, "Dask"),
)


def xargs_rate(jobs: int) -> float:
    command, lines = ["xargs", f"-P{SLOTS}", "-n1", JOB], b"x\n" * jobs
    return jobs / seconds(lambda: subprocess.run(command, input=lines, env={"PATH": os.defpath}, check=True))


def measure(bench: Bench) -> Iterator[Row]:
    jobs, fewer = bench.size(JOBS), bench.size(HTCONDOR_JOBS)
    before = xargs_rate(jobs)
    with temporary_pool() as pool:
        pool.run_jobs(SLOTS)
        rate = jobs / pool.run_jobs(jobs)
    others = {
        "xargs": max(before, xargs_rate(jobs)),
        "HyperQueue": bench.peer("HyperQueue", "throughput", jobs).get("per_s"),
        "Dask": bench.peer("Dask", "throughput", jobs).get("per_s"),
        f"HTCondor ({fewer:,} jobs)": bench.peer("HTCondor", "throughput", fewer).get("per_s"),
    }
    yield Row(f"{jobs:,} jobs, submit to last completion", rate, "jobs/s", others, TARGETS)
