"""A machine whose power can be cut: ext4 on a loop device, and processes that all die at once. Needs root."""

import fcntl
import os
import struct
import subprocess
import sys
from pathlib import Path

import psutil

from tests.hosts.namespaces import INIT
from tests.pools import until

# As the kernel's own crash tests do it: the file system writes nothing more, not even its journal.
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


class Machine:
    def __init__(self, folder, size_mb=1024):
        self._image, self.disk = folder / "disk.img", folder / "disk"
        self.disk.mkdir()
        with self._image.open("wb") as image:
            image.truncate(size_mb * 2**20)
        subprocess.run(["mkfs.ext4", "-q", self._image], check=True)
        self._holder = None

    def boot(self):
        # Left alone, ext4 would commit within five seconds, and hide what Roost fails to sync.
        options = "loop,commit=300,noauto_da_alloc"
        subprocess.run(["mount", "-o", options, self._image, self.disk], check=True)
        command = ["unshare", "--pid", "--mount-proc", "--kill-child", *INIT]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdin.write(b"\n")
        self._holder.stdin.flush()
        assert self._holder.stdout.readline(), "cannot make namespaces"
        [self._init] = psutil.Process(self._holder.pid).children()

    def roost(self, home, *arguments):
        entering = ["nsenter", f"--target={self._init.pid}", "--pid", "--mount"]
        command = [*entering, Path(sys.executable).with_name("roost"), *arguments]
        environment = os.environ | {"ROOST_HOME": str(home)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr

    def cut_power(self, before_unmounting=lambda: None):
        if self._holder is None:
            return
        self._holder.communicate()
        self._holder = None
        fd = os.open(self.disk, os.O_RDONLY)
        fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(fd)
        before_unmounting()
        until(lambda: subprocess.run(["umount", self.disk], capture_output=True).returncode == 0)
