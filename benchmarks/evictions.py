"""The goodput of an unchanged program that is evicted every 20 s, with process checkpoints and without.

The program is Python. It holds 25 or 100 MB that cannot be compressed, and sums checksums of that for about
100 s. It is vacated every 20 s by the clock, whatever it is doing, and its answer is checked. Without
checkpoints it can never finish, so it is removed after a minute. Goodput is the share of its runs' wall time
that was kept work, as `roost goodput` gives it. It needs CRIU, which `make bench-criu` brings.
"""

import contextlib
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Bench, Row, Target, expect
from benchmarks.pools import Pool, temporary_pool
from roost import RefusedError
from roost.protocol.rows import Goodput
from roost.services.platform.criu import trial

EVERY_S, WORK_S, EVICTIONS_WITHOUT = 20, 100, 3
# The target is for the first.
SIZES_MB = (25, 100)
LOOK_S, TRIAL_MB = 0.5, 1000

PROGRAM = """
import random, sys, zlib
size_mb, rounds = map(int, sys.argv[1:])
data = random.Random(1).randbytes(size_mb * 2**20)
print(sum(zlib.crc32(data) for _ in range(rounds)))
"""


def undisturbed(size_mb: int, rounds: int) -> int:
    return int(subprocess.check_output([sys.executable, "program.py", str(size_mb), str(rounds)]))


def rounds_for(work_s: float, size_mb: int) -> int:
    """By cpu time, so that a busy moment cannot make the job too short."""
    block, began_s = bytes(2**20), time.thread_time()
    for _ in range(TRIAL_MB):
        zlib.crc32(block)
    return round(work_s / (time.thread_time() - began_s) * TRIAL_MB / size_mb)


def evicted(pool: Pool, universe: str, size_mb: int, rounds: int, most_evictions: int) -> Goodput:
    """The last eviction is a removal."""
    job = {
        "universe": universe,
        "executable": sys.executable,
        "transfer_executable": "false",
        "arguments": f"program.py {size_mb} {rounds}",
        "transfer_input_files": "program.py",
        "should_transfer_files": "yes",
        "output": "out",
        "request_memory": "1GB",
    }
    cluster, began, evictions = pool.client.submit(job).cluster, time.monotonic(), 0
    while pool.client.queue(cluster) and evictions < most_evictions:
        left_s = began + (evictions + 1) * EVERY_S - time.monotonic()
        time.sleep(max(0, min(LOOK_S, left_s)))
        if left_s <= LOOK_S:
            evictions += 1
            # It may have ended this moment.
            with contextlib.suppress(RefusedError):
                (pool.client.vacate if evictions < most_evictions else pool.client.remove)(cluster)
    pool.client.wait(cluster)
    return pool.client.goodput(cluster)[0]


def measure(bench: Bench) -> Iterator[Row]:
    if not trial.attributes(for_others=False):
        raise RuntimeError("this machine has no CRIU that works; run `make bench-criu`")
    work_s = bench.size(WORK_S, 2 * EVERY_S)
    with temporary_pool() as pool:
        Path("program.py").write_text(PROGRAM)
        rounds = {size_mb: rounds_for(work_s, size_mb) for size_mb in SIZES_MB}
        plain = evicted(pool, "vanilla", SIZES_MB[0], rounds[SIZES_MB[0]], EVICTIONS_WITHOUT)
        expect("runs without checkpoints", plain.runs, EVICTIONS_WITHOUT)
        others: dict[str, float | None] = {"without": 100 * plain.goodput_s / plain.wall_s, "all": 100}
        for size_mb in SIZES_MB:
            saved = evicted(pool, "standard", size_mb, rounds[size_mb], 10 * work_s // EVERY_S)
            expect("the answer", int(Path("out").read_text()), rounds[size_mb] * undisturbed(size_mb, 1))
            evictions, lost_s = saved.runs - 1, saved.wall_s - saved.goodput_s
            note = f"{evictions} evictions cost {lost_s:.1f} s: "
            note += f"saving {saved.checkpoint_s:.1f}, restoring {saved.restart_s:.1f}"
            work = (
                f"Goodput with process checkpoints, of a program with {size_mb} MB evicted every {EVERY_S} s"
            )
            targets = (Target("at least", 0.9, "all"),) if size_mb == SIZES_MB[0] else ()
            yield Row(work, 100 * saved.goodput_s / saved.wall_s, "%", others, targets, note)
