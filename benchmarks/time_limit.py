"""How late a time limit is enforced, beside many waiting jobs that each have their own `periodic_remove`.

The limited job is submitted straight after the waiting ones, so the scheduler has yet to look at their
policies. The figure is from the start of its run until it is closed, less the time that it was allowed.
"""

from collections.abc import Iterator

from benchmarks.measuring import Bench, Row, Target, expect
from benchmarks.pools import TRIVIAL, Pool, temporary_pool

WAITING_JOBS, ALLOWED_S, MOST_LATE_S = 50_000, 3, 2.0

OWN_POLICY = TRIVIAL | {
    "requirements": "false",
    "seconds": "86400 + $(Process)",
    "+MaxWait": "$INT(seconds)",
    "periodic_remove": "time() - QDate > MaxWait",
}


def late_s(pool: Pool, allowed_s: int) -> float:
    job = TRIVIAL | {
        "executable": "/bin/sleep",
        "arguments": "1000",
        "allowed_execute_duration": str(allowed_s),
    }
    pool.client.wait(cluster := pool.client.submit(job).cluster)
    expect("status", [job.status for job in pool.client.queue([cluster])], ["held"])
    [run] = pool.client.runs(cluster)
    assert run.started_at and run.closed_at
    return (run.closed_at - run.started_at).total_seconds() - allowed_s


def measure(bench: Bench) -> Iterator[Row]:
    waiting, allowed_s = bench.size(WAITING_JOBS), bench.size(ALLOWED_S)
    with temporary_pool() as pool:
        alone_s = late_s(pool, allowed_s)
        pool.client.submit(OWN_POLICY, count=waiting)
        beside_s = late_s(pool, allowed_s)
        expect("idle jobs", sum(row.idle for row in pool.client.summary()), waiting)
    work = f"Lateness of a {allowed_s} s time limit, beside {waiting:,} jobs with their own `periodic_remove`"
    yield Row(
        work, beside_s, "s", {"none waiting": alone_s, "goal": MOST_LATE_S}, (Target("at most", 1, "goal"),)
    )
