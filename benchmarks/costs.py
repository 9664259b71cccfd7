"""Where the cpu time of a trivial job goes, and that of a node in a bag.

Each process's time counts, from a rested pool until it rests again. The keeper's includes the jobs' own.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import graphs
from benchmarks.measuring import SLOTS, Bench, Row
from benchmarks.pools import Pool, temporary_pool
from benchmarks.throughput import JOBS


def cost(pool: Pool, what: str, count: int, action: Callable[[], object]) -> Row:
    pool.rest()
    before = pool.cpu_s()
    action()
    pool.rest()
    each_s = {name: (after - before[name]) / count for name, after in pool.cpu_s().items()}
    note = ", ".join(f"{name} {1000 * spent_s:.2f}" for name, spent_s in each_s.items())
    return Row(f"Cpu time for each of {count:,} {what}", sum(each_s.values()), "s", note=note)


def measure(bench: Bench) -> Iterator[Row]:
    jobs, nodes = bench.size(JOBS), bench.size(graphs.BAG_NODES)
    with temporary_pool() as pool:
        pool.run_jobs(SLOTS)
        yield cost(pool, "jobs", jobs, lambda: pool.run_jobs(jobs))
        Path("node.sub").write_text(graphs.NODE)
        yield cost(pool, "nodes", nodes, lambda: graphs.run(pool.client, "bag.dag", graphs.bag(nodes)))
