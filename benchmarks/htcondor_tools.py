"""Workloads that use only HTCondor's commands and bindings, so the same code times both pools.

They work in the current folder, with the programs on PATH, and need only the standard library.
"""

import os
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.measuring import JOB, expect, median_seconds, seconds, wait_until

EXAMPLE = Path(__file__).parents[1] / "examples" / "percentage"
IN_PLACE = f"executable = {JOB}\ntransfer_executable = false\nshould_transfer_files = no\n"
# The two questions of the recipe's POST script.
SCRIPT = """
import sys, htcondor
schedd = htcondor.Schedd()
[job] = schedd.history(f"ClusterId=={sys.argv[1]}", ["Awaits"], match=1)
[waiting] = schedd.query(f"ClusterId=={job['Awaits']}", ["JobStatus", "Owner"])
print(waiting["JobStatus"])
"""


def output(*command: str) -> str:
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    expect(f"{command[0]} said {done.stderr!r}, and its status", done.returncode, 0)
    return done.stdout


def submit(*lines: str) -> str:
    """Returns the cluster."""
    Path("one.sub").write_text(IN_PLACE + "\n".join([*lines, "queue\n"]))
    return output("condor_submit", "-terse", "one.sub").partition(".")[0]


def commands(samples: int) -> dict[str, float]:
    """Medians of whole processes, each after one run that is not timed."""

    def timed(*command: str) -> float:
        output(*command)
        return median_seconds(lambda: output(*command), samples)

    figures = {"empty_q_s": timed("condor_q")}
    waiting = submit("requirements = TARGET.NoSuchThing =?= true")
    figures["submit_s"] = timed("condor_submit", "one.sub")
    expect("jobs", f"all users: {samples + 2} jobs" in output("condor_q"), True)
    figures["q_s"] = timed("condor_q")

    Path("script.py").write_text(SCRIPT)
    after_job = []
    for _ in range(samples):
        ended = submit(f"+Awaits = {waiting}", "log = one.log")
        output("condor_wait", "one.log", ended)
        _await_history(ended)
        after_job.append(seconds(lambda: output("python3", "script.py", ended)))  # noqa: B023
    expect("the script's answer", output("python3", "script.py", ended), "1\n")
    return figures | {
        "script_after_job_s": statistics.median(after_job),
        "script_s": timed("python3", "script.py", ended),
    }


def recipe(nodes: int) -> dict[str, float]:
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    output("python3", "generate.py", str(nodes))
    output("python3", "-c", "import htcondor; htcondor.Schedd().query()")
    elapsed_s = seconds(
        lambda: (output("condor_submit_dag", "recipe.dag"), output("condor_wait", "recipe.dag.dagman.log"))
    )
    ended = ("condor_history", "-constraint", "JobUniverse == 7", "-af", "ExitCode", "DAG_NodesDone")
    wait_until(lambda: output(*ended), 0.2)
    exit_code, done = map(int, output(*ended).split())
    expect("the exit code, and three quarters done", (exit_code, done + 1 >= 0.75 * nodes), (0, True))
    return {"seconds": elapsed_s, "done": done}


def _await_history(cluster: str) -> None:
    """HTCondor writes its history file after the user log. A query would do Roost's work ahead of time."""
    if "ROOST_HOME" not in os.environ:
        wait_until(lambda: output("condor_history", cluster, "-limit", "1", "-af", "ClusterId"))
