"""The cost of `sync_interval: always`, which Roost sets for every broker.

One broker runs both pools. For the one that does not sync, a wrapper changes the broker's configuration.
"""

import shlex
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import SLOTS, Bench, Row
from benchmarks.pools import temporary_pool
from roost.services.supervisor.broker import find_broker

JOBS, SAMPLES = 3000, 30
WRAPPER = """#!/bin/sh\n[ "$1" = -c ] && sed -i 's/"always"/"2m"/' "$2"\nexec {} "$@"\n"""


def rate_and_latency(broker: str, jobs: int, samples: int) -> tuple[float, float]:
    with temporary_pool(broker=broker) as pool:
        pool.run_jobs(SLOTS)
        return jobs / pool.run_jobs(jobs), statistics.median(pool.run_jobs(1) for _ in range(samples))


def measure(bench: Bench) -> Iterator[Row]:
    jobs, samples = bench.size(JOBS), bench.size(SAMPLES)
    broker = find_broker.find(None, print)
    rate, latency_s = rate_and_latency(broker.path, jobs, samples)
    with tempfile.TemporaryDirectory() as folder:
        wrapper = Path(folder, "nats-server")
        wrapper.write_text(WRAPPER.format(shlex.quote(broker.path)))
        wrapper.chmod(0o755)
        free_rate, free_latency_s = rate_and_latency(str(wrapper), jobs, samples)
    note = f"nats-server {broker.version_text}"
    yield Row(
        f"{jobs:,} jobs with `sync_interval: always`", rate, "jobs/s", {"without": free_rate}, note=note
    )
    yield Row("One job with it, straight after the last", latency_s, "s", {"without": free_latency_s})
