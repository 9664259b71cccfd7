"""The file in which a worker's records outlive it.

It has a line of JSON for each entry, with a checksum, and is appended to and now and then written anew. It
is synced before each commit, so a power cut takes only lines that the log has not heard of.
"""

import asyncio
import contextlib
import errno
import logging
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from roost.events.commits import encode_event
from roost.events.errors import RoostError
from roost.events.models import Report
from roost.protocol.home import write_private
from roost.services.platform import syncing
from roost.services.worker.runs.records import Alive, Entry, MachineSuspension, Records

JOURNAL_NAME = "journal.jsonl"
COMPACT_AFTER_BYTES = 8 * 1024 * 1024
_REPORTED = b'{"kind":"reported","report":%s}'
_CHECKSUM = b',"line_crc":'
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])

logger = logging.getLogger(__name__)


class JournalError(RoostError):
    """The worker must end. Its runs are not at fault, and wait with the keeper for the next."""


class Journal(Records):
    """The file is only read until `rewrite`. Whoever applies an entry to the records also appends it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._written_position = self.position
        self._path = path
        self._is_torn = False
        self._unreadable_lines: list[int] = []
        self._fd = self._bytes_since_compaction = -1
        # Its own, since a hung mount can hold all the threads that do jobs' file work.
        self._syncer = ThreadPoolExecutor(1)
        self._read()

    def tell_of_damage(self) -> None:
        if numbers := self._unreadable_lines:
            copy = self._path.with_suffix(".damaged")
            with contextlib.suppress(OSError):
                shutil.copy(self._path, copy)
            logger.error(
                "%s is damaged: %d line(s) cannot be read, from line %d on. Runs that they may have been "
                "about are lost, and run again. A copy is kept as %s",
                *(self._path, len(numbers), numbers[0], copy),
            )

    def rewrite(self) -> None:
        try:
            self._compact()
        except OSError as error:
            raise self._cannot_write(error) from None

    async def sync(self) -> None:
        self.require_in_place()
        # Here, where no entry has been applied and not yet appended.
        if self._bytes_since_compaction > COMPACT_AFTER_BYTES and not self._is_torn:
            self.rewrite()
        if self._written_position is not self.position:
            self._written_position = self.position
            self._append(_line(self.position))
        try:
            await asyncio.get_running_loop().run_in_executor(self._syncer, syncing.sync, [str(self._path)])
        except OSError as error:
            raise self._cannot_write(error) from None

    async def drop_ended_runs(self) -> None:
        """Their lines otherwise stay until the file is next written anew."""
        self._path.with_suffix(".damaged").unlink(missing_ok=True)
        self._bytes_since_compaction = COMPACT_AFTER_BYTES + 1
        await self.sync()

    def require_in_place(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._fd), os.stat(self._path)):
                return
        raise JournalError(f"{self._path} was deleted, so the live runs are lost")

    def note_alive(self, alive: Alive) -> None:
        """Nothing is done on the strength of it, so a full disk may leave it out."""
        self.alive, line = alive, _line(alive)
        with contextlib.suppress(OSError):
            if not self._is_torn and (written := os.write(self._fd, line)) < len(line):
                os.ftruncate(self._fd, os.fstat(self._fd).st_size - written)
        self._bytes_since_compaction += len(line)

    def append(self, entry: Entry) -> None:
        self._append(_line(entry))

    def append_report(self, report: Report) -> bytes:
        """Returns it encoded, as the log needs it too."""
        self._append(sealed(_REPORTED % (text := encode_event(report))))
        return text

    def _read(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    self.apply(_ENTRY.validate_json(unsealed(line)))
                except ValueError:
                    # A crash can leave half a line at the end, or zeros. The log has heard of neither.
                    if line.endswith(b"\n"):
                        self._unreadable_lines.append(number)
                        for record in self.runs.values():
                            record.is_doubtful = True
                    else:
                        logger.warning("%s ends in %d bytes that are no whole line", self._path, len(line))

    def _append(self, line: bytes) -> None:
        try:
            if self._is_torn or os.write(self._fd, line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._bytes_since_compaction += len(line)
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> JournalError:
        # A line after half of one could not be read.
        self._is_torn = True
        return JournalError(f"cannot write {self._path}: {error.strerror}")

    def _compact(self) -> None:
        runs = self.runs.values()
        reports = {report.occurred_at: report for record in runs for report in record.reports}
        reports |= {report.occurred_at: report for report in self.unsent}
        entries: list[Entry] = [record.taken_up for record in runs]
        entries += [record.stopping for record in runs if record.stopping]
        entries += [
            MachineSuspension(run_id=run_id, wanted=True)
            for run_id, record in self.runs.items()
            if record.suspended_by_machine
        ]
        entries += filter(None, (self.position, self.alive, self.early_losses))
        report_lines = (sealed(_REPORTED % encode_event(reports[time])) for time in sorted(reports))
        totals = (_line(record.totals()) for record in runs)
        write_private(self._path, b"".join([*map(_line, entries), *report_lines, *totals]))
        # The folder may be new too.
        syncing.sync(map(str, self._path.parents[:2]))
        if self._fd >= 0:
            os.close(self._fd)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        self._bytes_since_compaction = 0


def holds_runs(folder: Path) -> bool:
    return bool(Journal(folder / JOURNAL_NAME).runs)


def _line(entry: Entry) -> bytes:
    return sealed(entry.__pydantic_serializer__.to_json(entry, exclude_none=True))


def sealed(text: bytes) -> bytes:
    """A changed digit would still be JSON, and could turn a job's failure into a success."""
    return b"%s%s%d}\n" % (text[:-1], _CHECKSUM, zlib.crc32(text))


def unsealed(line: bytes) -> bytes:
    """The first release's lines have no checksum."""
    start, _, checksum = line.rstrip(b"}\n").rpartition(_CHECKSUM)
    if not start:
        return line
    if int(checksum) != zlib.crc32(text := start + b"}"):
        raise ValueError("its checksum is wrong")
    return text
