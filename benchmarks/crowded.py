"""A pool with a long history and a long queue, beside an empty one.

The quick way to a long history is taken: one job in fifty has a whole life, in a log from `made_logs`, and
the rest are submitted and removed. `aged` gives every job a whole life. The scheduler is sent `kill -9`
and timed until the next one answers: the median of three. Then jobs that differ and match no machine are
queued, and the work of `throughput` runs beside them.
"""

import itertools
import statistics
from collections.abc import Iterator

from benchmarks.made_logs import MadeLog, pool_with
from benchmarks.measuring import ROUNDS, SLOTS, WAITING, Bench, Row, Target, expect
from benchmarks.pools import TRIVIAL, Pool, temporary_pool
from benchmarks.throughput import JOBS

CROWD = 1_000_000
CLUSTER_SIZE = 10_000
SHARE_THAT_RAN = 0.02


def restart_s(pool: Pool, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        pool.run_jobs(SLOTS)
        times.append(pool.restart_scheduler())
    return statistics.median(times)


def measure(bench: Bench, share_that_ran: float = SHARE_THAT_RAN) -> Iterator[Row]:
    crowd, jobs, made = bench.size(CROWD), bench.size(JOBS), MadeLog()
    ran = max(1, round(crowd * share_that_ran))
    with pool_with(itertools.chain(made.begin(), made.finished(ran, CLUSTER_SIZE))) as pool:
        for first in range(ran, crowd, CLUSTER_SIZE):
            count = min(CLUSTER_SIZE, crowd - first)
            pool.client.remove(pool.client.submit(TRIVIAL | {"requirements": "false"}, count=count).cluster)
        expect("finished jobs", sum(row.jobs for row in pool.client.summary(scope="history")), crowd)
        pool.rest()
        crowded_restart_s = restart_s(pool, bench.size(ROUNDS))
        pool.client.submit(TRIVIAL | WAITING, count=crowd)
        expect("idle jobs", sum(row.idle for row in pool.client.summary()), crowd)
        pool.rest()
        crowded_rate = jobs / pool.run_jobs(jobs)
    with temporary_pool() as pool:
        empty_restart_s = restart_s(pool, bench.size(ROUNDS))
        pool.rest()
        empty_rate = jobs / pool.run_jobs(jobs)
    made_of = f" ({ran:,} completed, the rest removed)" if ran < crowd else ""
    work = f"{jobs:,} jobs, with {crowd:,} unmatchable ones queued and {crowd:,} in the history{made_of}"
    yield Row(
        work, crowded_rate, "jobs/s", {"empty pool": empty_rate}, (Target("at least", 0.8, "empty pool"),)
    )
    work = f"Scheduler restart with {crowd:,} finished jobs{made_of}"
    yield Row(
        work, crowded_restart_s, "s", {"empty pool": empty_restart_s}, (Target("at most", 2, "empty pool"),)
    )
