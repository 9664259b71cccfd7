"""Whether DuckDB runs on this processor. Where it does not, importing it kills the process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from roost.events.errors import RoostError

CPUINFO = Path("/proc/cpuinfo")
# Without any one of these, DuckDB's wheel for x86-64 dies as it loads.
NEEDED = {"avx2", "bmi1", "bmi2"}
_TRIAL = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); import duckdb"


def require_duckdb_runs() -> None:
    missing = _missing_features()
    # A DuckDB that was built from source may need less, so it is tried.
    if missing and subprocess.call([sys.executable, "-P", "-c", _TRIAL]) == -signal.SIGILL:
        raise RoostError(
            "DuckDB, which answers Roost's queries, cannot run here: "
            f"this processor lacks {', '.join(missing)}. "
            "If this is a virtual machine, set its cpu type to `host` or `x86-64-v3`. "
            "As it is, it can still join a pool with `roost worker`."
        )


def _missing_features() -> list[str]:
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return []
    with CPUINFO.open(errors="replace") as lines:
        flags = next((line for line in lines if line.startswith("flags")), "")
    return sorted(map(str.upper, NEEDED.difference(flags.split())))
