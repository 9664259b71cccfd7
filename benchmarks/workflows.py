"""How soon a chain of trivial nodes ends, and what it costs to check, accept and remove large workflows.

The chain is timed from before the DAG file is read until the wait returns, on a connected client. Each large
workflow has a new pool, and is timed from the start of `condor_submit_dag` until the workflow service has
counted its nodes, which is after `workflow_loaded` is in the log. Its jobs match no machine.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pools import temporary_pool

from roost import Client
from roost.compat.environment import shell_lines
from roost.events.home import Home
from roost.formats import dag

CHAIN_NODES = 20
# Measured once on HTCondor 23.9.6 with its intervals at their shortest, and not in this run.
TUNED_DAGMAN_S = 40
TARGET_SHARE = 1 / 50
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
COLUMNS = ("file MB", "checked s", "accepted s", "command MB", "pool +MB", "condor_q s", "removed s")


def jobs(prefix: str, count: int) -> tuple[list[str], str]:
    names = [f"{prefix}{number}" for number in range(count)]
    return names, "".join(f'JOB {name} node.sub\nVARS {name} arguments="{name}"\n' for name in names)


def chain(length: int) -> str:
    names, text = jobs("n", length)
    return text + "".join(f"PARENT {names[at - 1]} CHILD {names[at]}\n" for at in range(1, length))


def pairs(nodes: int) -> str:
    """Half of the nodes are ready at once, and each has a child."""
    names, text = jobs("n", nodes)
    return text + "".join(f"PARENT {names[at - 1]} CHILD {names[at]}\n" for at in range(1, nodes, 2))


def all_to_all(side: int) -> str:
    (parents, first), (children, second) = jobs("p", side), jobs("c", side)
    return f"{first}{second}PARENT {' '.join(parents)} CHILD {' '.join(children)}\n"


def chain_seconds(client: Client, name: str) -> float:
    Path(name).write_text(chain(CHAIN_NODES))
    began = time.perf_counter()
    workflow = client.submit(dag.prepare(dag.Options([name]), os.getcwd(), os.environ).submit_file).cluster
    client.wait(workflow)
    seconds = time.perf_counter() - began
    nodes = client.summary(constraint=f"DAGManJobId == {workflow}", scope="history")
    if sum(row.succeeded for row in nodes) != CHAIN_NODES:
        raise SystemExit("not every node of the chain succeeded")
    return seconds


def command(home: Home, name: str, *arguments: str) -> tuple[str, float, float]:
    """A condor_* command's output, its seconds and its peak memory in MB."""
    began = time.perf_counter()
    argv = [sys.executable, "-ISc", MEASURING, str(home.path / "bin" / name), *arguments]
    output = subprocess.check_output(argv, text=True, env=os.environ | {"ROOST_HOME": str(home.path)})
    return output, time.perf_counter() - began, int(output.split()[-1]) / 1024


def pool_peak_mb(client: Client) -> float:
    """The sum of each service's own peak."""
    statuses = [Path(f"/proc/{service.pid}/status").read_text() for service in client.services()]
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def measure_large(text: str) -> tuple[float, ...]:
    """A figure for each of `COLUMNS`."""
    with temporary_pool(4) as (client, folder):
        home = Home(folder / "pool")
        shell_lines(home)
        Path("node.sub").write_text("executable = /bin/true\nrequirements = false\nqueue\n")
        Path("large.dag").write_text(text)
        pool_before_mb, began = pool_peak_mb(client), time.perf_counter()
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
        pool_mb = pool_peak_mb(client) - pool_before_mb
    return len(text) / 2**20, checked_s, accepted_s, command_mb, pool_mb, max(queries_s), removed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of the chain")
    parser.add_argument("--nodes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    options = parser.parse_args()
    with temporary_pool(4) as (client, _):
        Path("node.sub").write_text("executable = /bin/true\nqueue\n")
        rounds = [chain_seconds(client, f"chain{number}.dag") for number in range(options.rounds)]
    print(
        f"chain of {CHAIN_NODES} nodes: median {statistics.median(rounds):.2f} s, "
        f"from {min(rounds):.2f} to {max(rounds):.2f} (target {TUNED_DAGMAN_S * TARGET_SHARE:.2f} s: "
        f"1/{1 / TARGET_SHARE:.0f} of tuned DAGMan's {TUNED_DAGMAN_S} s, which is not from this run)"
    )
    shapes = {f"{nodes:,} nodes": pairs(nodes) for nodes in options.nodes}
    shapes["1,000 to 1,000"] = all_to_all(1000)
    print(f"{'':<16}", *(f"{column:>11}" for column in COLUMNS))
    for name, text in shapes.items():
        print(f"{name:<16}", *(f"{figure:11.2f}" for figure in measure_large(text)), flush=True)
    print("condor_q is the slowest call while the workflow filled the queue and was removed.")


if __name__ == "__main__":
    main()
