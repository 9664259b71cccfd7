"""Bringing a spool's results home. It can be cut off at any point, and repeated at any time."""

import contextlib
import hashlib
import json
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from roost.events.errors import NotNowError, RoostError
from roost.formats.syncing import sync_path
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.spool.pacing import Pace
from roost.protocol.spool.placing import AtHome, InFolder, NotPlacedError, add_to_log
from roost.protocol.spool.receipts import Receipt
from roost.protocol.spool.requests import (
    MAX_FILES_AT_ONCE,
    Entry,
    Listed,
    ListResults,
    MarkFetched,
    ReadSpool,
    SpoolGoneError,
    from_wire,
    is_plain,
    to_wire,
)

TRIES = 5


@dataclass
class Brought:
    paths: list[str] = field(default_factory=list)
    """What was written this time."""
    problems: list[str] = field(default_factory=list)
    """What did not land, and why. The pool still has it."""
    notes: list[str] = field(default_factory=list)
    is_in_use: bool = False
    """Whether more may come."""


async def bring(
    connection: Connection,
    receipt: Receipt,
    under: str | None = None,
    to: str | None = None,
    overwrite: bool = False,
    start: str = "/",
) -> Brought:
    """With `to`, what is below `start` goes to that folder instead. All is on disk when it returns."""
    brought = Brought()
    async with receipt.held():
        placer = InFolder(to, start, overwrite, str(receipt.folder)) if to else AtHome(receipt, overwrite)
        try:
            listed = await _bring_all(connection, _Download(receipt, placer, brought), under or "/")
        finally:
            if not to and receipt.exists():
                await waiting.to_thread(receipt.save)
    brought.notes, brought.is_in_use = placer.notes, listed.is_in_use
    if not (listed.is_in_use or under or brought.problems):
        await connection.ask(MarkFetched(receipt.id, listed.digest))
    return brought


async def results(connection: Connection, spool: str, under: str) -> tuple[Listed, list[Entry]]:
    first, *lines = (await connection.ask(ListResults(spool, to_wire(under)))).splitlines()
    if not (listed := Listed(**json.loads(first))).exists:
        raise SpoolGoneError("the pool no longer has the files")
    sent = (Entry(*json.loads(line)) for line in lines)
    entries = [entry._replace(path=from_wire(entry.path), link=from_wire(entry.link)) for entry in sent]
    for entry in entries:
        if not is_plain(entry.path) or "\0" in entry.link or entry.size_bytes < 0:
            raise RoostError(f"the pool lists {entry.path[:200]!r}, which cannot be a result")
    return listed, entries


async def _bring_all(connection: Connection, download: "_Download", under: str) -> Listed:
    pace = Pace(connection)
    for _ in range(TRIES):
        listed, entries = await results(connection, download.spool, under)
        await waiting.to_thread(download.begin, entries)
        # A file was replaced meanwhile.
        with contextlib.suppress(NotNowError):
            while request := download.next_request(pace.part_bytes):
                await waiting.to_thread(download.take, request, await pace.ask(request))
            await waiting.to_thread(download.finish)
            return listed
    raise RoostError("the results keep changing while they are read. Fetch them when their jobs have ended")


@dataclass
class _File:
    entry: Entry
    target: str
    offset: int
    text: bytearray | None = None
    """A user log's new records."""

    @property
    def temporary(self) -> str:
        """Named after the file as it is now, so that a later fetch goes on with it."""
        name = hashlib.sha256(os.fsencode(f"{self.entry.path}\0{self.entry.stamp}")).hexdigest()[:24]
        return os.path.join(os.path.dirname(self.target), f".roost-part-{name}")


class _Download:
    def __init__(self, receipt: Receipt, placer: InFolder, brought: Brought) -> None:
        self.spool, self._receipt, self._placer, self._brought = receipt.id, receipt, placer, brought
        self._waiting: deque[_File] = deque()
        self._links: list[Entry] = []
        self._changed_folders: set[str] = set()

    def begin(self, entries: list[Entry]) -> None:
        self._brought.problems.clear()
        self._links = [entry for entry in entries if entry.kind == "link"]
        for file in self._waiting:
            if file.entry not in entries:
                _discard(file.temporary)
        self._waiting.clear()
        # Whoever reads in a log that a job has ended must find its outputs.
        for entry in sorted(entries, key=self._placer.is_log):
            if entry.kind == "folder":
                with contextlib.suppress(NotPlacedError, OSError):
                    self._make_folder(self._placer.target(entry))
            elif entry.kind == "file":
                with self._noting_problems(entry):
                    self._want(entry)

    def next_request(self, room_bytes: int) -> ReadSpool | None:
        parts: list[tuple[str, str, int, int]] = []
        for file in self._waiting:
            length = min(room_bytes, file.entry.size_bytes - file.offset)
            parts.append((to_wire(file.entry.path), file.entry.stamp, file.offset, length))
            room_bytes -= length
            if not room_bytes or len(parts) == MAX_FILES_AT_ONCE:
                break
        return ReadSpool(self.spool, parts) if parts else None

    def take(self, request: ReadSpool, data: bytes) -> None:
        if len(data) != sum(length for *_, length in request.parts):
            raise RoostError("the pool sent other bytes than were asked for")
        start = 0
        for *_, length in request.parts:
            file = self._waiting.popleft()
            with self._noting_problems(file.entry, file.temporary):
                self._write(file, data[start : start + length])
            start += length

    def finish(self) -> None:
        # Links come last, so that no file is written through one of them.
        for entry in self._links:
            with self._noting_problems(entry):
                self._link(_File(entry, self._placer.target(entry), 0))
        for folder in self._changed_folders:
            sync_path(folder)

    def _want(self, entry: Entry) -> None:
        file = _File(entry, self._placer.target(entry), 0)
        if self._placer.is_log(entry):
            had = self._receipt.log_bytes.get(entry.path, 0) if os.path.exists(file.target) else 0
            if had != entry.size_bytes:
                self._waiting.append(
                    _File(entry, file.target, had if had < entry.size_bytes else 0, bytearray())
                )
        elif not self._placer.is_there(entry, file.target):
            self._make_folder(os.path.dirname(file.target))
            with open(file.temporary, "ab", opener=_private) as part:
                file.offset = part.truncate(min(part.tell(), entry.size_bytes))
            self._waiting.append(file)

    def _write(self, file: _File, data: bytes) -> None:
        entry, file.offset = file.entry, file.offset + len(data)
        if file.text is not None:
            file.text += data
        else:
            with open(file.temporary, "ab", opener=_private) as part:
                part.write(data)
                part.flush()
                if file.offset == entry.size_bytes:
                    os.utime(part.fileno(), ns=(entry.modified_ns, entry.modified_ns))
                    os.chmod(part.fileno(), entry.mode & 0o777 | 0o600)
                os.fsync(part.fileno())
        if file.offset < entry.size_bytes:
            self._waiting.appendleft(file)
        elif file.text is not None:
            self._make_folder(os.path.dirname(file.target))
            whole_bytes = add_to_log(file.target, bytes(file.text))
            self._receipt.log_bytes[entry.path] = file.offset - len(file.text) + whole_bytes
            self._note_written(file)
        else:
            self._put(file)

    def _link(self, file: _File) -> None:
        if not self._placer.is_there(file.entry, file.target):
            self._make_folder(os.path.dirname(file.target))
            _discard(file.temporary)
            os.symlink(file.entry.link, file.temporary)
            self._put(file)

    def _put(self, file: _File) -> None:
        try:
            if self._placer.put(file.entry, file.temporary, file.target):
                self._note_written(file)
        finally:
            _discard(file.temporary)

    def _note_written(self, file: _File) -> None:
        self._changed_folders.add(os.path.dirname(file.target))
        self._brought.paths.append(file.target)

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            self._make_folder(parent := os.path.dirname(folder))
            os.makedirs(folder, exist_ok=True)
            self._changed_folders.add(parent)

    @contextlib.contextmanager
    def _noting_problems(self, entry: Entry, temporary: str = "") -> Iterator[None]:
        """One file must not keep the others from coming home."""
        try:
            yield
        except NotPlacedError as error:
            self._brought.problems.append(f"{entry.path} {error}")
        except OSError as error:
            _discard(temporary)
            self._brought.problems.append(f"{entry.path} cannot be written: {error.strerror}")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
