"""HTCondor, on a new private pool. It needs root, and `htcondor-pool install` at PEER_ROOT.

The script starts the pool, then runs a copy of itself inside it, so that entering the chroot is not timed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import htcondor_tools
from benchmarks.measuring import JOB, PAUSE_S, SLOTS, WAITING, expect, median_seconds, seconds, wait_until
from benchmarks.peers.running import Result, arguments, isolate_network, memory_mb, process_tree

TUNED = [
    "NEGOTIATOR_INTERVAL = 1",
    "NEGOTIATOR_CYCLE_DELAY = 0",
    "NEGOTIATOR_MIN_INTERVAL = 0",
    "SCHEDD_MIN_INTERVAL = 0",
    "SCHEDD_INTERVAL_TIMESLICE = 1",
    "DAGMAN_USER_LOG_SCAN_INTERVAL = 1",
    "DAGMAN_MAX_SUBMITS_PER_INTERVAL = 1000",
    "DAGMAN_QUEUE_UPDATE_INTERVAL = 1",
    "NUM_SLOTS = $(NUM_CPUS)",
    "SLOT_TYPE_1 = cpus=1",
    "SLOT_TYPE_1_PARTITIONABLE = false",
    "NUM_SLOTS_TYPE_1 = $(NUM_CPUS)",
]
# With the default intervals these measure only timers. The others are no faster when tuned.
TUNED_WORKLOADS = ("latency", "chain", "bag", "commands", "recipe")
NEGOTIATOR_REST_S = 21  # just over the default NEGOTIATOR_CYCLE_DELAY
SUBMISSION_LIMIT = 20_000  # the default MAX_JOBS_PER_SUBMISSION
OWNERS = 50


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def describe(name: str, count: int, *lines: str) -> str:
    """Write a submit file for jobs that run in place, with no file transfer."""
    head = [f"executable = {JOB}", "transfer_executable = false", "should_transfer_files = no"]
    Path(f"{name}.sub").write_text("\n".join([*head, *lines, f"queue {count}\n"]))
    return f"{name}.sub"


def run_jobs(name: str, count: int) -> float:
    log = Path(f"{name}.log")
    log.unlink(missing_ok=True)
    submit_file = describe(name, count, f"log = {log}")
    elapsed = seconds(lambda: (output("condor_submit", submit_file), output("condor_wait", str(log))))
    expect("successes", log.read_text().count("Normal termination (return value 0)"), count)
    return elapsed


def daemons(*names: str) -> list[int]:
    """The pool's processes whose command starts with one of the names."""
    tree = process_tree(int(Path("../run/master.pid").read_text()))
    return [pid for pid in tree if Path(f"/proc/{pid}/comm").read_text().startswith(names)]


def warm_up() -> None:
    """Run a few jobs, then let the negotiator's rate limit lapse."""
    run_jobs("warm", SLOTS)
    tuned = output("condor_config_val", "NEGOTIATOR_MIN_INTERVAL").strip() == "0"
    time.sleep(1 if tuned else NEGOTIATOR_REST_S)


def throughput(n: int) -> Result:
    warm_up()
    return {"per_s": n / run_jobs("jobs", n)}


def latency(n: int) -> Result:
    warm_up()
    return {"seconds": median_seconds(lambda: run_jobs("one", 1), n, PAUSE_S)}


def bulk(n: int) -> Result:
    lines = [f"{command} = {value}" for command, value in WAITING.items()]
    sizes = [min(SUBMISSION_LIMIT, n - first) for first in range(0, n, SUBMISSION_LIMIT)]
    files = [describe(f"bulk{number}", size, *lines) for number, size in enumerate(sizes)]
    before_mb = memory_mb(daemons("condor_"))
    result = {"submit_s": seconds(lambda: [output("condor_submit", file) for file in files])}
    result["bytes_per_job"] = (memory_mb(daemons("condor_")) - before_mb) * 2**20 / n
    result["list_s"] = seconds(lambda: expect("listed", f"{n} jobs; 0 completed" in output("condor_q"), True))

    def remove() -> None:
        output("condor_rm", "-all")
        wait_until(lambda: not output("condor_q", "-limit", "1", "-af", "ProcId"), 0.2)

    return result | {"remove_s": seconds(remove)}


def dag(n: int, *, chained: bool) -> Result:
    node = describe("node", 1)
    lines = [f"JOB n{i} {node}" for i in range(n)]
    if chained:
        lines += [f"PARENT n{i - 1} CHILD n{i}" for i in range(1, n)]
    Path("w.dag").write_text("\n".join(lines) + "\n")
    warm_up()
    elapsed = seconds(
        lambda: (output("condor_submit_dag", "w.dag"), output("condor_wait", "w.dag.dagman.log"))
    )
    expect("successes", Path("w.dag.nodes.log").read_text().count("Normal termination (return value 0)"), n)
    return {"seconds": elapsed}


def synthesize_history(n: int) -> Path:
    """Repeat a real history record n times, varying its id, owner and wall time."""
    run_jobs("seed", 1)
    real = Path(output("condor_config_val", "HISTORY").strip())
    wait_until(lambda: real.exists() and "***" in real.read_text(), 0.2)
    template = real.read_text().replace("%", "%%")
    for pattern, replacement in [
        (r"\bClusterId = \d+", "ClusterId = %(id)d"),
        (r'\bOwner = "\w+"', 'Owner = "user%(owner)d"'),
        (r"\bRemoteWallClockTime = [\d.]+", "RemoteWallClockTime = %(wall)d.0"),
        (r"\bOffset = \d+", "Offset = %(offset)d"),
    ]:
        template = re.sub(pattern, replacement, template)
    path = Path("history")
    with path.open("wb") as file:
        for i in range(n):
            file.write(
                (
                    template % {"id": i + 1, "owner": i % OWNERS, "wall": i % 3600, "offset": file.tell()}
                ).encode()
            )
        file.flush()
        os.fsync(file.fileno())
    return path


def history(n: int) -> Result:
    path = synthesize_history(n)
    command = ("condor_history", "-file", str(path))
    query = (*command, "-constraint", "ClusterId % 1000 == 0", "-af", "ClusterId")

    def sum_per_owner() -> None:
        totals: dict[str, float] = {}
        for line in output(*command, "-af", "Owner", "RemoteWallClockTime").splitlines():
            owner, wall = line.split()
            totals[owner] = totals.get(owner, 0) + float(wall)
        expect("the sum", sum(totals.values()), sum(i % 3600 for i in range(n)))

    query_s = seconds(lambda: expect("jobs found", len(output(*query).split()), n // 1000))
    return {"query_s": query_s, "sum_s": seconds(sum_per_owner)}


def footprint(_: int) -> Result:
    return {"idle_mb": memory_mb(daemons("condor_"))}


WORKLOADS: dict[str, Callable[[int], Result]] = {
    "throughput": throughput,
    "latency": latency,
    "bulk": bulk,
    "chain": partial(dag, chained=True),
    "bag": partial(dag, chained=False),
    "history": history,
    "footprint": footprint,
    "commands": htcondor_tools.commands,
    "recipe": htcondor_tools.recipe,
}


def in_fresh_pool(config: list[str]) -> Result:
    here = Path(__file__).parent
    tool, name = str(here / "htcondor-pool"), f"bench{os.getpid()}"
    folder = Path(os.environ["PEER_ROOT"], "pools", name)
    try:
        output(tool, "start", name, str(SLOTS), *config)
        shutil.copytree(here.parent, folder / "work/benchmarks")
        shutil.copytree(htcondor_tools.EXAMPLE, folder / "work/examples/percentage")
        inside = ["python3", "-m", "benchmarks.peers.bench_htcondor", *sys.argv[1:]]
        result: Result = json.loads(output(tool, "run", name, *inside))
        return result
    finally:
        status = Path("/proc", (folder / "run/master.pid").read_text().strip(), "cmdline")
        subprocess.run([tool, "stop", name], check=True)
        wait_until(lambda: not (status.exists() and status.read_bytes()), 0.1)
        shutil.rmtree(folder)


def main() -> None:
    given = arguments(__doc__, WORKLOADS)
    if "PEER_ROOT" in os.environ:
        isolate_network()
        print(json.dumps(in_fresh_pool(TUNED if given.workload in TUNED_WORKLOADS else [])))
    elif Path.cwd().match("/pools/bench*/work"):
        print(json.dumps(WORKLOADS[given.workload](given.count)))
    else:
        raise SystemExit("set PEER_ROOT")


if __name__ == "__main__":
    main()
