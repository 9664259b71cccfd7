"""The `slurm` cloud driver in a real Slurm."""

import pwd
import tempfile
import time
import tomllib
from pathlib import Path

import pytest

from tests.hosts.shared_pools import heads
from tests.pools import read, until

EXAMPLE = Path(__file__).parents[2] / "examples/clouds/slurm.toml"
HOUR_S = 3600


@pytest.fixture
def pool(slurm, monkeypatch):
    table = tomllib.loads(EXAMPLE.read_text())["clouds"]["cluster"]
    table |= {
        "user": "daemon",
        "time_limit": "2h",
        "max_vms": 2,
        "poll": 0.5,
        "idle_timeout": "1h",
        "worker": {},
    }
    table["setup"] = "export TMPDIR=$PWD"
    with tempfile.TemporaryDirectory() as name:
        (top := Path(name)).chmod(0o1777)
        monkeypatch.chdir(top)
        with heads(top, cpus=0, clouds={"cluster": table}, slurm={"folder": str(top / "far")}) as [head]:
            yield head
        until(lambda: not slurm.jobs())


def test_a_worker_needs_no_root_and_takes_only_jobs_that_end_before_its_allocation(pool, slurm):
    def submit(**commands):
        return pool.client.submit({"shell": "id -u", "output": "out.$(Cluster)"} | commands).cluster

    too_long = submit(max_wall_time=2 * HOUR_S)
    assert pool.client.why(too_long).can_run is False
    began = time.time()
    [job] = pool.finish(short := submit(max_wall_time=HOUR_S))
    assert read(f"out.{short}") == f"{pwd.getpwnam('daemon').pw_uid}\n"
    [vm] = pool.client.clouds.vms()
    assert slurm.jobs("%i %u %l") == [f"{vm.provider_id} daemon 2:00:00"]
    [machine] = [each for each in pool.client.machines() if each.machine == job.machine]
    assert began - 1 <= machine.attributes["EndsAt"] + 180 - 2 * HOUR_S <= time.time()
    assert "EndsAt" in pool.client.why(too_long).machines[job.machine]
    assert pool.finish(submit(max_wall_time=9 * HOUR_S, checkpoint_exit_code=85))[0].succeeded
    assert pool.client.jobs(too_long)[0].runs == 0
