"""`roost restart`, of today's release and of the first, and the first's workers under today's head."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from roost.events.errors import RoostError
from roost.protocol.home import Home
from roost.services.platform import systemd
from roost.services.supervisor import control, restarting
from tests.hosts.shared_pools import HeadPool, free_place
from tests.pools import Pool, is_alive, read, until, write
from tests.upgrade.pools.jobs import assert_ends_in_one_run, started, supervisor_of, waiting_job

pytestmark = pytest.mark.timeout(900)


def test_jobs_and_waiting_clients_notice_no_restart_not_even_one_that_fails(make_pool):
    pool = make_pool()
    cluster = pool.submit(waiting_job("first"))
    job, supervisor, scheduler = started("first"), supervisor_of(pool.home), pool.pid("scheduler")
    waiting = subprocess.Popen([sys.executable, "-m", "roost.cli", "wait", str(cluster)])
    assert "has restarted" in pool.roost("restart").stdout
    assert supervisor_of(pool.home) == supervisor, "systemd's main process is the same"
    assert not is_alive(scheduler) and "replaying" not in read(pool.home.logs / "scheduler.log")
    assert_ends_in_one_run(pool, cluster, "first")
    assert waiting.wait(60) == 0

    cluster = pool.submit(waiting_job("second"))
    started("second")
    settings = read(pool.home.settings_in_use_file)
    write(pool.home.settings_in_use_file, settings.replace('"cpus":4', '"cpus":"many"'))
    assert "nothing was restarted: cpus" in pool.roost("restart", check=False).stderr
    write(pool.home.settings_in_use_file, settings)
    (pool.home.snapshots / "access").write_text("damaged")
    pool.home.projections.rename("projections")
    pool.home.projections.write_text("in the projector's way")
    with pytest.raises(RoostError, match=r"(?s)does not start.*Jobs run on"):
        list(restarting.restart(pool.home, print))
    until(lambda: not pool.home.is_running())
    pool.home.projections.unlink()
    pool.up()
    assert_ends_in_one_run(pool, cluster, "second")

    pool.submit(waiting_job("third"))
    job = started("third")
    assert "Evicting 1 run(s)" in pool.roost("down").stderr and not is_alive(job)
    assert "no pool or worker is running" in pool.roost("restart", check=False).stderr


def test_the_first_releases_head_under_systemd_and_then_its_worker(first_release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOST_TRUST_USERS", "true")
    head, node = HeadPool(tmp_path / "head", cpus=0), Pool(tmp_path / "node")
    first_release.roost(head.home.path, "up", "--shared", free_place(), "--cpus", 0)
    token = first_release.roost(head.home.path, "token").strip()
    command = first_release.command("worker", "--join", token, "--name", "node", "--cpus", 2)
    worker = subprocess.Popen(command, env=os.environ | {"ROOST_HOME": str(node.home.path)})
    try:
        write("in", "input")
        for name in ("first", "second"):
            first_release.roost(head.home.path, "submit", write("job.sub", waiting_job(name)))
            started(name)

        # All that `Restart=on-failure` does.
        old = supervisor_of(head.home).pid
        unit = threading.Thread(target=lambda: until(lambda: not is_alive(old), 300) and head.up())
        unit.start()
        with monkeypatch.context() as patch:
            patch.setattr(systemd, "unit_of", lambda pid: "roost-head.service")
            assert [each.is_ready for each in restarting.restart(head.home, print)] == [True]
        unit.join()

        assert_ends_in_one_run(head, 1, "first")
        transfers = (
            "executable=/bin/cp\narguments=in copy\ntransfer_input_files=in\ntransfer_executable=false"
        )
        assert [job.machine for job in head.finish(head.submit(f"{transfers}\nqueue"))] == ["node"]
        assert read("copy") == "input" and worker.poll() is None

        # It needs what the first release lacks.
        chirping = head.submit("executable=/bin/true\nwant_io_proxy=true\nqueue")
        assert "WantIOProxy" in head.roost("why", chirping).stdout
        assert [job.runs for job in head.client.jobs(chirping)] == [0]

        assert "runs in the background" in node.roost("restart").stderr
        assert worker.wait() == -signal.SIGKILL
        joined = Home(node.home.joined / "node")
        supervisor = supervisor_of(joined)
        assert "The worker of node has restarted" in node.roost("restart").stdout
        assert supervisor_of(joined) == supervisor and supervisor.cmdline()[0] != first_release.python
        assert head.finish(chirping)[0].succeeded

        # The first release's keeper has stayed for its one run.
        [former] = [int(read(lock)) for lock in joined.worker.glob("*.keeper.lock")]
        assert_ends_in_one_run(head, 2, "second")
        until(lambda: not is_alive(former))
    finally:
        control.down(node.home)
        worker.wait()
        head.down()
