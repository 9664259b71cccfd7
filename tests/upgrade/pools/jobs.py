"""Jobs that show whether an upgrade was noticed."""

from pathlib import Path

import psutil

from tests.pools import is_alive, read, script, until


def waiting_job(name, more=""):
    """The text of a submit file. Its job says that it has started, and ends well when it is told to."""
    here = Path.cwd()
    script(
        f"{name}.sh",
        f"echo $$ > {here}/{name}.pid; until [ -e {here}/{name}.go ]; do sleep 0.2; done; echo done",
    )
    return f"executable = {name}.sh\noutput = {name}.out\n{more}\nqueue\n"


def started(name):
    return int(until(lambda: read(f"{name}.pid")))


def assert_ends_in_one_run(pool, cluster, name):
    assert is_alive(started(name))
    Path(f"{name}.go").touch()
    assert [(job.exit_code, job.runs) for job in pool.finish(cluster)] == [(0, 1)]
    assert read(f"{name}.out") == "done\n"


def supervisor_of(home):
    return psutil.Process(int(read(home.lock_file)))
