"""A pool that has run a few jobs and now has none. Memory is the proportional set size."""

import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.measuring import SLOTS, Bench, Row
from benchmarks.pools import by_process, temporary_pool

WATCH_S = 20


def measure(bench: Bench) -> Iterator[Row]:
    watch_s = bench.size(WATCH_S)
    with temporary_pool() as pool:
        pool.run_jobs(SLOTS)
        pool.rest()
        shares = pool.cpu_percent(lambda: time.sleep(watch_s))
        memory_mb = pool.memory_mb()
    others = {name: bench.peer(name, "footprint", 1).get("idle_mb") for name in peers.NAMES}
    yield Row("An idle pool's memory", sum(memory_mb.values()), "MB", others, note=by_process(memory_mb))
    yield Row(f"Its share of one cpu over {watch_s} s", sum(shares.values()), "%", note=by_process(shares))
