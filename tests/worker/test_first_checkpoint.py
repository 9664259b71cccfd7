"""The file that `start_from_checkpoint` names is the user's, and may hold anything."""

import io
import os
import tarfile
import threading
from pathlib import Path

import pytest

from roost.services.worker.files import inputs
from roost.services.worker.plan import RunError
from tests.plans import plan_of


def pack(path, members, mode="w"):
    """Bytes make a file, and text a link."""
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def stage(folder, lines=""):
    plan = plan_of(folder, f"shell = true\noutput = out\nstart_from_checkpoint = saved\n{lines}")
    inputs.copy_in(plan, threading.Event())
    return plan


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_its_files_replace_the_inputs_and_its_output_is_kept(tmp_path, mode):
    (tmp_path / "state").write_text("step 0")
    members = {"state": b"step 40", "env/python": "/usr/bin/python3", "_condor_stdout": b"so far\n"}
    pack(tmp_path / "saved", members, mode)
    plan = stage(tmp_path, "transfer_input_files = state")
    assert Path(plan.scratch / "state").read_text() == "step 40"
    assert os.readlink(plan.scratch / "env/python") == "/usr/bin/python3"
    assert plan.made_names() == ["env", "state"]
    assert plan.spawn_order({}, first_start=True)["stdout_keep"] == len("so far\n")


@pytest.mark.parametrize("members", [{"../escaped": b"x"}, {"up": "..", "up/escaped": b"x"}])
def test_nothing_is_written_outside_the_scratch_folder(tmp_path, members):
    pack(tmp_path / "saved", members)
    with pytest.raises(RunError, match="leads outside"):
        stage(tmp_path)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("length", [0, 100, 1024, 1100])
def test_a_file_that_was_cut_short_is_refused(tmp_path, length):
    pack(tmp_path / "saved", {"a": b"1", "b": b"2"})
    os.truncate(tmp_path / "saved", length)
    with pytest.raises(RunError, match="damaged, or not a tar file"):
        stage(tmp_path)
