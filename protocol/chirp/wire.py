"""Chirp's words. A request is a line, and its answer is a line with a number, negative for an error."""

from __future__ import annotations

import errno
import re

CONFIG_VARIABLE = "_CONDOR_CHIRP_CONFIG"
CONFIG_NAME = ".chirp.config"
# Beside the relay's socket.
SOCKET_NAME = "chirp"

STAT_FIELDS = (
    *("device", "inode", "mode", "nlink", "uid", "gid", "rdevice"),
    *("size", "blksize", "blocks", "atime", "mtime", "ctime"),
)
STATFS_FIELDS = ("f_type", "f_bsize", "f_blocks", "f_bfree", "f_bavail", "f_files", "f_free")

NOT_AUTHENTICATED, NOT_AUTHORIZED, TOO_BIG, INVALID_REQUEST, TOO_MANY_OPEN = -1, -2, -5, -8, -9
BAD_FD, UNKNOWN = -12, -127
CODES_BY_ERRNO = {
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), NOT_AUTHORIZED),
    errno.ENOENT: -3,
    errno.EEXIST: -4,
    **dict.fromkeys((errno.EFBIG, errno.ENAMETOOLONG), TOO_BIG),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), -6),
    errno.ENOMEM: -7,
    errno.EINVAL: INVALID_REQUEST,
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), TOO_MANY_OPEN),
    errno.EBUSY: -10,
    errno.EAGAIN: -11,
    errno.EBADF: BAD_FD,
    errno.EISDIR: -13,
    errno.ENOTDIR: -14,
    errno.ENOTEMPTY: -15,
    errno.EXDEV: -16,
}


def join(*words: object) -> bytes:
    escaped = (re.sub(r"[\\ \n\t\r]", r"\\\g<0>", str(word)) for word in words)
    return " ".join(escaped).encode(errors="surrogateescape") + b"\n"


def split(line: bytes) -> list[str]:
    words = re.findall(r"(?:\\.|[^\\ \n\t\r])+", line.decode(), re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL) for word in words]


def goes_on(line: bytes) -> bool:
    """Whether the line break at its end is escaped, and so part of a word."""
    return (len(line) - 1 - len(line[:-1].rstrip(b"\\"))) % 2 == 1
