"""A chain and a bag of trivial nodes, from before the DAG file is read until the wait returns.

The median of three rounds, from a connected client. DAGMan, with its intervals at their shortest, runs once.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import ROUNDS, SLOTS, Bench, Row, Target, expect, seconds
from benchmarks.pools import TRIVIAL, temporary_pool
from roost import Client

CHAIN_NODES, BAG_NODES = 20, 500
NODE = "".join(f"{key} = {TRIVIAL[key]}\n" for key in TRIVIAL) + "queue\n"


def bag(nodes: int) -> str:
    return "".join(f"JOB n{at} node.sub\n" for at in range(nodes))


def chain(nodes: int) -> str:
    return bag(nodes) + "".join(f"PARENT n{at - 1} CHILD n{at}\n" for at in range(1, nodes))


def run(client: Client, name: str, text: str) -> float:
    Path(name).write_text(text)
    elapsed_s = seconds(lambda: client.wait(client.dag.submit(name).workflow))
    successes = Path(f"{name}.nodes.log").read_text().count("termination (return value 0)")
    expect("successes in the nodes' log", successes, text.count("JOB "))
    return elapsed_s


def measure(bench: Bench) -> Iterator[Row]:
    for shape, nodes in ((chain, bench.size(CHAIN_NODES, least=2)), (bag, bench.size(BAG_NODES))):
        with temporary_pool() as pool:
            pool.run_jobs(SLOTS)
            Path("node.sub").write_text(NODE)
            times = [run(pool.client, f"round{number}.dag", shape(nodes)) for number in range(ROUNDS)]
        others = bench.seconds_of_peers(shape.__name__, nodes)
        work, target = f"A {shape.__name__} of {nodes:,} nodes", Target("faster", 1, "HyperQueue")
        yield Row(work, statistics.median(times), "s", others, (target,))
