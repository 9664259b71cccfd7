"""Listing the files and folders that are to be sent to a spool."""

import itertools
import os
import stat
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from roost.events.errors import RefusedError
from roost.formats.submit.mirror import link_text
from roost.formats.submit.needs import Needs
from roost.protocol.spool.requests import Entry, stamp_of

# As for a job that has no transfer commands on any other machine that does not see its folder.
MAX_NAMES_SEEN, MAX_FOLDERS_MADE = 10_000, 200
MAX_ENTRIES = 1_000_000
_ORDER = {"link": 1, "file": 2}


def entries(needs: Needs, private: str) -> list[Entry]:
    """Each has the stamp of the file here. Inputs that are missing are left out, and so is `private`."""
    walk = _Walk(os.path.realpath(private))
    for folder in sorted(needs.workflow_folders):
        if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(os.path.realpath(folder)):
            raise RefusedError(
                f"the pool does not see {folder}, and a workflow's whole folder is sent to it. "
                "Give the workflow a folder of its own, below your home"
            )
        walk.add(folder, folder, skips_hidden=True)
    for path in sorted(needs.inputs):
        walk.add(path, path, skips_hidden=False)
    for folder in needs.places.folders - needs.workflow_folders:
        for inner in itertools.islice(_folders_in(folder), MAX_FOLDERS_MADE):
            walk.found.setdefault(inner, Entry("folder", inner))
    for folder in needs.empty_folders:
        walk.found.setdefault(folder, Entry("folder", folder))
    # A file may be named by way of a link.
    return sorted(walk.found.values(), key=lambda entry: (_ORDER.get(entry.kind, 0), entry.path))


class _Walk:
    def __init__(self, private: str) -> None:
        self._private = private
        self._walked: set[tuple[str, bool]] = set()
        self.found: dict[str, Entry] = {}

    def add(self, path: str, tree: str, skips_hidden: bool, above: tuple[str, ...] = ()) -> None:
        """As in a transfer, a link within the tree stays a link, and what one reaches outside is sent."""
        if (path, skips_hidden) in self._walked:
            return
        self._walked.add((path, skips_hidden))
        if len(self.found) > MAX_ENTRIES:
            raise RefusedError(f"a submission may send {MAX_ENTRIES:,} files. Pack some into an archive")
        real = os.path.realpath(path)
        if above and real == self._private:
            return
        if above and os.path.islink(path):
            if text := link_text(path, real, os.path.realpath(tree), above):
                self.found[path] = Entry("link", path, link=text, stamp=stamp_of(os.lstat(path)))
                return
            tree = path
        if not os.path.lexists(real):
            return
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            self.found.setdefault(path, Entry("folder", path))
            for name in os.listdir(path):
                if not (skips_hidden and name.startswith(".")):
                    self.add(os.path.join(path, name), tree, skips_hidden, (*above, real))
        elif stat.S_ISREG(status.st_mode):
            facts = status.st_size, status.st_mode & 0o777, status.st_mtime_ns
            self.found[path] = Entry("file", path, *facts, stamp=stamp_of(status))
        elif not skips_hidden:
            raise RefusedError(f"the input {path} is neither a file nor a folder")


def _folders_in(top: str) -> Iterator[str]:
    """The shallowest first."""
    waiting, names_left = deque([top]), MAX_NAMES_SEEN
    while waiting and names_left:
        if not os.access(folder := waiting.popleft(), os.R_OK | os.X_OK):
            continue
        with os.scandir(folder) as listing:
            seen = list(itertools.islice(listing, names_left))
        names_left -= len(seen)
        for inner in sorted(seen, key=lambda each: each.name):
            if os.path.isdir(inner) and not inner.name.startswith("."):
                yield inner.path
                if not inner.is_symlink():
                    waiting.append(inner.path)
