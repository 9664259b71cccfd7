"""A pool with 10 million finished jobs, beside one with 100,000 and an empty one. All jobs are synthetic.

`made_years` says how they are made. The broker's store is measured once the pool has archived what is due,
under the default settings. A start is `roost up`, as a whole process, until a query is answered; each is of
other code than the start before. A look-up asks a connected client for one job, from all over the history.
The report is `roost usage --since 365d`, as a whole process; HTCondor sums 200,000 jobs by owner. Each time
is a median.
"""

import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import roost
from benchmarks.made_years import CLUSTER_SIZE, pool_with_blocks
from benchmarks.measuring import Bench, Row, Target, expect, median_seconds, seconds, wait_until
from benchmarks.pools import Pool, temporary_pool
from roost.services.supervisor import control
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.archivist import MAX_STREAM_BYTES

BLOCK_JOBS, BLOCKS = 100_000, 100
HTCONDORS_JOBS = 200_000
STARTS, LOOK_UPS, REPORTS = 4, 41, 5
# The archivist looks for work twice in this time.
SETTLE_S = 25
CHANGED = ("events/log.py", "services/model/pool.py", "protocol/rows.py", "projections/answers.py")


def other_release(folder: Path) -> Path:
    """A copy of the code with a change in each layer, for `PYTHONPATH`."""
    shutil.copytree(Path(roost.__file__).parent, folder / "roost")
    for name in CHANGED:
        with (folder / "roost" / name).open("a") as file:
            file.write("\nCHANGED = True\n")
    compileall.compile_dir(folder, quiet=1)
    return folder


def run(pool: Pool, *arguments: str, **variables: str) -> str:
    environ = os.environ | {"ROOST_HOME": str(pool.home.path)} | variables
    return subprocess.check_output(
        [sys.executable, "-P", "-m", "roost.cli", *arguments], env=environ, text=True
    )


def start_s(bench: Bench, pool: Pool, release: Path) -> float:
    def start(number: int) -> float:
        control.down(pool.home)
        variables = {} if number % 2 else {"PYTHONPATH": str(release)}
        return seconds(lambda: (run(pool, "up", **variables), pool.client.queue(limit=1)))

    return statistics.median(map(start, range(bench.size(STARTS))))


def look_up_s(pool: Pool, jobs: int, block_jobs: int) -> float:
    def look_up(job: str) -> float:
        return seconds(lambda: expect(job, [each.succeeded for each in pool.client.jobs(job)], [True]))

    chance, size = random.Random(0), min(CLUSTER_SIZE, block_jobs)
    ids = [f"{chance.randint(1, jobs // size)}.{chance.randrange(size)}" for _ in range(LOOK_UPS)]
    return statistics.median(map(look_up, ids))


def store_mb(bench: Bench, pool: Pool) -> float:
    def size_bytes() -> int:
        return sum(
            file.stat().st_size for file in (pool.home.store / "jetstream").rglob("*") if file.is_file()
        )

    def has_settled() -> bool:
        before = ArchiveFolder(pool.home).catalog()
        time.sleep(bench.size(SETTLE_S))
        return size_bytes() < 2 * MAX_STREAM_BYTES and ArchiveFolder(pool.home).catalog() == before

    wait_until(has_settled)
    pool.rest()
    return size_bytes() / 2**20


def measure(bench: Bench) -> Iterator[Row]:
    block_jobs = max(1, bench.size(BLOCK_JOBS) // CLUSTER_SIZE) * CLUSTER_SIZE
    blocks = bench.size(BLOCKS, least=3)
    jobs, few = blocks * block_jobs, f"{block_jobs:,} jobs"
    theirs_s = bench.peer("HTCondor", "history", bench.size(HTCONDORS_JOBS)).get("sum_s")
    with tempfile.TemporaryDirectory() as name:
        release = other_release(Path(name))
        with temporary_pool() as pool:
            empty_s = start_s(bench, pool, release)
        with pool_with_blocks(1, block_jobs, blocks) as pool:
            few_mb, few_s = store_mb(bench, pool), look_up_s(pool, block_jobs, block_jobs)
        with pool_with_blocks(blocks, block_jobs, blocks) as pool:
            of = f"{jobs:,} finished jobs (synthetic)"
            yield Row(
                f"The broker's store, {of}",
                store_mb(bench, pool),
                "MB",
                {few: few_mb},
                (Target("at most", 1, few),),
            )
            taken_s = look_up_s(pool, jobs, block_jobs)
            yield Row(f"Look up one job among {of}", taken_s, "s", {few: few_s}, (Target("at most", 2, few),))
            expect("runs in the report", sum(row.runs for row in pool.client.usage()), jobs)
            taken_s = median_seconds(lambda: run(pool, "usage", "--since", "365d"), bench.size(REPORTS))
            target = Target("faster", 10, "HTCondor")
            yield Row(f"A year's usage report, {of}", taken_s, "s", {"HTCondor": theirs_s}, (target,))
            taken_s, target = start_s(bench, pool, release), Target("at most", 2, "empty pool")
            yield Row(f"Start after an upgrade, {of}", taken_s, "s", {"empty pool": empty_s}, (target,))
            expect("runs after the upgrades", sum(row.runs for row in pool.client.usage()), jobs)
