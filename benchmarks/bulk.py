"""Accept, and then remove, jobs whose arguments and outputs differ and that match no machine.

Both systems write a user log. Memory is the growth of the whole pool's proportional set size, once every view
has the jobs. Removal is timed until a listing of the queue is empty.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.measuring import SLOTS, WAITING, Bench, Row, Target, expect, seconds
from benchmarks.pools import TRIVIAL, Pool, by_process, temporary_pool
from roost.formats.submit import Description
from roost.formats.submit.expansion import Expansion

JOBS = 100_000
PAIRS = 3


class Accepted(NamedTuple):
    seconds: float
    growth_mb: dict[str, float]


def accept(pool: Pool, jobs: int) -> Accepted:
    pool.run_jobs(SLOTS)
    pool.rest()
    before = pool.memory_mb()
    elapsed_s = seconds(lambda: pool.client.submit(TRIVIAL | WAITING, count=jobs))
    expect("idle jobs", sum(row.idle for row in pool.client.summary()), jobs)
    pool.rest()
    return Accepted(elapsed_s, {name: after - before[name] for name, after in pool.memory_mb().items()})


def with_and_without_params(pool: Pool, jobs: int) -> tuple[float, float]:
    """The same table of three columns, with its cells recorded as parameters and without."""
    rows = "".join(f"model{row % 7},0.{row % 13}1,{row}\n" for row in range(jobs))
    Path("params.csv").write_text(f"model,rate,seed\n{rows}")
    commands = TRIVIAL | WAITING | {"arguments": "$(model) $(rate) $(seed)"}

    def accept_s() -> float:
        description = Description.from_mapping(commands, queue="from table params.csv")
        elapsed_s = seconds(lambda: pool.client.submit(description))
        pool.client.remove(None)
        pool.rest()
        return elapsed_s

    pairs = []
    for _ in range(PAIRS):
        with mock.patch.object(Expansion, "_params", return_value={}):
            without_s = accept_s()
        pairs.append((accept_s(), without_s))
    return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)


def measure(bench: Bench) -> Iterator[Row]:
    jobs = bench.size(JOBS)
    with temporary_pool() as pool:
        accept_s, growth_mb = accept(pool, jobs)
        remove_s = seconds(
            lambda: (pool.client.remove(None), expect("queue", pool.client.queue(limit=1), []))
        )
        expect("removals in the user log", Path(WAITING["log"]).read_text().count("was aborted"), jobs)
        with_s, without_s = with_and_without_params(pool, jobs)
    theirs = bench.peer("HTCondor", "bulk", jobs)

    def row(work: str, ours: float, unit: str, key: str, target: Target, note: str = "") -> Row:
        return Row(work, ours, unit, {"HTCondor": theirs.get(key)}, (target,), note)

    each = {name: mb * 2**20 / jobs for name, mb in growth_mb.items()}
    note = by_process(each)
    yield row(
        f"Accept {jobs:,} jobs that differ", accept_s, "s", "submit_s", Target("faster", 30, "HTCondor")
    )
    fifth = Target("at most", 1.2, "without them")
    yield Row(
        "Accept as many from a table, with parameters", with_s, "s", {fifth.against: without_s}, (fifth,)
    )
    quarter = Target("at most", 0.25, "HTCondor")
    yield row("Memory for each of those", sum(each.values()), "bytes", "bytes_per_job", quarter, note)
    yield row("Remove them all", remove_s, "s", "remove_s", Target("faster", 10, "HTCondor"))
