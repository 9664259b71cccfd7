"""Queries from a connected client: over a long history, over a long queue, and just after new events.

The history is a log from `made_logs` in which, as in HTCondor's, each job is a cluster of its own and there
are 50 owners. The query is `ClusterId % 1000 == 0`, and the sum is of run time, in SQL. The long queue's jobs
differ in arguments and outputs, and match no machine. The small query asks for a job that has just run. Each
figure is a median of five; the notes give the first time, which includes whatever had been left to do.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator

from benchmarks.made_logs import OWNERS, MadeLog, pool_with
from benchmarks.measuring import WAITING, Bench, Row, Target, expect, seconds
from benchmarks.pools import TRIVIAL, Pool, temporary_pool

FINISHED = 200_000
IDLE = 100_000
SAMPLES = 5
SUM = "SELECT owner, sum(run_time_s), count(*) FROM jobs GROUP BY owner"


def timed(work: str, action: Callable[[], object], theirs_s: float | None, times: float) -> Row:
    taken = [seconds(action) for _ in range(SAMPLES)]
    target, note = Target("faster", times, "HTCondor"), f"The first took {taken[0] * 1000:,.0f} ms"
    return Row(work, statistics.median(taken), "s", {"HTCondor": theirs_s}, (target,), note)


def small_query_s(pool: Pool) -> float:
    def once() -> float:
        cluster = pool.client.submit(TRIVIAL).cluster
        pool.client.wait(cluster)
        return seconds(
            lambda: expect("the job", [job.succeeded for job in pool.client.jobs(cluster)], [True])
        )

    return statistics.median(once() for _ in range(SAMPLES))


def measure(bench: Bench) -> Iterator[Row]:
    finished, idle, log = bench.size(FINISHED), bench.size(IDLE), MadeLog()
    history, bulk = bench.peer("HTCondor", "history", finished), bench.peer("HTCondor", "bulk", idle)
    with temporary_pool() as pool:
        empty_s = small_query_s(pool)
    with pool_with(itertools.chain(log.begin(), log.finished(finished, 1))) as pool:
        client = pool.client

        def query() -> None:
            expect("jobs found", len(client.history(constraint="ClusterId % 1000 == 0")), finished // 1000)

        def sum_by_owner() -> None:
            rows = client.sql(SUM).rows
            expect(
                "owners and jobs", (len(rows), sum(row[2] for row in rows)), (min(OWNERS, finished), finished)
            )

        def summary() -> None:
            expect("idle jobs", sum(row.idle for row in client.summary()), idle)

        pool.rest()
        yield timed(f"A constraint query over {finished:,} finished jobs", query, history.get("query_s"), 100)
        yield timed("A sum by owner over those", sum_by_owner, history.get("sum_s"), 100)
        client.submit(TRIVIAL | WAITING, count=idle)
        yield timed(f"List {idle:,} idle jobs as a summary, at once", summary, bulk.get("list_s"), 10)
        pool.rest()
        work = "A small query just after a job has run, beside that history and queue"
        yield Row(work, small_query_s(pool), "s", {"empty pool": empty_s})
