"""Three heads, of which one loses its disk or part of it, or two are left behind by a restore."""

import asyncio
import shutil

import pytest

from roost import RoostError
from roost.protocol.home import Home
from roost.services.supervisor import sharing
from roost.services.supervisor.backups import restoring
from roost.services.supervisor.health import doctor
from tests.hosts.shared_pools import HeadPool, free_place, heads
from tests.operations.test_damage import block_of, flip
from tests.pools import paused, script, until, write


def test_head_that_has_lost_its_disk_or_its_log_is_told_how_to_rejoin(tmp_path):
    with heads(tmp_path, 3, cpus=0) as [first, second, _]:
        cluster = second.client.submit({"executable": "/bin/true", "initialdir": str(tmp_path)}).cluster

        def has_a_copy():
            return any(
                b"/bin/true" in path.read_bytes() for path in first.home.store.glob("*/SERVICES/**/*.blk")
            )

        until(has_a_copy)
        first.down()
        flip(path := block_of(first.home), path.read_bytes().index(b"/bin/true"))
        with pytest.raises(RoostError, match=r"at commit .* copies the other heads' log"):
            first.up()
        first.home.head_file.unlink()
        with pytest.raises(RoostError, match=r"head\.json is gone.*roost token --head N"):
            first.up()

        shutil.rmtree(first.home.path)
        with pytest.raises(RoostError, match=r"head 2 of a pool runs .* `roost token --head 1`"):
            first.up()
        first.shared, first.token = None, sharing.head_token(second.home, 1)
        first.up()
        assert has_a_copy()
        assert [job.status for job in first.client.jobs(cluster)] == ["idle"]

        # A broker that is never given the log looks like this.
        shutil.rmtree(block_of(first.home).parent.parent)
        until(has_a_copy, 120)
        assert "stays behind" in (first.home.logs / "supervisor.log").read_text()


def test_new_pool_forms_though_one_broker_is_never_heard(tmp_path):
    with HeadPool(tmp_path / "head1", ",".join(free_place() for _ in range(3)), cpus=0) as first:
        second, third = (
            HeadPool(tmp_path / f"head{number}", token=sharing.head_token(first.home, number), cpus=0)
            for number in (2, 3)
        )
        with paused((unheard := first.broker()).pid), second, third:
            cluster = third.client.submit({"executable": "/bin/true", "initialdir": str(tmp_path)}).cluster
            assert [job.status for job in third.client.jobs(cluster)] == ["idle"]
            assert not unheard.is_running()


def test_restore_to_one_head_requeues_the_runs_of_the_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script("job.sh", "until [ -e go ]; do sleep 0.2; done")
    with heads(tmp_path / "three", 3, cpus=1) as [first, _, _]:
        cluster = first.submit("executable = job.sh\nqueue 3")
        until(lambda: all(job.started_at for job in first.client.jobs(cluster)))
        first.roost("backup", "backup")
        place = first.shared.partition(",")[0]
    write("go", "")
    restoring.prepare(Home(tmp_path / "one"), tmp_path / "backup")
    with HeadPool(tmp_path / "one", place, cpus=1, machine="head1") as one:
        assert all(job.succeeded for job in one.finish(cluster))
        lost = [run for run in one.client.runs(cluster) if run.machine != "head1"]
        assert [(run.outcome, "restored from a backup" in run.reason) for run in lost] == [("lost", True)] * 2
        assert not [each for each in asyncio.run(doctor.examine(one.home)) if each.status == "fault"]
