"""examples/mpi, with real Open MPI."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.pools import read

EXAMPLE = Path(__file__).parents[3] / "examples/mpi"


def test_three_ranks_on_two_machines_work_out_pi(make_pool, monkeypatch):
    assert shutil.which("mpicc"), "run this test with `make test-mpi`"
    pool = make_pool(cpus=2, machine="a", machines={"b": {"cpus": 1}})
    monkeypatch.chdir(shutil.copytree(EXAMPLE, "my example"))
    subprocess.run(["mpicc", "-o", "pi", "pi.c"], check=True)
    jobs = pool.finish(pool.client.submit("pi.sub").cluster)
    assert [job.exit_code for job in jobs] == [0, 0, 0], [read(f"pi.{rank}.err") for rank in range(3)]
    assert sorted(job.machine for job in jobs) == ["a", "a", "b"]
    printed = read("pi.0.out")
    assert printed.endswith("pi is 3.14159265\n")
    # Each MPI process ran under the job of its own rank, and so within that job's limits.
    assert re.findall(r"rank (\d) of 3 ran in .*/1\.(\d)\.1\n", printed) == [(rank, rank) for rank in "012"]
    assert not list(Path().glob(".mpi.*"))
