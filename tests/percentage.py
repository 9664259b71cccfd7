"""Running examples/percentage as its README says."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from roost.compat.environment import shell_lines

EXAMPLE = Path(__file__).parents[1] / "examples" / "percentage"


def generate(nodes):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    subprocess.run([sys.executable, "generate.py", str(nodes)], check=True)


def run(pool, dag_file, *options, patience_s=120):
    """The manager job's ad once the workflow has ended, which must have left no job behind."""
    lines = [
        *shell_lines(pool.home),
        f"condor_submit_dag {' '.join(options)} {dag_file} >&2",
        f"condor_wait -wait {patience_s} {dag_file}.dagman.log >&2",
        "condor_history -limit 1 -json",
    ]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    [manager] = json.loads(subprocess.check_output(["bash", "-ec", "\n".join(lines)], env=environment))
    assert pool.client.queue(constraint=f"DAGManJobId == {manager['ClusterId']}") == []
    return manager
