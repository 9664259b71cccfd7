"""A pool that moves, and one that may not have several heads."""

import pytest

from roost.events.errors import RoostError
from tests.hosts.shared_pools import HeadPool, free_place, heads
from tests.pools import is_alive, script, until, write


def test_several_heads_are_refused_on_an_old_broker(tmp_path):
    old = script(tmp_path / "old", "echo nats-server: v2.10.22")
    pool = HeadPool(tmp_path / "pool", ",".join(free_place() for _ in range(3)), broker=old)
    with pytest.raises(RoostError, match=r"version 2\.10\.22\. Several heads need 2\.10\.23"):
        pool.up()
    assert not pool.home.is_running() and not pool.home.head_file.exists()


def test_new_token_takes_a_machine_and_its_run_to_the_pool_s_new_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path, cpus=0) as [head]:
        worker = head.join(tmp_path / "node", "node")
        program = script("job.sh", f"until [ -e {tmp_path}/go ]; do sleep 0.2; done")
        cluster = head.submit(f"executable = {program}\nshould_transfer_files = YES\nqueue")
        until(lambda: head.client.jobs(cluster)[0].started_at)
        before = head.client.credentials.list()
        head.down()
        head.shared = free_place()
        head.up()

        worker.kill()
        until(lambda: not is_alive(worker.pid))
        head.join(tmp_path / "node", "node")
        write("go", "")
        assert head.finish(cluster)[0].succeeded
        assert [(run.run, run.machine) for run in head.client.runs(cluster)] == [(1, "node")]
        machines = [each for each in head.client.credentials.list() if each.role == "machine"]
        assert machines == [each for each in before if each.role == "machine"]
