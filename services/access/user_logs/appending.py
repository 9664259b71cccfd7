"""Appending records to a user log, each exactly once. All of this is a deputy's work.

The log says up to which position the files are on disk. A crash, or a write that failed half way, leaves
doubt about the records after it; for those, the file itself is asked which it already holds.
"""

import contextlib
import errno
import fcntl
import math
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from roost.formats.userlog.writing import RECORD_END
from roost.services.access.effects import Appended
from roost.services.access.user_logs.records import Record
from roost.services.platform import syncing

# Room for what other programs have appended to the same file meanwhile.
LOOK_BACK_BYTES = 1024 * 1024
# The path leads to no file, so there is nothing to wait for.
_LASTING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
_END = b"\n" + RECORD_END.encode()
_RECORD_START = re.compile(rb"^\d{3} \(", re.MULTILINE)


def append(
    records: Sequence[Record],
    written_through: int,
    in_doubt: bool,
    leads_until: float = math.inf,
    last_try: Appended | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Appended:
    """Write one file's records after a position."""
    path, mode, last_try = records[0].path, records[0].mode, Appended() if last_try is None else last_try
    sent_bytes = last_try.sent_bytes
    try:
        is_new = not os.path.exists(path)
        if is_new and last_try.begun:
            return Appended("it was deleted while it could not be written")
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
        with open(fd := os.open(path, flags, mode), "ab", buffering=0):
            # The job's umask decides, not ours.
            if is_new:
                os.fchmod(fd, mode)
            if leads_until < math.inf:
                # With the lock held, not even a pause here lets a standby write the same records.
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if clock() > leads_until:
                    return replace(last_try, problem="another head may have taken over", may_pass=True)
            is_plain = stat.S_ISREG((status := os.fstat(fd)).st_mode)
            if in_doubt and is_plain:
                _cut_zeros(fd, path, _text(records, written_through))
                rest = memoryview(_missing(path, records, written_through))
            else:
                rest = memoryview(_text(records, written_through))[0 if is_plain else sent_bytes :]
            while rest:
                rest = rest[(taken := os.write(fd, rest)) :]
                sent_bytes += 0 if is_plain else taken
        return Appended(device=status.st_dev if is_plain else None)
    except ValueError as error:
        return Appended(str(error))
    except OSError as error:
        may_pass = error.errno not in _LASTING_ERRORS
        return Appended(error.strerror or str(error), may_pass, None, _holds_text(path), sent_bytes)


def put_on_disk(paths: list[str]) -> None:
    """With their folders, since a file may be new."""
    real = [os.path.realpath(path) for path in paths]
    syncing.sync([*real, *map(os.path.dirname, real)])


def _holds_text(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.isfile(path) and os.path.getsize(path) > 0
    return False


def _text(records: Sequence[Record], after: int) -> bytes:
    return "".join(each.text for each in records if each.position > after).encode()


def _cut_zeros(fd: int, path: str, owed: bytes) -> None:
    """A power cut leaves zeros where blocks were not written. Only text that will be written again is cut."""
    start, tail = _tail(path, len(owed) + LOOK_BACK_BYTES)
    end = len(tail)
    for zeros in reversed(list(re.finditer(rb"\0+", tail))):
        if tail[zeros.end() : end] not in owed:
            break
        end = zeros.start()
    if end < len(tail) and os.fstat(fd).st_size == start + len(tail):
        os.ftruncate(fd, start + end)


def _missing(path: str, records: Sequence[Record], written_through: int) -> bytes:
    texts = [record.text.encode() for record in records]
    end = b"\n" if records[0].workflow else _END
    *whole, unfinished = _tail(path, sum(map(len, texts)) + LOOK_BACK_BYTES)[1].split(end)
    present = Counter(_last_record(text) + end for text in whole)
    missing = []
    for record, text in zip(records, texts, strict=True):
        if present[text] > 0:
            present[text] -= 1
        elif record.position > written_through:
            missing.append(text)
    owed, torn = b"".join(missing), _last_record(unfinished)
    if not owed or owed.startswith(torn):
        return owed.removeprefix(torn)
    # It is not ours to finish, but it must not swallow the next record.
    line_end = b"" if torn.endswith(b"\n") else b"\n"
    return line_end + (RECORD_END.encode() if _RECORD_START.match(torn) else b"") + owed


def _last_record(text: bytes) -> bytes:
    """Without whatever else was written before it. If no record starts in it, its unfinished line."""
    starts = [found.start() for found in _RECORD_START.finditer(text)]
    return text[starts[-1] :] if starts else text.rpartition(b"\n")[2]


def _tail(path: str, size: int) -> tuple[int, bytes]:
    with open(path, "rb") as file:
        return file.seek(max(0, file.seek(0, os.SEEK_END) - size)), file.read()
