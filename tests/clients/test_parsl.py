from tests.pools import until, write

PROGRAM = """
    import os

    import parsl
    from parsl.executors import HighThroughputExecutor
    from parsl.providers import CondorProvider

    @parsl.python_app
    def square(n):
        import os
        return n * n, "_CONDOR_SCRATCH_DIR" in os.environ

    provider = CondorProvider(worker_init=f"export PATH={os.environ['PATH']}", cores_per_slot=1)
    # With no address, Parsl asks hosts on the internet for this machine's.
    executor = HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)):
        squares, in_a_job = zip(*[task.result() for task in map(square, range(20))])
        [status] = provider.status(list(executor.blocks_to_job_id.values()))
        print(sum(squares), all(in_a_job), status.state.name)
"""


def test_a_block_starts_computes_and_is_cancelled(pool, shell):
    write("workload.py", PROGRAM)
    assert shell("python workload.py") == "2470 True RUNNING\n"
    until(lambda: not pool.client.queue())
    assert [(job.status, job.starts) for job in pool.client.history()] == [("removed", 1)]
