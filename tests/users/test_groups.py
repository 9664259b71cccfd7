"""Work has the Unix groups that its owner has when it starts."""

import grp
import os
import subprocess

import pytest

from tests.pools import read


@pytest.fixture
def group():
    name = f"roost-test-{os.getpid()}"
    subprocess.run(["groupadd", name], check=True)
    yield name
    subprocess.run(["groupdel", name], check=True)


def test_joining_and_leaving_count_at_once_for_jobs_transfers_and_scripts(alice, place, group):
    def reaches():
        in_place = alice.run(f"cat {shared}/data").exit_code == 0
        sent = alice.run(should_transfer_files="YES", transfer_input_files=shared / "data")
        landed = alice.run(
            "touch made", should_transfer_files="YES", transfer_output_remaps=f'"made = {shared}/made"'
        )
        scripted = alice.run_dag(f"JOB a none NOOP\nSCRIPT PRE a /bin/cat {shared}/data\n").exit_code == 0
        return [in_place, sent.status == "completed", landed.status == "completed", scripted]

    (shared := place / "shared").mkdir()
    (shared / "data").write_text("for the group")
    for path, mode in ((shared, 0o770), (shared / "data", 0o660)):
        os.chown(path, 0, grp.getgrnam(group).gr_gid)
        path.chmod(mode)
    alice.start("true")
    for flag, expected in (("--add", True), ("--delete", False)):
        subprocess.run(["gpasswd", flag, alice.name, group], check=True, capture_output=True)
        assert reaches() == [expected] * 4
    assert read(shared / "made") == ""
