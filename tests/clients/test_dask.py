from tests.pools import until, write

PROGRAM = """
    from dask.distributed import Client
    from dask_jobqueue import HTCondorCluster

    cluster = HTCondorCluster(
        cores=1,
        memory="500MiB",
        disk="100MiB",
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=120)
        print(client.submit(sum, client.map(lambda n: n * n, range(100))).result())
"""


def test_workers_start_compute_and_are_cancelled(pool, shell):
    write("workload.py", PROGRAM)
    assert shell("python workload.py") == "328350\n"
    until(lambda: not pool.client.queue())
    runs = pool.client.runs()
    assert [(run.cpus, run.memory_mb, run.started) for run in runs] == [(1, 500, True)] * 2
