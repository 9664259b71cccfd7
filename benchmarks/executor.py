"""Python calls through `roost.Executor`, beside Dask's `client.map` and the standard `ProcessPoolExecutor`.

Roost and the process pool are timed from before the executor is made until it has shut down, so starting
their workers counts. Dask is timed from a connected client whose workers are warm.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor

import roost
from benchmarks.measuring import SLOTS, Bench, Row, Target, expect, seconds
from benchmarks.pools import temporary_pool

TRIVIAL_CALLS, SLOW_CALLS = 10_000, 200


def map_seconds(
    make: Callable[[], Executor], function: Callable[..., object], values: list, results: list
) -> float:
    def run() -> None:
        with make() as executor:
            expect("the results", list(executor.map(function, values)) == results, True)

    return seconds(run)


def measure(bench: Bench) -> Iterator[Row]:
    trivial, slow = bench.size(TRIVIAL_CALLS), bench.size(SLOW_CALLS)
    naps = time.sleep, [1] * slow, [None] * slow
    with temporary_pool() as pool:

        def make() -> roost.Executor:
            return roost.Executor(home=pool.home.path, progress=False)

        trivial_s = map_seconds(make, lambda x: x + 1, list(range(trivial)), list(range(1, trivial + 1)))
        pool.client.wait(progress=False)
        slow_s = map_seconds(make, *naps)
        logged = pool.client.sql("SELECT count(*) FROM calls WHERE status = 'returned'").rows
        expect("calls in the log", logged, [(trivial + slow,)])
    dask = {"Dask": bench.peer("Dask", "calls", trivial).get("seconds")}
    yield Row(f"{trivial:,} trivial Python calls", trivial_s, "s", dask, (Target("faster", 1, "Dask"),))
    local = {"ProcessPoolExecutor": map_seconds(lambda: ProcessPoolExecutor(SLOTS), *naps)}
    target = Target("at most", 1.05, "ProcessPoolExecutor")
    yield Row(f"{slow:,} Python calls of 1 s on {SLOTS} slots", slow_s, "s", local, (target,))
