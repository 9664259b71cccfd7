"""The systems that Roost is compared with. Each script runs one workload and prints its figures as JSON."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
PYTHON = Path(os.environ.get("PEER_PYTHON") or HERE.parents[1] / ".venv-bench/bin/python")
NAMES = ("HyperQueue", "Dask", "HTCondor")


def is_installed(name: str) -> bool:
    if name == "HTCondor":
        root = os.environ.get("PEER_ROOT")
        return bool(root) and Path(root, "usr/sbin/condor_master").exists()
    return PYTHON.exists()


def command(name: str) -> list[str]:
    return [sys.executable if name == "HTCondor" else str(PYTHON), str(HERE / f"bench_{name.lower()}.py")]
