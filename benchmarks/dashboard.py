"""The dashboard's pages, over HTTP, with a million jobs in the history and another million in the queue.

A tenth of the history ran, in a log from `made_logs`; the rest was removed. The queue's jobs match no
machine. A job is submitted before each request, so that no answer can be an earlier one's. Each figure is a
median of three, beside `roost.Client` listing the first 50 jobs of the queue.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator

from benchmarks.made_logs import MadeLog, pool_with
from benchmarks.measuring import WAITING, Bench, Row, expect, seconds
from benchmarks.pools import TRIVIAL
from tests.web import dashboards

JOBS = 1_000_000
SAMPLES = 3


def measure(bench: Bench) -> Iterator[Row]:
    jobs, log = bench.size(JOBS, 1000), MadeLog()
    ran, last_page = jobs // 10, jobs // 50
    with pool_with(itertools.chain(log.begin(), log.finished(ran, 1000))) as pool:
        client, waiting = pool.client, TRIVIAL | WAITING
        client.remove(client.submit(waiting, count=jobs - ran).cluster)
        client.submit(waiting, count=jobs)
        queued = client.position()

        def median_s(action: Callable[[], object]) -> float:
            times = []
            for _ in range(SAMPLES):
                client.submit(waiting)
                times.append(seconds(action))
            return statistics.median(times)

        with dashboards.of_pool(pool.home.path) as site:
            expect("the history's count", f"of {jobs:,}" in site.get("/history"), True)
            listing = {"the client": median_s(lambda: client.queue(limit=50))}
            for work, path, query in (
                ("the queue's first page", "/queue", {}),
                ("the queue's last page", "/queue", {"page": last_page}),
                ("a search of the queue's text", "/queue", {"text": "no such text"}),
                ("the queue, rewound", "/queue", {"at": queued}),
                ("the history's first page", "/history", {}),
                ("one owner's history, by run time", "/history", {"owner": "user1", "sort": "-time"}),
                ("a job", "/jobs/1.0", {}),
                ("the charts of all time", "/", {"range": "all"}),
            ):
                taken_s = median_s(lambda path=path, query=query: site.get(path, **query))
                yield Row(f"Dashboard, {jobs:,} queued and as many finished: {work}", taken_s, "s", listing)
