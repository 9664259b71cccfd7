"""Putting a user's files on disk, on whatever file system they have."""

import contextlib
import errno
import os

# The file system has no such thing, or the file is a device or a pipe.
_CANNOT_SYNC = (errno.EINVAL, errno.EROFS, errno.ENOTSUP)


def sync_descriptor(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_path(path: str) -> None:
    """The contents of a file, or the names in a folder."""
    # Not everything that can be written can be read.
    with contextlib.suppress(PermissionError):
        fd = os.open(path, os.O_RDONLY)
        try:
            sync_descriptor(fd)
        finally:
            os.close(fd)
