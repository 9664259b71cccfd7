"""A checkpoint comes from another machine, and may hold anything."""

import contextlib
import hashlib
import io
import tarfile
from types import SimpleNamespace

import pytest

from roost.services.runtime.objects import ObjectError
from roost.services.worker.files import checkpoints


def restore(folder, *members):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link
            tar.addfile(member)
    (folder / "scratch").mkdir()
    plan = SimpleNamespace(scratch=SimpleNamespace(path=folder / "scratch", filling=contextlib.nullcontext))
    plan.match = SimpleNamespace(checkpoint=None)
    checkpoints.unpack(plan, archive, hashlib.sha256(archive.getvalue()).hexdigest())


@pytest.mark.parametrize(
    "members",
    [
        [("../beside", tarfile.REGTYPE, "")],
        [("door", tarfile.SYMTYPE, ".."), ("door/beside", tarfile.REGTYPE, "")],
        [("door", tarfile.SYMTYPE, ".."), ("door", tarfile.DIRTYPE, "")],
        [("same", tarfile.LNKTYPE, "../beside")],
        [("disk", tarfile.BLKTYPE, "")],
    ],
)
def test_nothing_is_unpacked_outside_the_scratch_folder(tmp_path, members):
    (tmp_path / "beside").write_text("kept")
    with pytest.raises(ObjectError, match="leads outside"):
        restore(tmp_path, *members)
    assert (tmp_path / "beside").read_text() == "kept"


def test_link_comes_back_wherever_it_leads(tmp_path):
    restore(tmp_path, ("bin", tarfile.DIRTYPE, ""), ("bin/python", tarfile.SYMTYPE, "/usr/bin/python3"))
    assert str((tmp_path / "scratch/bin/python").readlink()) == "/usr/bin/python3"
