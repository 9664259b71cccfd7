"""Results come home to folders that cannot be synced, as on some network and virtual file systems."""

import errno
import os
import stat
from pathlib import Path

import pytest

from roost.formats import dag
from roost.formats.submit import spooling
from roost.protocol.calls import encode
from roost.protocol.spool import bringing
from roost.protocol.spool.receipts import Receipt
from roost.protocol.spool.requests import Entry, Listed, ListResults, ReadSpool
from tests.pools import write


class PoolWithOneResult:
    async def ask(self, request):
        if isinstance(request, ListResults):
            return b"%s\n%s" % (encode(Listed(True)), encode(Entry("file", "/out", 4, 0o644)))
        return b"made" if isinstance(request, ReadSpool) else b"{}"


async def fetch(target):
    await bringing.bring(PoolWithOneResult(), Receipt("receipts"), to=str(target.parent))


async def collect(target):
    write(f"spool{target}", "made")
    spooling.collect(os.path.abspath("spool"))


async def write_dag_file(target):
    dag.write_file(str(target), "made")


def fail_syncs_of_folders(monkeypatch, number):
    def fsync(fd):
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("put", [fetch, collect, write_dag_file])
async def test_a_folder_that_has_no_sync_takes_files_and_a_sync_that_fails_is_told(
    put, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    fail_syncs_of_folders(monkeypatch, errno.EINVAL)
    await put(tmp_path / "first/out")
    assert Path("first/out").read_text() == "made"
    fail_syncs_of_folders(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output error"):
        await put(tmp_path / "second/out")
