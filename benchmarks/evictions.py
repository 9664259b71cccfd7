"""The goodput of an unchanged program that is evicted every 20 s, with process checkpoints and without.

The program is Python, holds 100 MB that cannot be compressed, and hashes it for about two minutes.
It is vacated every 20 s by the clock, whatever it is doing, and its answer is checked. Without checkpoints it
can never finish, so it is removed after as many evictions. Goodput is the share of its runs' wall time that
was kept work, as `roost goodput` gives it. It needs CRIU, which `make bench-criu` brings.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Bench, Row, Target, expect, seconds
from benchmarks.pools import Pool, temporary_pool

EVERY_S, WORK_S, MEMORY_MB = 20, 120, 100
LOOK_S, TRIAL_ROUNDS = 0.5, 20

PROGRAM = f"""
import hashlib, random, sys
data, digest = random.Random(1).randbytes({MEMORY_MB} * 2**20), hashlib.sha256()
for _ in range(int(sys.argv[1])):
    digest.update(data)
print(digest.hexdigest())
"""


def undisturbed(rounds: int) -> str:
    return subprocess.check_output([sys.executable, "program.py", str(rounds)], text=True)


def evicted(pool: Pool, rounds: int, universe: str, most_evictions: int) -> int:
    """Returns the job's cluster once it has left the queue."""
    job = {
        "executable": sys.executable,
        "transfer_executable": "false",
        "arguments": f"program.py {rounds}",
        "transfer_input_files": "program.py",
        "should_transfer_files": "yes",
        "output": "out",
        "request_memory": f"{4 * MEMORY_MB}MB",
        "universe": universe,
    }
    cluster, began = pool.client.submit(job).cluster, time.monotonic()
    for number in range(1, most_evictions + 1):
        while (left_s := began + number * EVERY_S - time.monotonic()) > 0:
            if not pool.client.queue(cluster):
                return cluster
            time.sleep(min(LOOK_S, left_s))
        if number < most_evictions:
            pool.client.vacate(cluster)
    pool.client.remove(cluster)
    pool.client.wait(cluster)
    return cluster


def measure(bench: Bench) -> Iterator[Row]:
    work_s = bench.size(WORK_S, EVERY_S + 5)
    with temporary_pool() as pool:
        Path("program.py").write_text(PROGRAM)
        trial_s = seconds(lambda: undisturbed(TRIAL_ROUNDS)) - seconds(lambda: undisturbed(0))
        rounds = round(TRIAL_ROUNDS * work_s / trial_s)
        answer = undisturbed(rounds)
        [saved] = pool.client.goodput(evicted(pool, rounds, "standard", 10 * work_s // EVERY_S))
        expect("the program's answer", Path("out").read_text(), answer)
        [plain] = pool.client.goodput(evicted(pool, rounds, "vanilla", saved.runs - 1))
    others: dict[str, float | None] = {"without": 100 * plain.goodput_s / plain.wall_s, "all": 100}
    each_s = (saved.wall_s - saved.goodput_s) / (saved.runs - 1)
    note = f"{saved.runs - 1} evictions, which cost {each_s:.2f} s each"
    work = (
        f"Goodput of a program of {MEMORY_MB} MB that is evicted every {EVERY_S} s, with process checkpoints"
    )
    yield Row(
        work, 100 * saved.goodput_s / saved.wall_s, "%", others, (Target("at least", 0.9, "all"),), note
    )
