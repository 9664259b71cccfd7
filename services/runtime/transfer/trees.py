"""Walking a folder that is to be sent, in or out, so that no link in it dangles at the far end."""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from typing import Literal, NamedTuple

_REACHES_NOTHING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    """A `file` may also be a pipe, a socket or a device."""
    path: str
    name: str
    status: os.stat_result
    link: str = ""


class _Root(NamedTuple):
    """A folder that is sent whole, and the name under which it arrives."""

    real_path: str
    name: str


def walk(path: str, name: str, cancelled: threading.Event, keeps_links: bool = False) -> Iterator[Entry]:
    """Links within the tree stay links. What a link reaches outside it is sent in the link's place."""
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return _walk(Entry("file", path, name, status), [_Root(path, name)], cancelled, keeps_links)
    first = Entry("folder", path, name, status)
    return _walk(first, [_Root(os.path.realpath(path), name)], cancelled, keeps_links)


def walk_inside(tree: str, name: str, cancelled: threading.Event) -> Iterator[Entry]:
    """As `walk` of the whole `tree` would give one name in it."""
    roots = [_Root(os.path.realpath(tree), ".")]
    return _walk(_entry(os.path.join(tree, name), name, roots, roots[0]), roots, cancelled, False)


def _walk(first: Entry, roots: list[_Root], cancelled: threading.Event, keeps_links: bool) -> Iterator[Entry]:
    waiting = [(first, roots[-1])]
    while waiting:
        if cancelled.is_set():
            raise InterruptedError(errno.EINTR, "the run was stopped")
        entry, root = waiting.pop()
        yield entry
        if entry.kind != "folder":
            continue
        folder = os.path.realpath(entry.path) if os.path.islink(entry.path) else entry.path
        for inner in sorted(os.listdir(folder), reverse=True):
            known = len(roots)
            path, name = os.path.join(folder, inner), f"{entry.name}/{inner}"
            found = _entry(path, name, roots, None if keeps_links else root)
            waiting.append((found, roots[-1] if len(roots) > known else root))


def _entry(path: str, name: str, roots: list[_Root], root: _Root | None) -> Entry:
    """Adds to `roots` a folder that is sent in a link's place. With no `root`, every link stays."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        if (link := _link_to_send(path, name, roots, root) if root else os.readlink(path)) is not None:
            return Entry("link", path, name, status, link)
        if stat.S_ISDIR((status := os.stat(path)).st_mode):
            roots.append(_Root(os.path.realpath(path), name))
    return Entry("folder" if stat.S_ISDIR(status.st_mode) else "file", path, name, status)


def _link_to_send(path: str, name: str, roots: list[_Root], root: _Root) -> str | None:
    text = os.readlink(path)
    try:
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return text
    except OSError as error:
        if error.errno in _REACHES_NOTHING:
            return text
        raise
    reached, folder = os.path.realpath(path), os.path.dirname(name) or "."
    as_written = os.path.normpath(os.path.join(os.path.relpath(folder, root.name), text))
    stays_inside = not os.path.isabs(as_written) and as_written.split("/")[0] != ".."
    if stays_inside and os.path.realpath(os.path.join(root.real_path, as_written)) == reached:
        return text
    for each in roots:
        if _holds(each.real_path, reached):
            return os.path.relpath(os.path.join(each.name, os.path.relpath(reached, each.real_path)), folder)
    # A folder above the tree would bring the tree itself along, and all that lies beside it.
    return text if _holds(reached, root.real_path) or _holds(reached, roots[0].real_path) else None


def _holds(folder: str, path: str) -> bool:
    return os.path.commonpath([folder, path]) == folder
