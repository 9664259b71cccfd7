"""Many files as one: their contents end to end, an index in JSON, and the index's length.

Unlike a tar file, it can be read in any order, keeps times exactly, and costs little for each file.
"""

import contextlib
import errno
import io
import json
import os
import stat
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

BLOCK_BYTES = 1024 * 1024
# Files under /proc say that they are empty.
MAX_UNANNOUNCED_BYTES = 1024 * 1024
NOT_PLAIN = "it is a pipe, a socket or a device"
_LENGTH_BYTES = 8

Bundle = io.BufferedIOBase


class Content(NamedTuple):
    offset: int
    size_bytes: int
    mode: int
    modified_ns: int


def require_plain_file(path: str, status: os.stat_result) -> None:
    """Anything else may never end."""
    if not stat.S_ISREG(status.st_mode) and not os.path.samestat(status, os.stat(os.devnull)):
        raise OSError(errno.EINVAL, NOT_PLAIN, path)


@contextlib.contextmanager
def made_readable(path: str) -> Iterator[int]:
    """For a file that a job made unreadable, and that is to arrive so. Gives its mode."""
    status = os.stat(path)
    is_locked = (
        not status.st_mode & stat.S_IRUSR and status.st_uid == os.geteuid() and not os.path.islink(path)
    )
    if is_locked:
        os.chmod(path, status.st_mode | stat.S_IRUSR)
    try:
        yield status.st_mode & 0o777
    finally:
        if is_locked:
            os.chmod(path, status.st_mode)


def add(bundle: Bundle, path: str, cancelled: threading.Event) -> Content:
    with _opened(path) as (file, status):
        offset = bundle.tell()
        _copy(file, bundle, status.st_size or MAX_UNANNOUNCED_BYTES, cancelled)
    return Content(offset, bundle.tell() - offset, status.st_mode & 0o777, status.st_mtime_ns)


def seal(bundle: Bundle, index: Any) -> None:
    text = json.dumps(index).encode()
    bundle.write(text + len(text).to_bytes(_LENGTH_BYTES))
    bundle.flush()


def read_index(bundle: Bundle) -> Any:
    end = bundle.seek(-_LENGTH_BYTES, os.SEEK_END)
    if (length := int.from_bytes(bundle.read(_LENGTH_BYTES))) > end:
        raise ValueError("its index is damaged")
    bundle.seek(end - length)
    return json.loads(bundle.read(length))


def copy_out(bundle: Bundle, content: Content, target: Bundle, cancelled: threading.Event) -> None:
    bundle.seek(content.offset)
    if _copy(bundle, target, content.size_bytes, cancelled) < content.size_bytes:
        raise OSError(errno.EIO, "it was cut short on its way")


def extract(bundle: Bundle, content: Content, path: str, cancelled: threading.Event) -> None:
    with _new_file(path, content.mode, content.modified_ns) as file:
        copy_out(bundle, content, file, cancelled)


def copy_file(path: str, target: str, cancelled: threading.Event) -> None:
    """Make what `add` and `extract` would, with no bundle between them."""
    with _opened(path) as (file, status), _new_file(target, status.st_mode, status.st_mtime_ns) as copy:
        _copy(file, copy, status.st_size or sys.maxsize, cancelled)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[io.FileIO, os.stat_result]]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
        require_plain_file(path, status := os.fstat(file.fileno()))
        yield file, status


@contextlib.contextmanager
def _new_file(path: str, mode: int, modified_ns: int) -> Iterator[Bundle]:
    """Nothing is written through a link."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with io.BufferedWriter(io.FileIO(fd, "wb")) as file:
        yield file
        file.flush()
        os.chmod(fd, mode & 0o777)
        os.utime(fd, ns=(modified_ns, modified_ns))


def _copy(source: Bundle | io.FileIO, target: Bundle, most_bytes: int, cancelled: threading.Event) -> int:
    copied = 0
    while copied < most_bytes and (block := source.read(min(BLOCK_BYTES, most_bytes - copied))):
        if cancelled.is_set():
            raise InterruptedError(errno.EINTR, "the run was stopped")
        copied += target.write(block)
    return copied
