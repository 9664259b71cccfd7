"""examples/percentage with its POST script, from `condor_submit_dag` until `condor_wait` returns.

Both pools run the same files, once. HTCondor is tuned, since otherwise its timers decide.
"""

from collections.abc import Iterator

from benchmarks import htcondor_tools
from benchmarks.measuring import Bench, Row, Target
from benchmarks.startup import pool_with_tools

NODES = 1000
PEER = "tuned HTCondor"


def measure(bench: Bench) -> Iterator[Row]:
    nodes = bench.size(NODES, least=8)
    with pool_with_tools():
        ours = htcondor_tools.recipe(nodes)
    theirs = bench.peer("HTCondor", "recipe", nodes)
    note = f"{ours['done']} nodes were done" + (f", and {theirs['done']} in HTCondor" if theirs else "")
    work, target = f"The 75% recipe with its POST script, {nodes:,} nodes", Target("faster", 1, PEER)
    yield Row(work, ours["seconds"], "s", {PEER: theirs.get("seconds")}, (target,), note)
