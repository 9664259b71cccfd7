"""One job on a rested pool, from a connected client's submit until its wait returns.

Each comes a second after the last, and the median counts. Roost and HTCondor write a user log.
"""

import statistics
import time
from collections.abc import Iterator

from benchmarks.measuring import PAUSE_S, SLOTS, Bench, Row, Target
from benchmarks.pools import temporary_pool

SAMPLES = 11


def measure(bench: Bench) -> Iterator[Row]:
    samples, times = bench.size(SAMPLES), []
    with temporary_pool() as pool:
        pool.run_jobs(SLOTS)
        for _ in range(samples):
            time.sleep(PAUSE_S)
            times.append(pool.run_jobs(1))
    work, target = "One job, submit to result", Target("at most", 1, "Dask")
    yield Row(work, statistics.median(times), "s", bench.seconds_of_peers("latency", samples), (target,))
