"""Short script jobs whose files are transferred, beside `xargs` on the same script.

Each job is sent its shell script and an input. It runs `tr` on the input, and sends back the result and both
streams. Roost is timed as in `throughput`, so every output is on disk and the user log is complete. `xargs`
runs the script in place, discards the streams and syncs nothing. The faster of its two runs counts.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import SLOTS, Bench, Row, Target, expect, seconds
from benchmarks.pools import temporary_pool
from roost import Client

JOBS = 2_000
INPUT = "a line of input\n" * 64
SCRIPT = """\
#!/bin/sh
tr a-z A-Z < input.txt > "result.$1"
echo "made result.$1"
echo "job $1 has no complaints" >&2
"""
JOB = {
    "executable": "job.sh",
    "arguments": "$(Process)",
    "should_transfer_files": "yes",
    "transfer_input_files": "input.txt",
    "output": "out.$(Process)",
    "error": "err.$(Process)",
    "log": "jobs.log",
}


def new_folder(parent: Path) -> Path:
    """It has the script and its input, and belongs to whoever owns the parent."""
    folder, owner = Path(tempfile.mkdtemp(dir=parent)), parent.stat()
    (folder / "input.txt").write_text(INPUT)
    (folder / "job.sh").write_text(SCRIPT)
    (folder / "job.sh").chmod(0o755)
    for path in (folder, *folder.iterdir()):
        os.chown(path, owner.st_uid, owner.st_gid)
    return folder


def xargs_rate(jobs: int) -> float:
    command, numbers = ["xargs", f"-P{SLOTS}", "-n1", "./job.sh"], "\n".join(map(str, range(jobs))).encode()
    options = {"env": {"PATH": os.defpath}, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as name:
        folder = new_folder(Path(name))
        return jobs / seconds(
            lambda: subprocess.run(command, input=numbers, cwd=folder, check=True, **options)
        )


def run_jobs(client: Client, parent: Path, count: int) -> float:
    """Seconds from before the submit until the wait returns."""
    folder = new_folder(parent)
    elapsed_s = seconds(lambda: client.wait(client.submit(JOB, count=count, cwd=folder).cluster))
    successes = (folder / "jobs.log").read_text().count("termination (return value 0)")
    expect("successes in the user log", successes, count)
    for number in range(count):
        found = [(folder / f"{name}.{number}").read_text() for name in ("result", "out", "err")]
        wanted = [INPUT.upper(), f"made result.{number}\n", f"job {number} has no complaints\n"]
        expect(f"the files of job {number}", found, wanted)
    return elapsed_s


def measure(bench: Bench) -> Iterator[Row]:
    jobs = bench.size(JOBS)
    before = xargs_rate(jobs)
    with temporary_pool() as pool:
        run_jobs(pool.client, pool.folder, SLOTS)
        rate = jobs / run_jobs(pool.client, pool.folder, jobs)
    others, target = {"xargs": max(before, xargs_rate(jobs))}, Target("at least", 0.25, "xargs")
    yield Row(f"{jobs:,} script jobs with transferred files", rate, "jobs/s", others, (target,))
