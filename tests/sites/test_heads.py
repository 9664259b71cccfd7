"""A laptop's files in a pool of three heads."""

from pathlib import Path

import pytest

from roost import RoostError
from roost.client.laptop import probing
from tests.hosts.shared_pools import heads
from tests.pools import PATIENCE_S, read, script, until, write

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def away(tmp_path, monkeypatch):
    """The current folder is one that the heads do not see."""

    async def never(*_):
        return False

    monkeypatch.setattr(probing, "sees_files", never)
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)


def test_results_come_home_though_the_head_that_took_the_files_is_gone(tmp_path, away):
    spool = {"folder": str(tmp_path / "spools")}
    with heads(tmp_path, 3, cpus=0, spool=spool) as three, three[0].log_in("ada", tmp_path / "ada") as ada:
        three[0].join(tmp_path / "far", "far", "--cpus", 1)
        script("job.sh", f"until [ -e {tmp_path}/go ]; do sleep 0.2; done; rev in >made")
        write("in", "sent\n")
        cluster = ada.submit({"executable": "job.sh", "transfer_input_files": "in", "log": "job.log"}).cluster
        Path("in").unlink()
        until(lambda: ada.jobs(cluster)[0].started_at)

        def leading():
            rows = three[0].client.services()
            return [each.head for each in rows if each.name == "access" and each.pid and not each.standby]

        three[until(leading)[0] - 1].down()
        write(tmp_path / "go", "")
        ada.wait(cluster, timeout_s=4 * PATIENCE_S)
        assert [run.outcome for run in ada.runs(cluster)] == ["completed"]
        assert read("made") == "tnes\n" and read("job.log").count("\n005 (") == 1


def test_heads_with_no_folder_in_common_refuse_the_files(tmp_path, away):
    with heads(tmp_path, 3, cpus=0) as three, three[0].log_in("ada", tmp_path / "ada") as ada:
        with pytest.raises(RoostError, match=r"spool\.folder"):
            ada.submit({"executable": "/bin/cat", "input": str(write("in", "sent"))})
        assert ada.queue() == []
