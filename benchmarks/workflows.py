"""What it costs to check, accept and remove large workflows.

Each has a new pool, and is timed from the start of `condor_submit_dag` until the workflow service has counted
its nodes, which is after `workflow_loaded` is in the log. Its jobs match no machine.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Bench, Row
from benchmarks.pools import temporary_pool
from roost.compat.environment import shell_lines
from roost.formats import dag
from roost.protocol.home import Home

NODES = (1000, 10_000, 100_000)
SIDE = 1000
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def jobs(prefix: str, count: int) -> tuple[list[str], str]:
    names = [f"{prefix}{number}" for number in range(count)]
    return names, "".join(f'JOB {name} node.sub\nVARS {name} arguments="{name}"\n' for name in names)


def pairs(nodes: int) -> str:
    """Half of the nodes are ready at once, and each has a child."""
    names, text = jobs("n", nodes)
    return text + "".join(f"PARENT {names[at - 1]} CHILD {names[at]}\n" for at in range(1, nodes, 2))


def all_to_all(side: int) -> str:
    (parents, first), (children, second) = jobs("p", side), jobs("c", side)
    return f"{first}{second}PARENT {' '.join(parents)} CHILD {' '.join(children)}\n"


def command(home: Home, name: str, *arguments: str) -> tuple[str, float, float]:
    """A condor_* command's output, its seconds and its peak memory in MB."""
    began = time.perf_counter()
    argv = [sys.executable, "-ISc", MEASURING, str(home.path / "bin" / name), *arguments]
    output = subprocess.check_output(argv, text=True, env=os.environ | {"ROOST_HOME": str(home.path)})
    return output, time.perf_counter() - began, int(output.split()[-1]) / 1024


def measure_large(name: str, text: str) -> Row:
    with temporary_pool() as pool:
        client, home = pool.client, pool.home
        shell_lines(home)
        Path("node.sub").write_text("executable = /bin/true\nrequirements = false\nqueue\n")
        Path("large.dag").write_text(text)
        pool_before_mb, began = pool.peak_memory_mb(), time.perf_counter()
        output, checked_s, command_mb = command(home, "condor_submit_dag", "large.dag")
        [workflow] = re.findall(r"submitted to cluster (\d+)", output)
        next(iter(client.events(workflow, types=["workflow_counted"], follow=True)))
        accepted_s = time.perf_counter() - began

        # Queries go on while the workflow submits up to its limit of idle jobs, and while it is removed.
        full = min(dag.Settings().max_idle, text.count("JOB ") // 2)
        queries_s = [command(home, "condor_q")[1]]
        while client.ads(workflow, attributes=["DAG_JobsIdle"])[0]["DAG_JobsIdle"] != full:
            queries_s.append(command(home, "condor_q")[1])
        began = time.perf_counter()
        client.remove(workflow)
        while client.queue(workflow):
            queries_s.append(command(home, "condor_q")[1])
        removed_s = time.perf_counter() - began
        pool_mb = pool.peak_memory_mb() - pool_before_mb
    note = (
        f"checked in {checked_s:.1f} s; the command's memory {command_mb:.0f} MB, the pool's growth "
        f"{pool_mb:.0f} MB; slowest `condor_q` meanwhile {max(queries_s):.1f} s; removed in {removed_s:.1f} s"
    )
    return Row(f"Accept a workflow of {name}", accepted_s, "s", note=note)


def measure(bench: Bench) -> Iterator[Row]:
    for nodes in sorted({2 * bench.size(each // 2, least=50) for each in NODES}):
        yield measure_large(f"{nodes:,} nodes", pairs(nodes))
    side = bench.size(SIDE)
    yield measure_large(f"{side:,} parents of {side:,} children", all_to_all(side))
