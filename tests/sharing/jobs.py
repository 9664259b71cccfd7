"""Jobs for the tests of sharing."""

from pathlib import Path

from tests.pools import script, until


def shell(pool, body, on=None, count=1, **commands):
    """Submit a script, which gets the test's folder as $1, and return the cluster."""
    path = script(f"job-{len(list(Path().glob('job-*')))}.sh", body)
    where = {"requirements": f'Machine == "{on}"'} if on else {}
    description = {"executable": path, "arguments": Path.cwd(), **where, **commands}
    return pool.client.submit(description, count=count).cluster


def sleeper(pool, **commands):
    return shell(pool, "exec sleep 600", **commands)


def checkpointer(pool, on="a", **commands):
    """A job that fills a machine, saves its state when asked, and ends once it is resumed."""
    body = """
        if [ -e state ]; then echo "resumed with $(cat state)"; exit; fi
        trap 'echo progress >state; exit 85' USR1
        touch "$1/ready"
        while true; do sleep 0.05; done
    """
    cluster = shell(pool, body, on, request_cpus=2, output="out", **CHECKPOINTS, **commands)
    until(Path("ready").exists)
    return cluster


CHECKPOINTS = {
    "should_transfer_files": "YES",
    "checkpoint_exit_code": 85,
    "checkpoint_signal": "SIGUSR1",
    "transfer_checkpoint_files": "state",
}


def statuses(pool, cluster):
    return [job.status for job in pool.client.jobs(cluster)]


def started(pool, cluster):
    until(lambda: all(job.started_at for job in pool.client.jobs(cluster)))
    return cluster
