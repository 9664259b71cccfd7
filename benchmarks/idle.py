"""A pool that has run a few jobs, listed its queue and history and answered SQL, and now has nothing to do.

Memory is the proportional set size, 5 s after the last query.
"""

import time
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.measuring import SLOTS, Bench, Row, Target, expect
from benchmarks.pools import by_process, temporary_pool

SETTLE_S, WATCH_S = 5, 20
GOAL, GOAL_MB = "goal", 190


def measure(bench: Bench) -> Iterator[Row]:
    watch_s = bench.size(WATCH_S)
    with temporary_pool() as pool:
        pool.run_jobs(SLOTS)
        expect("queued and finished jobs", (len(pool.client.queue()), len(pool.client.history())), (0, SLOTS))
        expect("jobs in SQL", pool.client.sql("SELECT count(*) FROM jobs").rows, [(SLOTS,)])
        time.sleep(SETTLE_S)
        memory_mb, resident_mb = pool.memory_mb(), sum(pool.memory_mb("rss").values())
        shares = pool.cpu_percent(lambda: time.sleep(watch_s))
    others = {GOAL: GOAL_MB} | {name: bench.peer(name, "footprint", 1).get("idle_mb") for name in peers.NAMES}
    note = f"{by_process(memory_mb)}; their resident sets, which overlap, add up to {resident_mb:.0f} MB"
    target = Target("at most", 1, GOAL)
    yield Row("An idle pool's memory", sum(memory_mb.values()), "MB", others, (target,), note)
    yield Row(f"Its share of one cpu over {watch_s} s", sum(shares.values()), "%", note=by_process(shares))
