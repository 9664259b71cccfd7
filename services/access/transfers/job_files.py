"""What a job may do to its owner's files through chirp. A deputy does it, and keeps no file open."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator

from roost.formats.submit.mirror import as_seen_from
from roost.protocol.job_requests import MAX_PART_BYTES

# These change nothing, so a repeat can simply be done again.
READING = frozenset(["read", "getdir", "getlongdir", "readlink", "stat", "lstat", "statfs", "access"])
_FLAGS = {"a": os.O_APPEND, "t": os.O_TRUNC}
_MOST_LISTED_BYTES = 4 * MAX_PART_BYTES


def use(folder: str, umask: int, operation: str, words: list[str], numbers: list[int], data: bytes) -> bytes:
    path, *others = (os.path.join(folder, as_seen_from(folder, word)) for word in words)
    match operation, numbers:
        case "open", [mode]:
            return _open(path, words[1], mode & ~umask)
        case "read", [length, offset, stride, skip]:
            return _read(path, min(length, MAX_PART_BYTES), offset, stride, skip)
        case "write", [offset, stride, skip]:
            _write(path, data, offset, stride, skip)
        case "append", []:
            with _plain_file(path, os.O_WRONLY | os.O_APPEND) as fd, open(fd, "wb", closefd=False) as file:
                file.write(data)
        case "fsync", []:
            with _plain_file(path, os.O_PATH), contextlib.suppress(PermissionError):
                _sync(path)
                _sync(os.path.dirname(path))
        case "getdir" | "getlongdir", []:
            return _listing(path, operation == "getlongdir")
        case "stat" | "lstat", []:
            return _line(os.stat(path, follow_symlinks=operation == "stat"))
        case "statfs", []:
            disk = os.statvfs(path)
            sizes = disk.f_frsize, disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree
            return b"0 %d %d %d %d %d %d\n" % sizes
        case "readlink", _:
            return os.readlink(os.fsencode(path))
        case "access", [mode]:
            os.stat(path)
            if not os.access(path, mode & 7):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        case "mkdir", [mode]:
            os.mkdir(path, 0o700)
            os.chmod(path, mode & ~umask & 0o777 | os.stat(path).st_mode & stat.S_ISGID)
        case "rmall", [] if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        case "unlink" | "rmall", []:
            os.unlink(path)
        case "rmdir", []:
            os.rmdir(path)
        case "rename", []:
            os.rename(path, others[0])
        case "link", []:
            os.link(path, others[0])
        case "symlink", []:
            os.symlink(words[0], others[0])
        case "chmod", [mode]:
            os.chmod(path, mode)
        case "chown" | "lchown", [uid, gid]:
            os.chown(path, uid, gid, follow_symlinks=operation == "chown")
        case "truncate", [length]:
            os.truncate(path, length)
        case "utime", [accessed, modified]:
            os.utime(path, (accessed, modified))
        case _:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    return b""


def _open(path: str, letters: str, mode: int) -> bytes:
    flags = os.O_RDWR if {"r", "w"} <= set(letters) else os.O_WRONLY if "w" in letters else os.O_RDONLY
    flags |= sum(flag for letter, flag in _FLAGS.items() if letter in letters)
    if "c" in letters:
        try:
            with _plain_file(path, flags | os.O_CREAT | os.O_EXCL) as fd:
                # The job's umask counts, and not this process's. Each later write opens the file anew.
                os.fchmod(fd, mode & 0o777 | stat.S_IWUSR)
                return _line(os.fstat(fd))
        except FileExistsError:
            if "x" in letters:
                raise
    with _plain_file(path, flags) as fd:
        return _line(os.fstat(fd))


def _read(path: str, length: int, offset: int, stride: int, skip: int) -> bytes:
    found = bytearray()
    with _plain_file(path, os.O_RDONLY) as fd:
        while part := os.pread(fd, min(stride, length - len(found)), offset):
            found += part
            offset += skip
    return bytes(found)


def _write(path: str, data: bytes, offset: int, stride: int, skip: int) -> None:
    with _plain_file(path, os.O_WRONLY) as fd, open(fd, "wb", closefd=False) as file:
        for count, start in enumerate(range(0, len(data), stride)):
            file.seek(offset + count * skip)
            file.write(data[start : start + stride])


def _listing(path: str, is_long: bool) -> bytes:
    lines = bytearray()
    for name in sorted(os.listdir(path)):
        with contextlib.suppress(FileNotFoundError):
            figures = _line(os.lstat(os.path.join(path, name))) if is_long else b""
            # A name with a line break would pass for two.
            lines += os.fsencode(name).replace(b"\n", b"?") + b"\n" + figures
        if len(lines) > _MOST_LISTED_BYTES:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    return bytes(lines)


@contextlib.contextmanager
def _plain_file(path: str, flags: int) -> Iterator[int]:
    """A pipe or a terminal could keep the deputy waiting for ever."""
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o600)
    try:
        if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
            number = errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL
            raise OSError(number, os.strerror(number))
        yield fd
    finally:
        os.close(fd)


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _line(of: os.stat_result) -> bytes:
    figures = (
        *(of.st_dev, of.st_ino, of.st_mode, of.st_nlink, of.st_uid, of.st_gid, of.st_rdev),
        *(of.st_size, of.st_blksize, of.st_blocks, of.st_atime, of.st_mtime, of.st_ctime),
    )
    return b" ".join(b"%d" % each for each in figures) + b"\n"
