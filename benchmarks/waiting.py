"""What small jobs cost beside many waiting ones that all differ.

A job that sleeps holds most of the machine's memory. The waiting jobs fit the machine, but not what is left
of it, so the small ones pass them. No room is held, which would soon keep the small ones back. The figure is
the cpu time of the scheduler's process, from a rested pool until the small jobs have ended: the median of
three, before the waiting jobs are submitted and after.
"""

import statistics
from collections.abc import Iterator

import psutil

from benchmarks.measuring import ROUNDS, Bench, Row, Target, expect, seconds
from benchmarks.pools import TRIVIAL, Pool, temporary_pool

SMALL_JOBS, FEW, MANY = 30, 4000, 100_000
# None of this memory is used.
MACHINE_MB, BLOCKER_MB, LEAST_WAITING_MB = 200_000, 150_000, 60_000

SLEEP = TRIVIAL | {"executable": "/bin/sleep"}
LARGE = TRIVIAL | {"request_memory": str(LEAST_WAITING_MB)}
OWN_MEMORY = TRIVIAL | {"mb": f"{LEAST_WAITING_MB} + $(Process)", "request_memory": "$INT(mb)"}
OWN_REQUIREMENTS = LARGE | {"requirements": "TARGET.Cpus > -$(Process)"}
OWN_ACCOUNT = LARGE | {"accounting_group": "lab", "accounting_group_user": "user$(Process)"}


def cost_s(pool: Pool, bench: Bench) -> float:
    scheduler = next(psutil.Process(each.pid) for each in pool.client.services() if each.name == "scheduler")
    small, count, costs = SLEEP | {"arguments": "0.2", "request_memory": "64"}, bench.size(SMALL_JOBS), []
    pool.rest()
    for _ in range(bench.size(ROUNDS)):
        before_s = sum(scheduler.cpu_times()[:4])
        pool.client.wait(cluster := pool.client.submit(small, count=count).cluster)
        costs.append(sum(scheduler.cpu_times()[:4]) - before_s)
        expect("successes", sum(row.succeeded for row in pool.client.summary([cluster], scope="all")), count)
    return statistics.median(costs)


def measure(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(FEW), bench.size(MANY)
    crowds = [
        ("each ask for different memory", OWN_MEMORY, 1, few),
        ("each have different requirements", OWN_REQUIREMENTS, 1, few),
        ("are each of another account", OWN_ACCOUNT, 1, few),
        ("are each a cluster", LARGE, few // 2, 1),
        ("each ask for different memory", OWN_MEMORY, 1, many),
    ]
    with temporary_pool(memory=MACHINE_MB, scheduler={"hold_room_after": 100_000}) as pool:
        client = pool.client
        client.submit(SLEEP | {"arguments": "100000", "request_memory": str(BLOCKER_MB)})
        for what, job, submissions, count in crowds:
            alone_s = cost_s(pool, bench)
            clusters = [client.submit(job, count=count).cluster for _ in range(submissions)]
            beside_s, waiting = cost_s(pool, bench), submissions * count
            expect("idle jobs", sum(row.idle for row in client.summary()), waiting)
            why_s = seconds(lambda: client.why(clusters[-1]))  # noqa: B023
            client.remove(clusters)
            work = f"Scheduler's cpu for {bench.size(SMALL_JOBS)} small jobs, beside {waiting:,} that {what}"
            target, note = Target("at most", 1.5, "none waiting"), f"`why` takes {1000 * why_s:.0f} ms"
            yield Row(work, beside_s, "s", {"none waiting": alone_s}, (target,), note)
