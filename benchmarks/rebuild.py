"""`roost rebuild` on a log from `made_logs`, beside DuckDB taking in the same events and doing no more.

The rebuild is timed from a connected client: it reads the broker, checks the events, folds jobs and runs, and
seals them into Parquet. The limit is handed the events already in memory, 100,000 at a time as a list of JSON
texts, and inserts each one's text and the five fields that most events share into a table in memory.
"""

import itertools
import json
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb

from benchmarks.made_logs import MadeLog, pool_with
from benchmarks.measuring import Bench, Row, Target, expect, seconds
from benchmarks.pools import SERVICES
from roost.events.commits import Message

EVENTS = 5_000_000
EVENTS_A_JOB = 9
CLUSTER_SIZE = 10_000
AT_ONCE = 100_000
LIMIT = "DuckDB's bare ingest"
FIELDS = {
    "type": "VARCHAR",
    "occurred_at": "DOUBLE",
    "cluster": "INTEGER",
    "proc": "INTEGER",
    "run": "INTEGER",
}


def made(log: MadeLog, jobs: int) -> Iterator[Message]:
    return itertools.chain(log.begin(), log.finished(jobs, CLUSTER_SIZE))


def bare_ingest_s(messages: Iterator[Message]) -> float:
    encode = json.JSONEncoder(separators=(",", ":")).encode
    texts = (encode(event) for message in messages for event in json.loads(message.body)["events"])
    fields = f"unnest(from_json(data, '{json.dumps(FIELDS)}'))"
    rows = f"SELECT {fields}, data FROM unnest($1::VARCHAR[]) AS texts(data)"
    total_s = 0.0
    with duckdb.connect() as database:
        database.execute(f"CREATE TABLE events AS {rows}", [[]])
        while batch := list(itertools.islice(texts, AT_ONCE)):
            total_s += seconds(partial(database.execute, f"INSERT INTO events {rows}", [batch]))
    return total_s


def measure(bench: Bench) -> Iterator[Row]:
    jobs, log = bench.size(EVENTS // EVENTS_A_JOB), MadeLog()
    with pool_with(made(log, jobs)) as pool:
        pool.rest()
        before_s = pool.cpu_s()[SERVICES]
        rebuild_s = seconds(lambda: list(pool.client.rebuild()))
        cpu_s = pool.cpu_s()[SERVICES] - before_s
        with ThreadPoolExecutor(1) as beside:
            rebuilding, answers_s = beside.submit(lambda: list(pool.client.rebuild())), []
            while not rebuilding.done():
                answers_s.append(seconds(pool.ask_scheduler))
            rebuilding.result()
        expect("finished jobs", sum(row.succeeded for row in pool.client.summary(scope="history")), jobs)
    limit = log.events / bare_ingest_s(made(MadeLog(), jobs))
    yield Row(
        f"Rebuild projections from {log.events:,} events",
        log.events / rebuild_s,
        "events/s",
        {LIMIT: limit},
        (Target("at least", 1 / 3, LIMIT),),
        f"{1e6 * cpu_s / log.events:.1f} µs of the projector's cpu for each event",
    )
    note = f"the median {statistics.median(answers_s) * 1000:.0f} ms, with connecting"
    yield Row("The scheduler's slowest answer during another rebuild", max(answers_s), "s", note=note)
