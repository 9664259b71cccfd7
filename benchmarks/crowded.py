"""A pool with a long history and a long queue, beside an empty one.

The history is a log of whole job lives from `made_logs`, which the pool restores as a backup and every
service reads. The scheduler is killed with `kill -9` and timed until the next one answers: the median of
three. Then jobs that differ and match no machine are queued, and the work of `throughput` runs beside them.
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


def restart_s(pool: Pool) -> float:
    times = []
    for _ in range(ROUNDS):
        pool.run_jobs(SLOTS)
        times.append(pool.restart_scheduler())
    return statistics.median(times)


def measure(bench: Bench) -> Iterator[Row]:
    crowd, jobs, made = bench.size(CROWD), bench.size(JOBS), MadeLog()
    with pool_with(itertools.chain(made.begin(), made.finished(crowd, CLUSTER_SIZE))) as pool:
        pool.rest()
        expect("finished jobs", sum(row.succeeded for row in pool.client.summary(scope="history")), crowd)
        crowded_restart_s = restart_s(pool)
        pool.client.submit(TRIVIAL | WAITING, count=crowd)
        expect("idle jobs", sum(row.idle for row in pool.client.summary()), crowd)
        pool.rest()
        crowded_rate = jobs / pool.run_jobs(jobs)
    with temporary_pool() as pool:
        empty_restart_s = restart_s(pool)
        pool.rest()
        empty_rate = jobs / pool.run_jobs(jobs)
    work = f"{jobs:,} jobs, with {crowd:,} unmatchable ones queued and {crowd:,} in the history"
    yield Row(
        work, crowded_rate, "jobs/s", {"empty pool": empty_rate}, (Target("at least", 0.8, "empty pool"),)
    )
    work = f"Scheduler restart with {crowd:,} finished jobs"
    yield Row(
        work, crowded_restart_s, "s", {"empty pool": empty_restart_s}, (Target("at most", 2, "empty pool"),)
    )
