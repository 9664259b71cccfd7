"""Each report goes once, and to its own pool."""

import shutil

import psutil

from tests.hosts.shared_pools import heads
from tests.pools import is_alive, read, script, until


def exits(pool):
    return pool.client.sql("SELECT cluster, proc FROM events WHERE type = 'run_exited' ORDER BY ALL").rows


def test_a_renamed_host_and_an_emptied_pool_get_no_old_reports(make_pool):
    pool = make_pool(machine="old")
    pool.finish(pool.submit("executable = /bin/false\nqueue 2"))
    pool.down()
    pool.settings["machine"] = "new"
    pool.up()
    pool.finish(pool.submit("executable = /bin/false\nqueue"))
    assert exits(pool) == [(1, 0), (1, 1), (2, 0)]

    script("old.sh", "echo $$ >pid; exec sleep 600")
    pool.submit("executable = old.sh\nqueue")
    old = int(until(lambda: read("pid")))
    services = [service.pid for service in pool.client.services()]
    psutil.Process(services[0]).parent().kill()
    until(lambda: not any(map(is_alive, services)) and not pool.home.is_running())
    shutil.rmtree(pool.home.store)
    pool.up()
    assert not is_alive(old)
    assert [job.exit_code for job in pool.finish(pool.submit("executable = /bin/true\nqueue"))] == [0]
    assert exits(pool) == [(1, 0)]
    assert pool.client.sql("SELECT DISTINCT cluster FROM events WHERE cluster IS NOT NULL").rows == [(1,)]


def test_a_joined_worker_goes_on_with_a_restored_pool_and_ends_when_its_folder_is_deleted(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with heads(tmp_path, cpus=0) as [head]:
        worker = head.join(tmp_path / "far", "far")
        head.roost("backup", "pool.backup")
        script("old.sh", f"echo $$ >{tmp_path}/old; exec sleep 600")
        cluster = head.submit("executable = old.sh\nqueue")
        old = int(until(lambda: read("old")))
        head.down()
        shutil.rmtree(head.home.path)
        head.roost("restore", "pool.backup")
        head.up()
        script("new.sh", f"echo $$ >{tmp_path}/new; exec sleep 600")
        assert head.submit("executable = new.sh\nqueue") == cluster
        new = int(until(lambda: read("new")))
        assert not is_alive(old)
        started = until(lambda: list(head.client.events(cluster, types=["run_started"])))
        assert len(started) == len(head.client.runs(cluster)) == 1

        shutil.rmtree(tmp_path / "far/joined", ignore_errors=True)
        until(lambda: worker.poll() is not None)
        assert not is_alive(new) and "was deleted" in worker.stdout.read()
