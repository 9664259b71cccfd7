"""What the peers' scripts share. Like `measuring`, it needs nothing but the standard library."""

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

Result = dict[str, float]


def arguments(description: str | None, workloads: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload", choices=list(workloads))
    parser.add_argument("count", type=int, help="of jobs, nodes, records or samples")
    return parser.parse_args()


def isolate_network() -> None:
    """Start this script again in a network namespace that has only loopback."""
    if os.environ.get("BENCH_ISOLATED"):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        socket.sethostname("localhost")
        return
    namespaces = ["--net", "--uts", *(["--map-root-user"] if os.geteuid() else [])]
    command = ["unshare", *namespaces, sys.executable, *sys.orig_argv[1:]]
    os.execvpe("unshare", command, os.environ | {"BENCH_ISOLATED": "1"})


def process_tree(pid: int) -> list[int]:
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    children = (int(child) for path in listings for child in path.read_text().split())
    return [pid, *(descendant for child in children for descendant in process_tree(child))]


def memory_mb(pids: Iterable[int]) -> float:
    """The sum of the proportional set sizes."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
