"""The systems that Roost is compared with. Each script runs one workload and prints its figures as JSON."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON = Path(os.environ.get("PEER_PYTHON") or ROOT / ".venv-bench/bin/python").absolute()
NAMES = ("HyperQueue", "Dask", "HTCondor")


def is_installed(name: str) -> bool:
    if name == "HTCondor":
        root = os.environ.get("PEER_ROOT")
        return bool(root) and Path(root, "usr/sbin/condor_master").exists()
    return PYTHON.exists()


@functools.cache
def run(name: str, workload: str, count: int) -> dict[str, float]:
    python = sys.executable if name == "HTCondor" else PYTHON
    command = [python, "-m", f"benchmarks.peers.bench_{name.lower()}", workload, str(count)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
