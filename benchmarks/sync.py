"""The cost of `sync_interval: always`, which Roost sets for every broker from version 2.10 on.

One such broker runs both pools. For the one that does not sync, a wrapper has it pass for an older version.
It is the installed one if that is new enough, or else the one that `make bench-peers` unpacks.
"""

import shlex
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.measuring import SLOTS, Bench, Row
from benchmarks.pools import temporary_pool
from roost.services.supervisor import find_broker

JOBS, SAMPLES = 3000, 30
UNPACKED = peers.ROOT / ".venv-broker/nats-server"
WRAPPER = '#!/bin/sh\n[ "$1" = --version ] && exec echo nats-server: v2.9.10\nexec {} "$@"\n'


def rate_and_latency(broker: str, jobs: int, samples: int) -> tuple[float, float]:
    with temporary_pool(broker=broker) as pool:
        pool.run_jobs(SLOTS)
        return jobs / pool.run_jobs(jobs), statistics.median(pool.run_jobs(1) for _ in range(samples))


def measure(bench: Bench) -> Iterator[Row]:
    jobs, samples = bench.size(JOBS), bench.size(SAMPLES)
    found = (find_broker.installed(each) for each in (None, UNPACKED) if each is None or each.exists())
    broker = next((each for each in found if each and each.syncs_each_write), None)
    if broker is None:
        yield Row("With `sync_interval: always`", None, "jobs/s", note="it needs nats-server 2.10 or later")
        return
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
