"""What is sent to a machine that shares no files, with no pool."""

import os
import shutil
import tempfile
import threading
from pathlib import Path

from roost.events import models as ev
from roost.protocol.transfers import Source
from roost.services.runtime.transfer import sources
from roost.services.worker.files import inputs
from roost.services.worker.files.local_plan import LocalPlan
from tests.plans import plan_of
from tests.pools import read, write

GOING = threading.Event()


def deliver(folder, text, **given):
    """The submit folder is gone by the time the worker has the bundle."""
    plan = plan_of(folder, f"shell = true\nshould_transfer_files = YES\ninitialdir = user\n{text}", **given)
    plan.is_remote = True
    with tempfile.TemporaryFile() as bundle:
        sources.pack(inputs.sources_of(plan), bundle, GOING)
        shutil.rmtree(folder / "user")
        sources.unpack(bundle, plan.scratch.path, GOING)
    inputs.copy_in(plan, GOING)
    return plan


def test_image_arrives_beside_the_scratch_folder_with_its_links(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalPlan, "container", None)
    write(tmp_path / "user/root/bin/busybox", "program")
    os.symlink("/bin/busybox", tmp_path / "user/root/bin/sh")
    plan = deliver(tmp_path, "container_image = root/")
    image = Path(plan.wish.image)
    assert (read(image / "bin/busybox"), os.readlink(image / "bin/sh")) == ("program", "/bin/busybox")
    assert plan.scratch.size_bytes() == 0


def test_checkpoint_that_was_left_in_place_is_sent_with_its_output(tmp_path):
    write(tmp_path / "user/work/state", "step 3")
    write(tmp_path / "user/out", "kept\nlost\n")
    lines = "output = out\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = work/state"
    plan = deliver(tmp_path, lines, checkpoint=ev.Checkpoint(stdout_bytes=5))
    order = plan.spawn_order({}, first_start=True)
    assert read(plan.scratch / "work/state") == "step 3"
    assert read(order["stdout"])[: order["stdout_keep"]] == "kept\n"


def test_large_input_among_many_small_ones_is_a_parcel_of_its_own(tmp_path):
    paths = [write(tmp_path / str(n), "x" * (sources.LARGE_BYTES if n == 20 else 1)) for n in range(50)]
    listed = [Source(str(path), path.name) for path in paths]
    before = sources.survey(listed, GOING)
    assert [(each.first, each.end) for each in before] == [(0, 20), (20, 21), (21, 50)]
    paths[0].write_text("y")
    after = sources.survey(listed, GOING)
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True, True]
