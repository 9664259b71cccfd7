"""Chirp's requests about files. Access keeps none open, so an open file is a path and a position here."""

import asyncio
import base64
import errno
import itertools
import json
import os
from dataclasses import dataclass

from roost.protocol.chirp import wire
from roost.protocol.job_requests import MAX_PART_BYTES, FileAnswer, UseFile
from roost.services.worker.chirp.link import Link

MAX_OPEN = 256
# These go to access as they are. Each has so many paths and so many numbers.
_PLAIN = {
    **dict.fromkeys(("unlink", "rmdir", "rmall", "stat", "lstat", "statfs", "getdir", "getlongdir"), (1, 0)),
    **dict.fromkeys(("mkdir", "chmod", "truncate", "access", "readlink"), (1, 1)),
    **dict.fromkeys(("chown", "lchown", "utime"), (1, 2)),
    **dict.fromkeys(("rename", "link", "symlink"), (2, 0)),
}
_BY_DESCRIPTOR = ("fstat", "fstatfs", "fchown", "fchmod", "ftruncate")
_ANSWERED_WITH_SIZE = ("getdir", "getlongdir", "readlink")
# Data follows their line at once.
WRITES = ("write", "pwrite", "swrite")
WORDS = frozenset(
    [*_PLAIN, *_BY_DESCRIPTOR, *WRITES, "read", "pread", "sread", "open", "close", "fsync", "lseek"]
) | {"getfile", "putfile"}
_SIZE = wire.STAT_FIELDS.index("size")


@dataclass
class _File:
    path: str
    flags: str
    position: int = 0


class Files:
    """Those of one connection. Each method writes its answer, or raises `OSError` having written none."""

    def __init__(self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._link, self._reader, self._writer = link, reader, writer
        self._open: dict[int, _File] = {}
        self._descriptors = itertools.count(3)
        # Of the data that follows the request at hand. What a failure leaves must be skipped.
        self.unread = 0

    async def answer(self, word: str, given: list[str]) -> None:
        match word, given:
            case "open", [path, flags, mode]:
                await self._open_file(path, flags, int(mode))
            case "close", [fd]:
                await self._sync(self._file(fd))
                del self._open[int(fd)]
                self._say(0)
            case "fsync", [fd]:
                await self._sync(self._file(fd))
                self._say(0)
            case "lseek", [fd, offset, whence]:
                await self._seek(self._file(fd), int(offset), int(whence))
            case "read" | "pread" | "sread", [fd, length, *place]:
                await self._read(self._file(fd, "r"), natural(length), *map(natural, place[:3]))
            case "write" | "pwrite" | "swrite", [fd, _, *place]:
                self._say(await self._write(self._file(fd, "w"), *map(natural, place[:3])))
            case "getfile", [path]:
                await self._read(_File(path, "r"), None)
            case "putfile", [path, mode, length]:
                await self._put(path, int(mode), natural(length))
            case _, [fd, *numbers] if word in _BY_DESCRIPTOR:
                await self.answer(word[1:], [self._file(fd).path, *numbers])
            case _ if word in _PLAIN and len(given) == sum(_PLAIN[word]):
                count = _PLAIN[word][0]
                data = await self._use(word, given[:count], [int(each) for each in given[count:]])
                self._say(len(data) if word in _ANSWERED_WITH_SIZE else 0, data)
            case _:
                raise ValueError(f"{word} has too many or too few words")

    async def _open_file(self, path: str, flags: str, mode: int) -> None:
        if len(self._open) >= MAX_OPEN:
            raise _error(errno.EMFILE)
        status = await self._use("open", [path, flags], [mode])
        self._open[fd := next(self._descriptors)] = _File(path, flags if "w" in flags else f"{flags}r")
        self._say(fd, status)

    async def _seek(self, file: _File, offset: int, whence: int) -> None:
        if whence == os.SEEK_END:
            offset += await self._size(file)
        elif whence == os.SEEK_CUR:
            offset += file.position
        if offset < 0:
            raise _error(errno.EINVAL)
        file.position = offset
        self._say(offset)

    async def _read(
        self, file: _File, length: int | None, offset: int | None = None, stride: int = 0, skip: int = 0
    ) -> None:
        start = file.position if offset is None else offset
        if stride and length is not None:
            data = await self._use("read", [file.path], [_one_part(length), start, stride, skip])
            return self._say(len(data), data)
        # The answer begins with its size.
        left = max(0, int((await self._use("open", [file.path, "r"], [0])).split()[_SIZE]) - start)
        size = left if length is None else min(length, left)
        self._say(size)
        for done in range(0, size, MAX_PART_BYTES):
            wanted = min(MAX_PART_BYTES, size - done)
            try:
                data = await self._use("read", [file.path], [wanted, start + done, wanted, wanted])
            except Exception as error:
                raise EOFError from error
            if len(data) < wanted:
                raise EOFError
            self._writer.write(data)
            await self._writer.drain()
        file.position += size if offset is None else 0
        return None

    async def _write(self, file: _File, offset: int | None = None, stride: int = 0, skip: int = 0) -> int:
        size, start = self.unread, file.position if offset is None else offset
        if stride:
            _one_part(size)
        for done in range(0, size, MAX_PART_BYTES):
            data = await self._reader.readexactly(min(MAX_PART_BYTES, self.unread))
            self.unread -= len(data)
            if "a" in file.flags:
                await self._use("append", [file.path], [], data)
            else:
                await self._use("write", [file.path], [start + done, stride or len(data), skip], data)
        file.position += size if offset is None else 0
        return size

    async def _put(self, path: str, mode: int, size: int) -> None:
        file = _File(path, "wct")
        await self._use("open", [path, file.flags], [mode])
        self._say(0)
        self.unread = size
        await self._write(file)
        await self._sync(file)
        self._say(size)

    async def _sync(self, file: _File) -> None:
        if "w" in file.flags:
            await self._use("fsync", [file.path], [])

    async def _size(self, file: _File) -> int:
        return int((await self._use("stat", [file.path], [])).split()[_SIZE])

    def _file(self, fd: str, flag: str = "") -> _File:
        if (file := self._open.get(int(fd))) is None or flag not in file.flags:
            raise _error(errno.EBADF)
        return file

    async def _use(self, operation: str, words: list[str], numbers: list[int], data: bytes = b"") -> bytes:
        text = base64.b64encode(data).decode()
        request = UseFile(self._link.run.id, os.urandom(8).hex(), operation, words, numbers, text)
        answer = FileAnswer(**json.loads(await self._link.ask(request)))
        if answer.errno:
            raise _error(answer.errno)
        return base64.b64decode(answer.base64)

    def _say(self, number: int, data: bytes = b"") -> None:
        self._writer.write(b"%d\n%s" % (number, data))


def natural(word: str) -> int:
    if not 0 <= (number := int(word)) < 2**62:
        raise ValueError(f"{word} is no size or offset")
    return number


def _one_part(size: int) -> int:
    if size > MAX_PART_BYTES:
        raise OSError(errno.EFBIG, f"a read or write with a stride may have {MAX_PART_BYTES:,} bytes")
    return size


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
