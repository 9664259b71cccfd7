"""Appending records to user logs, each exactly once.

The log says up to which position the files are written. A crash, or a write that failed half way, leaves
doubt about the records after it; for those, the file itself is asked which it already holds.
"""

import errno
import fcntl
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Iterable

from roost.formats.userlog.writing import RECORD_END
from roost.services.access.records import Record

# Room for what other programs have appended to the same file meanwhile.
LOOK_BACK_BYTES = 1024 * 1024
_PASSING_ERRORS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.ESTALE,
    errno.EMFILE,
    errno.ENFILE,
    errno.EAGAIN,
)

logger = logging.getLogger(__name__)


def append(
    records: Iterable[Record], written_through: int, in_doubt: bool, leads_until: float = math.inf
) -> bool:
    """Write the records after a position. False if some must be tried again. A deputy's work."""
    by_path: dict[str, list[Record]] = {}
    for record in records:
        by_path.setdefault(record.path, []).append(record)
    complete = True
    for path, own in by_path.items():
        if own[-1].position <= written_through:
            continue
        try:
            is_new = not os.path.exists(path)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
            with open(os.open(path, flags, own[0].mode), "ab") as file:
                # The job's umask decides, not ours.
                if is_new:
                    os.fchmod(file.fileno(), own[0].mode)
                if leads_until < math.inf:
                    # With the lock held, not even a pause here lets a standby write the same records.
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if time.monotonic() > leads_until:
                        return False
                whole = "".join(each.text for each in own).encode()
                file.write(_missing(path, own, written_through) if in_doubt else whole)
        except (OSError, ValueError) as error:
            logger.warning("cannot write the user log %r: %s", path, error)
            complete &= getattr(error, "errno", None) not in _PASSING_ERRORS
    return complete


def _missing(path: str, records: list[Record], written_through: int) -> bytes:
    texts = [record.text.encode() for record in records]
    end = b"\n" + RECORD_END.encode()
    *whole, unfinished = _tail(path, sum(map(len, texts)) + LOOK_BACK_BYTES).split(end)
    present = Counter(text + end for text in whole)
    missing = []
    for record, text in zip(records, texts, strict=True):
        if present[text] > 0:
            present[text] -= 1
        elif record.position > written_through:
            missing.append(text)
    return b"".join(missing).removeprefix(unfinished)


def _tail(path: str, size: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read()
