"""Whether a run's checkpoints cost more as they add up.

A script counts its starts and exits at once with its `checkpoint_exit_code`. The figure is the cpu time of
all the pool's processes but the keeper, which has the job's own, for each of the 250 checkpoints before the
300th and the 3,000th.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Bench, Row, Target, wait_until
from benchmarks.pools import TRIVIAL, Pool, by_process, temporary_pool

EARLY, LATE, MEASURED = 300, 3000, 250

SCRIPT = "#!/bin/sh\nprintf x >> starts\nexit 85\n"


def cost_s(pool: Pool, first: int, last: int) -> dict[str, float]:
    def reach(count: int) -> tuple[int, dict[str, float]]:
        wait_until(lambda: Path("starts").stat().st_size >= count)
        return Path("starts").stat().st_size, pool.cpu_s()

    began, before = reach(first)
    ended, after = reach(began + last - first)
    return {name: (after[name] - before[name]) / (ended - began) for name in after if name != "keeper"}


def measure(bench: Bench) -> Iterator[Row]:
    measured = bench.size(MEASURED, 10)
    early, late = bench.size(EARLY, measured + 10), bench.size(LATE, 4 * measured)
    with temporary_pool() as pool:
        Path("starts").touch()
        Path("job.sh").write_text(SCRIPT)
        Path("job.sh").chmod(0o755)
        job = TRIVIAL | {"executable": "job.sh", "checkpoint_exit_code": "85", "log": "job.log"}
        cluster = pool.client.submit(job).cluster
        early_s, late_s = cost_s(pool, early - measured, early), cost_s(pool, late - measured, late)
        pool.client.remove(cluster)
    other, note = f"number {early:,}", by_process({name: 1000 * each for name, each in late_s.items()})
    work, target = f"Cpu time for checkpoint number {late:,} of a run", Target("at most", 1.2, other)
    yield Row(work, sum(late_s.values()), "s", {other: sum(early_s.values())}, (target,), f"in ms: {note}")
