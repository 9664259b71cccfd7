"""Each process's memory while one pool runs trivial jobs in 50 waves.

A figure is the mean proportional set size after each wave of a fifth of the soak. Memory counts as level if
the last fifth is within a tenth of the middle one.
"""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.measuring import Bench, Row, Target
from benchmarks.pools import by_process, temporary_pool

JOBS, WAVES = 500_000, 50
FIFTHS = ("first fifth", "second", "third", "fourth")


def measure(bench: Bench) -> Iterator[Row]:
    wave, samples, elapsed_s = bench.size(JOBS // WAVES), [], 0.0
    with temporary_pool() as pool:
        for number in range(1, WAVES + 1):
            elapsed_s += pool.run_jobs(wave)
            samples.append(pool.memory_mb())
            print(f"MB after {number * wave:,} jobs: {by_process(samples[-1])}", file=sys.stderr, flush=True)
    series = {f"`{name}`": [each[name] for each in samples] for name in samples[0]}
    series["the whole pool"] = [sum(each.values()) for each in samples]
    yield Row(f"Soak of {WAVES * wave:,} jobs", WAVES * wave / elapsed_s, "jobs/s")
    for name, values in series.items():
        *earlier, last = (statistics.mean(values[at : at + WAVES // 5]) for at in range(0, WAVES, WAVES // 5))
        others = dict(zip(FIFTHS, earlier, strict=True))
        yield Row(
            f"Memory of {name} in the soak's last fifth",
            last,
            "MB",
            others,
            (Target("at most", 1.1, "third"),),
        )
