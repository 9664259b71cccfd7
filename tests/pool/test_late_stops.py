"""An order to stop that reaches the worker together with the news of the job's own exit."""

import psutil
import pytest

from tests.pools import read, script, until, write


@pytest.mark.parametrize("stop", ["vacate", "hold"])
def test_a_job_that_had_exited_before_it_was_stopped_does_not_run_again(pool, stop):
    script("job.sh", "echo $$ >> pids; until [ -e go ]; do sleep 0.02; done; exit 3")
    cluster = pool.submit("executable = job.sh\nqueue")
    pid = int(until(lambda: read("pids")))
    until(lambda: pool.client.jobs(cluster)[0].starts)
    worker = psutil.Process(pool.pid("worker"))
    worker.suspend()
    try:
        getattr(pool.client, stop)(cluster)
        write("go", "")
        until(lambda: not psutil.pid_exists(pid))
    finally:
        worker.resume()
    [job] = pool.finish(cluster)
    assert (job.status, job.exit_code, job.runs) == ("completed", 3, 1)
