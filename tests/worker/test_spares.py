"""A short run's scratch folder goes to the next in line, but only if the run left no trace."""

import os
import threading
from pathlib import Path

import pytest

from roost.services.worker.files import inputs
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.plan import JOB_AD, MACHINE_AD
from tests.plans import plan_of

TRACES = {
    "a file": lambda folder: (folder / "result").touch(),
    "a file in place of an ad": lambda folder: (folder / JOB_AD).rename(folder / "other"),
    "an open folder": lambda folder: folder.chmod(0o777),
    "a read-only ad": lambda folder: (folder / JOB_AD).chmod(0o400),
    "an ad with a second name": lambda folder: os.link(folder / JOB_AD, folder.parent / "kept"),
    "a link": lambda folder: ((folder / JOB_AD).unlink(), (folder / JOB_AD).symlink_to(MACHINE_AD)),
    "a baseline": lambda folder: Scratch(str(folder)).note_baseline(),
}


@pytest.fixture
def used(tmp_path):
    scratch = Scratch(str(tmp_path / "1.0.1"))
    scratch.make(b"ProcId = 1000\n", b"Cpus = 1\n")
    return scratch


def test_next_run_finds_only_its_own_ads(used, tmp_path):
    assert used.is_as_made()
    Scratch(str(tmp_path / "1.1.1")).make(b"ProcId = 1\n", b"Cpus = 16\n", used.path)
    found = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.glob("*/.*")}
    assert found == {f"1.1.1/{JOB_AD}": "ProcId = 1\n", f"1.1.1/{MACHINE_AD}": "Cpus = 16\n"}


@pytest.mark.parametrize("trace", TRACES)
def test_folder_with_a_trace_is_no_spare(used, trace):
    TRACES[trace](Path(used.path))
    assert not used.is_as_made()


def test_what_is_staged_for_a_run_that_was_closed_meanwhile_does_not_stay(tmp_path):
    (tmp_path / "data").write_text("input")
    plan = plan_of(tmp_path, "shell = true\nshould_transfer_files = YES\ntransfer_input_files = data")
    plan.scratch.delete()
    inputs.copy_in(plan, threading.Event())
    assert os.listdir(tmp_path) == ["data"]
