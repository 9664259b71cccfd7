"""The files of one user's spools. All of this is their deputy's work.

A spool's folder has the mirror, and beside it a journal of what was sent, by which results are told apart.
"""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from roost.events.errors import NotNowError, RefusedError
from roost.formats.submit import mirror
from roost.protocol.spool.requests import ENTRY_BYTES, Entry, from_wire, is_plain, stamp_of, to_wire
from roost.services.platform import syncing

_JOURNAL, _PARTS, _USED, _SENDING, _FETCHED = "sent", "parts", "used", "sending", "fetched"
_GOING = ".deleted-"
_LANDING = re.compile(r"\.roost-[0-9]+\.[0-9]+\.[0-9]+-")


class Survey(NamedTuple):
    id: str
    size_bytes: int
    changed_at: float
    is_unfinished: bool
    """Its upload was cut off, or is under way."""
    is_fetched: bool


def is_same_file(path: str, stamp: str | None) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stamp in (None, stamp_of(status))


def put(folder: str, parts: list[tuple[Entry, int, str]], is_last: bool) -> tuple[bool, list[str]]:
    """Returns whether the spool is new, and the paths that were passed over."""
    spool, root = Path(folder), f"{folder}/{mirror.ROOT_NAME}"
    if is_new := not os.path.isdir(root):
        os.makedirs(spool / _PARTS, exist_ok=True)
        (spool / _SENDING).touch()
        os.makedirs(root, exist_ok=True)
    (spool / _FETCHED).unlink(missing_ok=True)
    (spool / _USED).touch()
    written = [(entry, _write(spool, root, entry, offset, data)) for entry, offset, data in parts]
    syncing.sync(temporary for _, (temporary, _) in written if temporary)
    sent = _Journal(spool)
    passed_over, lines = [], []
    unsynced = {folder, str(spool.parent), str(spool / _PARTS)}
    for entry, (temporary, is_whole) in written:
        if not is_whole:
            continue
        target = _in_mirror(root, entry.path)
        if entry.kind != "folder" and os.path.lexists(target) and not sent.may_replace(entry, target):
            passed_over.append(entry.path)
            os.unlink(temporary)
            continue
        _place(entry, temporary, target)
        lines.append(json.dumps([entry.path, _stamp(os.lstat(target))]))
        unsynced.update(str(each) for each in Path(target).parents if each.is_relative_to(root))
    sent.add(lines)
    if is_last:
        (spool / _SENDING).unlink(missing_ok=True)
    syncing.sync([str(spool / _JOURNAL), *unsynced])
    return is_new, passed_over


def results(folder: str, under: str) -> list[Entry] | None:
    """None if there is no such spool."""
    if not os.path.isdir(root := f"{folder}/{mirror.ROOT_NAME}"):
        return None
    sent, found = _Journal(Path(folder)).stamps, []
    for path, status in _walk(_in_mirror(root, under)):
        name = to_wire(path.removeprefix(root))
        if name and sent.get(name) != _stamp(status) and not _LANDING.match(os.path.basename(path)):
            found += _entry(path, name, status, root)
    return sorted(found)


def digest_of(entries: list[Entry]) -> str:
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def read(folder: str, parts: list[tuple[str, str, int, int]]) -> bytes:
    """A file that has only grown since it was listed, as a log does, is still that file."""
    found = bytearray()
    for name, stamp, offset, length in parts:
        path = _in_mirror(f"{folder}/{mirror.ROOT_NAME}", name)
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                data, inode = os.pread(file.fileno(), length, offset), os.fstat(file.fileno()).st_ino
        except FileNotFoundError:
            data, inode = b"", -1
        if len(data) < length or not stamp.startswith(f"{inode}:"):
            raise NotNowError(f"{name} has changed since it was listed")
        found += data
    return bytes(found)


def mark_fetched(folder: str, digest: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        Path(folder, _FETCHED).write_text(digest)


def survey(top: str, only: str | None) -> list[Survey]:
    return [_survey(Path(top, name)) for name in _names(top) if only in (None, name)]


def tidy(top: str, in_use: list[str], keep_s: float, unfinished_s: float) -> None:
    """Delete the spools whose time is over, and note that the others are in use."""
    for spool in (Path(top, name) for name in _names(top)):
        if spool.name in in_use:
            (spool / _USED).touch()
            continue
        ended_at = time.time() - (min(keep_s, unfinished_s) if (spool / _SENDING).exists() else keep_s)
        # Its jobs may have ended since the last look, so the files themselves have the last word.
        if _used_at(spool) < ended_at and _survey(spool).changed_at < ended_at:
            delete(str(spool))
    for left in Path(top).glob(f"{_GOING}*"):
        _delete_tree(left)


def delete(folder: str) -> None:
    """It goes in one step, so that nobody takes what is left of it for all its results."""
    going = Path(folder).with_name(_GOING + os.urandom(8).hex())
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, going)
        _delete_tree(going)


class _Journal:
    def __init__(self, spool: Path) -> None:
        self._path = spool / _JOURNAL
        self._stamps: dict[str, str] | None = None

    @property
    def stamps(self) -> dict[str, str]:
        if self._stamps is None:
            self._stamps = {}
            if self._path.exists():
                for line in self._path.read_bytes().splitlines():
                    # A line that a crash tore belongs to a request that is sent again.
                    with contextlib.suppress(ValueError):
                        name, stamp = json.loads(line)
                        self._stamps[name] = stamp
        return self._stamps

    def may_replace(self, entry: Entry, target: str) -> bool:
        """Not a result that its owner has yet to see. One of the same size and time was sent just now."""
        status = os.lstat(target)
        if (status.st_size, status.st_mtime_ns) == (entry.size_bytes, entry.modified_ns):
            return True
        return not stat.S_ISDIR(status.st_mode) and _stamp(status) in (
            entry.stamp,
            self.stamps.get(entry.path),
        )

    def add(self, lines: list[str]) -> None:
        with open(self._path, "a") as journal:
            journal.write("".join(f"\n{line}" for line in lines))


def _write(spool: Path, root: str, entry: Entry, offset: int, text: str) -> tuple[str, bool]:
    """Returns the file in which its parts gather, and whether it is whole and yet to be put in place."""
    target = _in_mirror(root, entry.path)
    temporary = f"{spool}/{_PARTS}/{hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:32]}"
    if entry.kind == "folder":
        return "", True
    if entry.kind == "link":
        Path(temporary).unlink(missing_ok=True)
        os.symlink(mirror.as_seen_from(root, from_wire(entry.link)), temporary)
        return temporary, True
    data = base64.b64decode(text)
    if not 0 <= offset <= (os.path.getsize(temporary) if os.path.exists(temporary) else 0):
        if os.path.isfile(target) and offset + len(data) == entry.size_bytes:
            return "", False  # The last part, sent again.
        raise RefusedError(f"the pool has lost the beginning of {entry.path}. Submit again")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)
    if is_whole := offset + len(data) >= entry.size_bytes:
        os.chmod(temporary, entry.mode & 0o777 | 0o400)
        os.utime(temporary, ns=(entry.modified_ns, entry.modified_ns))
    return temporary, is_whole


def _place(entry: Entry, temporary: str, target: str) -> None:
    if entry.kind == "folder":
        os.makedirs(target, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(temporary, target)


def _in_mirror(root: str, name: str) -> str:
    if not is_plain(path := from_wire(name)):
        raise RefusedError(f"{name[:200]!r} is not a full path")
    return root + path.rstrip("/")


def _stamp(status: os.stat_result) -> str:
    return "folder" if stat.S_ISDIR(status.st_mode) else stamp_of(status)


def _entry(path: str, name: str, status: os.stat_result, root: str) -> list[Entry]:
    if stat.S_ISDIR(status.st_mode):
        return [Entry("folder", name)]
    facts, stamp = (status.st_size, status.st_mode & 0o777, status.st_mtime_ns), stamp_of(status)
    if stat.S_ISLNK(status.st_mode):
        text = os.readlink(path)
        text = (
            os.path.relpath(text, os.path.dirname(path)) if text.startswith(root) else os.path.normpath(text)
        )
        return [Entry("link", name, *facts, to_wire(text), stamp)]
    return [Entry("file", name, *facts, stamp=stamp)] if stat.S_ISREG(status.st_mode) else []


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [top]
    while waiting:
        # Jobs go on meanwhile.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path := waiting.pop())
            is_folder = stat.S_ISDIR(status.st_mode)
            wanted = stat.S_IRWXU if is_folder else stat.S_IRUSR
            if status.st_mode & wanted != wanted:
                os.chmod(path, status.st_mode | wanted)
                status = os.lstat(path)
            yield path, status
            if is_folder:
                waiting += [f"{path}/{name}" for name in os.listdir(path)]


def _names(top: str) -> list[str]:
    return [name for name in os.listdir(top) if re.fullmatch(mirror.SPOOL_ID, name)]


def _used_at(spool: Path) -> float:
    return (spool / _USED).stat().st_mtime if (spool / _USED).exists() else 0.0


def _survey(spool: Path) -> Survey:
    size_bytes, changed_at = 0, _used_at(spool)
    for part in (mirror.ROOT_NAME, _PARTS):
        for _, status in _walk(f"{spool}/{part}"):
            size_bytes += ENTRY_BYTES + (status.st_size if stat.S_ISREG(status.st_mode) else 0)
            changed_at = max(changed_at, status.st_ctime)
    fetched = (spool / _FETCHED).read_text() if (spool / _FETCHED).exists() else None
    is_fetched = bool(fetched) and fetched == digest_of(results(str(spool), "/") or [])
    return Survey(spool.name, size_bytes, changed_at, (spool / _SENDING).exists(), is_fetched)


def _delete_tree(top: Path) -> None:
    # The walk opens up folders that a job left read-only.
    for _ in _walk(str(top)):
        pass
    shutil.rmtree(top, ignore_errors=True)
