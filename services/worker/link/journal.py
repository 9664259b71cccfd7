"""The file in which a link's far jobs outlive it. It has a line for each change, and the last one counts."""

import asyncio
import contextlib
import json
from pathlib import Path

from roost.protocol.home import write_private
from roost.services.platform import syncing
from roost.services.worker.journal import COMPACT_AFTER_BYTES, sealed, unsealed
from roost.services.worker.link.far_jobs import Record

NAME = "far-jobs.journal"
# It is read as a damaged line.
DAMAGE_MARK = b"damaged\n"


class FarJournal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self.records: dict[str, Record] = {}
        # If so, a far job may be missing here, or be further on than its record says.
        self.is_damaged = not self._path.exists()
        self._unwritten: list[bytes] = []
        self._turn = asyncio.Lock()
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                self._read(line)
        self._rewrite()

    def save(self, record: Record) -> None:
        self.records[record.key] = record
        self._unwritten.append(_line(record))

    def forget(self, key: str) -> None:
        del self.records[key]
        self._unwritten.append(sealed(json.dumps({"forgotten": key}).encode()))

    async def note_repaired(self) -> None:
        """No run depends any longer on what is missing. Until now, a restart must find the damage again."""
        async with self._turn:
            if self.is_damaged:
                self.is_damaged = False
                self._rewrite()

    async def sync(self) -> None:
        async with self._turn:
            text, self._unwritten = b"".join(self._unwritten), []
            self._appended_bytes += len(text)
            if self._appended_bytes > COMPACT_AFTER_BYTES or not self._path.exists():
                self._rewrite()
            elif text:
                with self._path.open("ab") as file:
                    file.write(text)
                await asyncio.to_thread(syncing.sync, [str(self._path)])

    def _read(self, line: bytes) -> None:
        try:
            text = unsealed(line)
            if key := json.loads(text).get("forgotten"):
                self.records.pop(key, None)
            else:
                record = Record.model_validate_json(text)
                self.records[record.key] = record
        except ValueError:
            # A crash can leave half a line at the end, on which nothing was done.
            self.is_damaged |= line.endswith(b"\n")

    def _rewrite(self) -> None:
        mark = DAMAGE_MARK if self.is_damaged else b""
        write_private(self._path, b"".join([mark, *map(_line, self.records.values())]))
        self._appended_bytes = 0


def _line(record: Record) -> bytes:
    return sealed(record.model_dump_json(exclude_defaults=True).encode())
