"""Time and memory at 1, 10 and 100 times the work, each on a new pool; and the log's size on disk."""

from collections.abc import Iterator

from benchmarks.bulk import accept
from benchmarks.measuring import SLOTS, Bench, Row
from benchmarks.pools import Pool, temporary_pool
from roost.events import log

FEWEST, MOST_RUN, MOST_ACCEPTED = 50, 20_000, 300_000


def log_bytes(pool: Pool) -> int:
    return sum(path.stat().st_size for path in pool.home.store.rglob(f"{log.STREAM}/msgs/*"))


def sizes(most: int) -> list[int]:
    return sorted({max(FEWEST, most // divisor) for divisor in (1, 10, 100)})


def measure(bench: Bench) -> Iterator[Row]:
    for jobs in sizes(bench.size(MOST_RUN)):
        with temporary_pool() as pool:
            pool.run_jobs(SLOTS)
            before_bytes = log_bytes(pool)
            elapsed_s = pool.run_jobs(jobs)
            pool.rest()
            memory_mb, bytes_each = sum(pool.memory_mb().values()), (log_bytes(pool) - before_bytes) / jobs
        note = f"{jobs / elapsed_s:,.0f} jobs/s; the pool's memory afterwards {memory_mb:,.0f} MB"
        yield Row(f"Growth: run {jobs:,} jobs", elapsed_s, "s", note=note)
    yield Row(f"Log on disk for each of those {jobs:,}", bytes_each, "bytes")
    for jobs in sizes(bench.size(MOST_ACCEPTED)):
        with temporary_pool() as pool:
            elapsed_s, growth_mb = accept(pool, jobs)
        note = f"{jobs / elapsed_s:,.0f} jobs/s; the pool grew by {sum(growth_mb.values()):,.0f} MB"
        yield Row(f"Growth: accept {jobs:,} jobs that differ", elapsed_s, "s", note=note)
