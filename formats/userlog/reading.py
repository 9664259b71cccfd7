"""Reading a user log, also while it grows.

A record is a header line, more lines and then a line of three dots. Until the dots are there it is not read.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO

from roost.formats.errors import FormatError
from roost.formats.lazy_dataclasses import dataclass

if TYPE_CHECKING:
    from roost.formats.userlog.fields import Attributes

MAX_RECORD_BYTES = 4 * 2**20
_DAY_S = 86_400
_HEADER = re.compile(
    r"(?P<code>\d{3}) \((?P<cluster>-?\d{1,10})\.(?P<proc>-?\d{1,10})\.(?P<subproc>-?\d{1,10})\) "
    r"(?P<date>\d{4}-\d\d-\d\d|\d\d/\d\d)[ T](?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?) ?",
    re.ASCII,
)


class UserLogError(FormatError):
    """The log cannot be opened, or holds something that is not a record."""

    line: int | None = None
    """Where the damage is, if that is the fault."""


@dataclass(frozen=True)
class LogRecord:
    code: int
    cluster: int
    proc: int
    subproc: int
    time: float
    """Seconds since 1970. A log that names no time zone is taken to be in this machine's."""
    text: str
    """All that follows the time, without the closing dots."""

    @cached_property
    def attributes(self) -> "Attributes":
        # Imported late: it loads the ClassAd language, which a reader that only counts records can spare.
        from roost.formats.userlog.fields import attributes_of

        numbers = {"Cluster": self.cluster, "Proc": self.proc, "Subproc": self.subproc}
        return attributes_of(self.code, self.text) | {
            "EventTypeNumber": self.code,
            "EventTime": datetime.fromtimestamp(self.time).isoformat(timespec="seconds"),
            **{name: number for name, number in numbers.items() if number >= 0},
        }

    def __str__(self) -> str:
        when = datetime.fromtimestamp(self.time).isoformat(" ", "seconds")
        return f"{self.code:03} ({self.cluster:03}.{self.proc:03}.{self.subproc:03}) {when} {self.text}"


class LogFollower:
    """Gives each record of a log once. It keeps no file open, and starts again if the log is replaced."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self._inode = self._offset = self._line_number = 0
        self._last_time: float | None = None

    def records(self) -> Iterator[LogRecord]:
        """Those finished since the last call. Damage raises, and a new call reads on after it."""
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._inode, self._offset, self._line_number = status.st_ino, 0, 0
                file.seek(self._offset)
                for first_line, lines in self._blocks(file):
                    if record := self._record(first_line, lines, status.st_mtime):
                        yield record
        except OSError as error:
            raise UserLogError(f"{self.path}: cannot read the user log: {error.strerror}") from None

    def _blocks(self, file: BinaryIO) -> Iterator[tuple[int, list[str]]]:
        """Runs of lines that end at the dots or before a header, each with the number of its first line."""
        lines: list[str] = []
        size = 0
        while (raw := file.readline(MAX_RECORD_BYTES)).endswith(b"\n") or len(raw) == MAX_RECORD_BYTES:
            # Editors, terminals and mail add spaces to the ends of lines.
            line = raw.decode("utf-8-sig", "replace").rstrip()
            if lines and _HEADER.match(line):
                yield self._take(lines, size)
                lines, size = [], 0
            lines.append(line)
            size += len(raw)
            if line == "..." or size >= MAX_RECORD_BYTES or not lines[0].strip():
                yield self._take(lines, size)
                lines, size = [], 0
        if lines and raw.rstrip() == b"...":
            yield self._take([*lines, "..."], size + len(raw), line_is_open=True)
        elif lines and self._offset == 0 and not _HEADER.match(lines[0]):
            # Some other kind of file, in which no dots will ever come.
            yield self._take(lines, size)

    def _take(self, lines: list[str], size: int, line_is_open: bool = False) -> tuple[int, list[str]]:
        first_line = self._line_number + 1
        self._offset += size
        self._line_number += len(lines) - line_is_open
        return first_line, lines

    def _record(self, first_line: int, lines: list[str], modified: float) -> LogRecord | None:
        header, closed = _HEADER.match(lines[0]), lines[-1] == "..."
        if header is None:
            # A log that was cut, by `tail` for instance, starts with the end of a record.
            if not lines[0].strip() or lines == ["..."] or (closed and first_line == 1):
                return None
            is_markup = lines[0].startswith(("<", "{"))
            hint = "; logs in XML or JSON cannot be read" if is_markup else ""
            raise self._damage(first_line, f"expected a user log record but found {lines[0][:60]!r}{hint}")
        if not closed:
            raise self._damage(first_line, "this record breaks off before its closing '...'")
        time = self._time(header["date"], header["clock"], modified)
        if time is None:
            raise self._damage(first_line, f"there is no such time as {header['date']} {header['clock']}")
        self._last_time = time
        code, cluster, proc, subproc = map(int, header.group("code", "cluster", "proc", "subproc"))
        return LogRecord(code, cluster, proc, subproc, time, "\n".join([*lines[:-1], ""])[header.end() :])

    def _time(self, date: str, clock: str, modified: float) -> float | None:
        if "/" not in date:
            return _seconds(date, clock)
        # Old logs give no year. The first record is the latest it can be, and each other follows the last.
        anchor = modified if self._last_time is None else self._last_time
        year = datetime.fromtimestamp(anchor).year
        for step in range(-1, 9):
            candidate = year - step if self._last_time is None else year + step
            time = _seconds(f"{candidate}-{date.replace('/', '-')}", clock)
            if time and (time < anchor + _DAY_S if self._last_time is None else time > anchor - 7 * _DAY_S):
                return time
        return None

    def _damage(self, line_number: int, what: str) -> UserLogError:
        fault = UserLogError(f"{self.path}, line {line_number}: {what}")
        fault.line = line_number
        return fault


def _seconds(date: str, clock: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(f"{date}T{clock}")
        if 1970 < moment.year < 3000:
            return moment.timestamp()
    return None
