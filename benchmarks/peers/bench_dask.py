"""Dask distributed, with a worker process for each slot and a subprocess for each task."""

import json
import os
import subprocess
import tempfile
from typing import Any

from distributed import Client, LocalCluster

from benchmarks.measuring import JOB, PAUSE_S, ROUNDS, SLOTS, expect, median_seconds, seconds
from benchmarks.peers.running import Result, arguments, memory_mb, process_tree


def task(_after: object = None) -> None:
    subprocess.run([JOB], check=True)


def run_jobs(client: Client, count: int) -> None:
    client.gather(client.map(task, range(count), pure=False))


def throughput(client: Client, jobs: int) -> Result:
    return {"per_s": jobs / seconds(lambda: run_jobs(client, jobs))}


def latency(client: Client, samples: int) -> Result:
    return {"seconds": median_seconds(lambda: client.submit(task, pure=False).result(), samples, PAUSE_S)}


def chain(client: Client, nodes: int) -> Result:
    def run() -> None:
        # Dask would reuse the results of tasks whose names it has seen.
        names = [f"n{os.urandom(4).hex()}-{at}" for at in range(nodes)]
        graph: dict[str, Any] = {name: (task, names[at - 1] if at else None) for at, name in enumerate(names)}
        client.get(graph, names[-1])

    return {"seconds": median_seconds(run, ROUNDS)}


def bag(client: Client, nodes: int) -> Result:
    return {"seconds": median_seconds(lambda: run_jobs(client, nodes), ROUNDS)}


def calls(client: Client, count: int) -> Result:
    def run() -> None:
        expect(
            "the sum", sum(client.gather(client.map(lambda x: x + 1, range(count)))), sum(range(count + 1))
        )

    return {"seconds": seconds(run)}


def footprint(client: Client, _: int) -> Result:
    return {"idle_mb": memory_mb(process_tree(os.getpid()))}


def main() -> None:
    workloads = {each.__name__: each for each in (throughput, latency, chain, bag, calls, footprint)}
    given = arguments(__doc__, workloads)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=SLOTS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        run_jobs(client, 4 * SLOTS)
        result = workloads[given.workload](client, given.count)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
