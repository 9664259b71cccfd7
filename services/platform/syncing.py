"""Putting files on disk, so that an event may vouch for them through a power cut."""

import contextlib
import ctypes
import fcntl
import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path

from roost.formats.syncing import sync_descriptor

# Beyond this, one sync of the whole file system costs less than one for each file.
MAX_SYNCED_SINGLY = 64
_XFS_MAGIC, _GET_FLAGS, _SET_FLAGS, _SYNC_FLAG = 0x58465342, 0x80086601, 0x40086602, 0x8


def sync(paths: Iterable[str]) -> None:
    """The contents of files, and the names in folders. What is gone needs none."""
    paths = list(dict.fromkeys(paths))
    if len(paths) > MAX_SYNCED_SINGLY:
        return sync_file_systems({os.path.dirname(path) for path in paths})
    for path in paths:
        try:
            if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                continue
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            sync_file_systems([os.path.dirname(path)])
            continue
        try:
            sync_descriptor(fd)
        finally:
            os.close(fd)
    return None


def make_renames_safe(folders: Iterable[Path]) -> None:
    """For a program that renames a new file over an old one without a sync.

    ext4, btrfs and ZFS write the new file first. XFS does only if the folder has the flag of `chattr +S`,
    which its new files inherit.
    """
    for folder in folders:
        with contextlib.suppress(OSError):
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                # Python's statvfs leaves out the type, with which the kernel's structure begins.
                ctypes.CDLL(None).fstatfs(fd, status := (ctypes.c_long * 32)())
                if status[0] == _XFS_MAGIC:
                    [flags] = struct.unpack("i", fcntl.ioctl(fd, _GET_FLAGS, bytes(4)))
                    fcntl.ioctl(fd, _SET_FLAGS, struct.pack("i", flags | _SYNC_FLAG))
            finally:
                os.close(fd)


def sync_file_systems(folders: Iterable[str]) -> None:
    """All that anyone has written to the file systems that hold these folders."""
    done: set[int] = set()
    for folder in folders:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            # A folder that can be written but not read gives no descriptor to name its file system by.
            return os.sync()
        try:
            if (device := os.fstat(fd).st_dev) not in done:
                done.add(device)
                if ctypes.CDLL(None, use_errno=True).syncfs(fd):
                    raise OSError(number := ctypes.get_errno(), os.strerror(number), folder)
        finally:
            os.close(fd)
    return None
