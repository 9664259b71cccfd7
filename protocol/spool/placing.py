"""Putting results among their submitter's files. The pool is not trusted with any path but its jobs' own."""

import filecmp
import os
import stat
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

from roost.protocol import replaced_files
from roost.protocol.outbox import REPLACED_FOLDER
from roost.protocol.spool.receipts import Known, Receipt
from roost.protocol.spool.requests import Entry, stamp_of

# With `to`, this holds what is from outside the submit folder, by its full path.
ELSEWHERE = "_elsewhere"
END_OF_RECORD = b"\n...\n"


class NotPlacedError(Exception):
    """Says why, in words that follow the path."""


class InFolder:
    """Puts them in one folder of the user's choice, and replaces nothing unasked."""

    def __init__(self, to: str, start: str, overwrite: bool, private: str) -> None:
        self._to, self._start = os.path.realpath(to), os.path.join(start, "")
        self._overwrite, self._private = overwrite, os.path.realpath(private)
        self.notes: list[str] = []

    def target(self, entry: Entry) -> str:
        is_below = f"{entry.path}/".startswith(self._start)
        name = entry.path[len(self._start) :] if is_below else ELSEWHERE + entry.path
        path = self._through_links(os.path.join(self._to, name))
        if not _is_within(path, self._to):
            raise NotPlacedError(f"would land outside {self._to}, by way of a link")
        return path

    def is_log(self, entry: Entry) -> bool:
        return False

    def is_there(self, entry: Entry, target: str) -> bool:
        if not os.path.lexists(target):
            return False
        if entry.kind == "link":
            return os.path.islink(target) and os.readlink(target) == entry.link
        status = os.lstat(target)
        return (status.st_size, status.st_mtime_ns) == (entry.size_bytes, entry.modified_ns)

    def put(self, entry: Entry, temporary: str, target: str) -> bool:
        """Returns whether it took the place."""
        if entry.kind == "link":
            _require_inside(entry.link, target, self._tree_of(entry))
        if os.path.lexists(target):
            if not (os.path.isfile(target) or os.path.islink(target)):
                raise NotPlacedError("is in the way, and is no file")
            if not _are_alike(temporary, target) and not self._may_replace(entry, temporary, target):
                return False
            # A private file stays private.
            if not (os.path.islink(target) or entry.kind == "link" or entry.mode & 0o111):
                os.chmod(temporary, os.stat(target).st_mode & 0o777)
        os.replace(temporary, target)
        return True

    def _tree_of(self, entry: Entry) -> str | None:
        return self._to

    def _may_replace(self, entry: Entry, temporary: str, target: str) -> bool:
        if not self._overwrite:
            raise NotPlacedError("exists. Name another folder with --to, or add --force")
        return True

    def _through_links(self, path: str, also_the_last: bool = False) -> str:
        folder, name = os.path.split(path.rstrip("/"))
        real = os.path.realpath(path) if also_the_last else os.path.join(os.path.realpath(folder), name)
        # Whoever could write a receipt could land anything anywhere.
        if _is_within(real, self._private):
            raise NotPlacedError("is among Roost's own files, where no output may land")
        return real


class AtHome(InFolder):
    """Puts each where it would have landed, had the pool seen the submitter's files."""

    def __init__(self, receipt: Receipt, overwrite: bool) -> None:
        super().__init__("/", "/", overwrite, str(receipt.folder))
        self._receipt, self._places = receipt, receipt.needs.places

    def target(self, entry: Entry) -> str:
        if not (self.is_log(entry) or self._places.allow(entry.path)):
            raise NotPlacedError("is no place for an output of these jobs. --to FOLDER brings it")
        # The user's own links are followed, as by a job that ran here.
        is_ours = self._is_known(entry.path) and self._receipt.known[entry.path].result
        return self._through_links(entry.path, also_the_last=entry.kind == "file" and not is_ours)

    def is_log(self, entry: Entry) -> bool:
        return entry.kind == "file" and entry.path in self._receipt.needs.logs

    def is_there(self, entry: Entry, target: str) -> bool:
        """One that came home and has been edited since is left alone."""
        known = self._receipt.known.get(entry.path)
        if not known or known.result != entry.stamp or not os.path.lexists(target):
            return False
        return not self._overwrite or known.stamp == stamp_of(os.lstat(target))

    def put(self, entry: Entry, temporary: str, target: str) -> bool:
        is_placed = super().put(entry, temporary, target)
        self._receipt.known[entry.path] = Known(stamp_of(os.lstat(target)) if is_placed else "", entry.stamp)
        return is_placed

    def _tree_of(self, entry: Entry) -> str | None:
        tree = self._places.tree_of(os.path.dirname(entry.path))
        return tree and os.path.realpath(tree)

    def _is_known(self, path: str) -> bool:
        known = self._receipt.known.get(path)
        return bool(known and os.path.lexists(path) and known.stamp == stamp_of(os.lstat(path)))

    def _may_replace(self, entry: Entry, temporary: str, target: str) -> bool:
        status, known = os.lstat(target), self._receipt.known.get(entry.path)
        if not self._overwrite and not stat.S_ISLNK(status.st_mode) and not status.st_mode & stat.S_IWUSR:
            raise NotPlacedError("is read-only. --force replaces it")
        if known and known.stamp == stamp_of(status):
            return True
        if not self._overwrite and status.st_ctime_ns >= self._receipt.sent_at_ns:
            if stamp_of(status) not in self._brought_by_others:
                raise NotPlacedError(
                    "has changed here since the submit. --force replaces it, and --to FOLDER spares it"
                )
            if status.st_mtime_ns > entry.modified_ns:
                self.notes.append(f"{entry.path} is from a job that ended later, and stays")
                return False
        self._keep(entry, temporary, target)
        return True

    def _keep(self, entry: Entry, temporary: str, target: str) -> None:
        if entry.kind == "file" and (folder := self._places.unnamed_in(entry.path)):
            day, name = time.strftime("%F", time.gmtime()), os.path.relpath(entry.path, folder)
            kept_as = f"{folder}/{REPLACED_FOLDER}/{day}/{self._receipt.id[:8]}/{name}"
            for kept in replaced_files.keep(target, temporary, kept_as)[:1]:
                self.notes.append(f"{entry.path} was replaced, and the old one is kept for a week as {kept}")

    @cached_property
    def _brought_by_others(self) -> set[str]:
        return {
            known.stamp for other in self._receipt.others() for known in other.known.values() if known.result
        }


def add_to_log(path: str, text: bytes) -> int:
    """Append the whole records that the log lacks. Returns how much of the text is whole records."""
    *records, rest = text.split(END_OF_RECORD)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as log:
        *written, torn = Path(path).read_bytes().split(END_OF_RECORD)
        had, new = Counter(written), []
        for record in records:
            had[record] -= 1
            if had[record] < 0:
                new.append(record + END_OF_RECORD)
        added = b"".join(new)
        log.write(added.removeprefix(torn))
        log.flush()
        os.fsync(log.fileno())
    return len(text) - len(rest)


def _require_inside(text: str, link: str, tree: str | None) -> None:
    """A link that led out would let a later result be written there."""
    reached = os.path.normpath(os.path.join(os.path.dirname(link), text))
    # Only leading dots mean the same whatever links are made later.
    if not tree or os.path.isabs(text) or text != os.path.normpath(text) or not _is_within(reached, tree):
        raise NotPlacedError(f"is a link to {text}, which is outside the job's outputs, and is not made")


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def _are_alike(one: str, other: str) -> bool:
    if os.path.islink(one) or os.path.islink(other):
        return os.path.islink(one) and os.path.islink(other) and os.readlink(one) == os.readlink(other)
    return filecmp.cmp(one, other, shallow=False)
