"""The broker rewrites a block of the Object Store, and renames it over the old one with no sync."""

import fcntl
import os
import shutil
import struct
import subprocess

import pytest

from roost.services.platform import syncing
from roost.services.runtime import objects
from roost.services.supervisor.broker import blocks
from tests.pools import Pool
from tests.power.machines import EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH

BLOCK = b"x" * 100_000


@pytest.mark.skipif(not shutil.which("mkfs.xfs"), reason="it needs xfsprogs")
def test_a_rewritten_block_is_whole_after_a_power_cut_on_xfs(tmp_path):
    image, disk = tmp_path / "disk.img", tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["truncate", "--size=4G", image], check=True)
    subprocess.run(["mkfs.xfs", "-q", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, disk], check=True)
    try:
        with Pool(disk / "pool") as pool:
            folder = blocks.streams(pool.home.store)[objects.STREAM] / "msgs"
        for each in (folder, disk):
            (each / "block").write_bytes(BLOCK)
            syncing.sync([str(each / "block")])
            (each / "new").write_bytes(BLOCK)
            (each / "new").rename(each / "block")
            syncing.sync([str(each)])
        fd = os.open(disk, os.O_RDONLY)
        # XFS has the same call.
        fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(fd)
        subprocess.run(["umount", disk], check=True)
        subprocess.run(["mount", "-o", "loop", image, disk], check=True)
        assert (folder / "block").read_bytes() == BLOCK
        assert (disk / "block").read_bytes() != BLOCK, "in any other folder, the same steps should lose it"
    finally:
        subprocess.run(["umount", "--lazy", disk])
