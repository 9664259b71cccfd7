"""A run's inputs, copied directly or by way of bundles. One walk serves both, so both give the same files."""

import contextlib
import errno
import hashlib
import itertools
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from roost.formats import holds
from roost.protocol.transfers import Source
from roost.services.runtime.transfer import bundles, trees
from roost.services.runtime.transfer.bundles import Bundle, Content
from roost.services.runtime.transfer.changing_files import read_at_rest
from roost.services.runtime.transfer.trees import Entry

# With more sources than this, only the large ones travel alone, and are cached apart from the rest.
MAX_SOURCES_ALONE = 32
LARGE_BYTES = 1024 * 1024
# How long a file's change time may stand still, where it has fractions of a second and where it has none.
FINE_TICK_S, COARSE_TICK_S = 0.02, 2.0
# How much of a submit folder is looked at, and made again empty, for a job with no transfer commands.
MAX_NAMES_SEEN, MAX_FOLDERS_MADE = 10_000, 200

_FAULTS = {
    "stdin": ("Cannot open the job's input file", holds.UNABLE_TO_OPEN_INPUT),
    "first_checkpoint": ("Cannot start from the checkpoint", holds.TRANSFER_INPUT_ERROR),
}


class TransferError(Exception):
    """Its arguments are a hold's reason, code and subcode."""


class Parcel(NamedTuple):
    """Consecutive sources that make one bundle."""

    first: int
    end: int
    fingerprint: str
    size_bytes: int


def fault(source: Source, error: Exception) -> TransferError:
    what, code = _FAULTS.get(source.role, ("Cannot transfer the input", holds.TRANSFER_INPUT_ERROR))
    path = getattr(error, "filename", None) or source.url or source.path
    problem = getattr(error, "strerror", None) or error
    return TransferError(f"{what} {path}: {problem}", code, getattr(error, "errno", None) or 0)


@contextlib.contextmanager
def blaming(source: Source) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise fault(source, error) from None


def copy(source: Source, folder: str, cancelled: threading.Event) -> None:
    with blaming(source):
        for entry in _walk(source, cancelled):
            if target := _make_place(folder, entry.kind, entry.name, entry.link):
                read_at_rest(entry.path, partial(_copy_file, entry.path, target, cancelled), cancelled)


def survey(sources: list[Source], cancelled: threading.Event) -> list[Parcel]:
    """Read no file, yet give each parcel a fingerprint that any change to it changes."""
    singles, newest_ns = [], 0
    for number, source in enumerate(sources):
        digest, size_bytes = hashlib.sha256(), 0
        with blaming(source):
            for kind, path, name, status, link in _walk(source, cancelled):
                # A stored copy must not serve an owner who has since left the file's group.
                if kind == "file" and not os.access(path, os.R_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
                digest.update(ascii((kind, name, link)).encode())
                # A folder's own times change with each output that lands in it and is deleted again.
                if kind != "folder":
                    facts = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
                    digest.update(ascii((*facts, status.st_ctime_ns)).encode())
                    newest_ns = max(newest_ns, status.st_ctime_ns)
                if kind == "file" and not status.st_size:
                    digest.update(_unannounced_content(path))
                size_bytes += (status.st_size if kind == "file" else 0) + len(name) + 100
        singles.append(Parcel(number, number + 1, digest.hexdigest(), size_bytes))
    # Once the tick is over, no further write can hide behind the time that was seen.
    tick_s = FINE_TICK_S if newest_ns % 10**9 else COARSE_TICK_S
    cancelled.wait(min(tick_s, max(0.0, newest_ns / 1e9 + tick_s - time.time())))
    return _grouped(singles) if len(singles) > MAX_SOURCES_ALONE else singles


def pack(sources: list[Source], bundle: Bundle, cancelled: threading.Event) -> None:
    index: list[tuple[str, str, Content | str]] = []
    for source in sources:
        with blaming(source):
            for kind, path, name, _, link in _walk(source, cancelled):
                add = partial(_add_at, bundle, bundle.tell(), path, cancelled)
                index.append((kind, name, read_at_rest(path, add, cancelled) if kind == "file" else link))
    bundles.seal(bundle, index)


def unpack(bundle: Bundle, folder: str, cancelled: threading.Event) -> None:
    for kind, name, content in bundles.read_index(bundle):
        try:
            if target := _make_place(folder, kind, name, content):
                bundles.extract(bundle, Content(*content), target, cancelled)
        except OSError as error:
            raise fault(Source(name, name), error) from None


def _copy_file(path: str, target: str, cancelled: threading.Event) -> None:
    try:
        bundles.copy_file(path, target, cancelled)
    except FileExistsError:
        # The file changed during an earlier try.
        os.unlink(target)
        bundles.copy_file(path, target, cancelled)


def _add_at(bundle: Bundle, offset: int, path: str, cancelled: threading.Event) -> Content:
    if bundle.tell() != offset:
        bundle.truncate(bundle.seek(offset))
    return bundles.add(bundle, path, cancelled)


def _unannounced_content(path: str) -> bytes:
    """What is in a file that says it is empty, as those under /proc do while they change."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        return file.read(bundles.MAX_UNANNOUNCED_BYTES) or b""


def _grouped(singles: list[Parcel]) -> list[Parcel]:
    largest = sorted(singles, key=lambda each: -each.size_bytes)[:MAX_SOURCES_ALONE]
    alone = {each.first for each in largest if each.size_bytes >= LARGE_BYTES}
    parcels: list[Parcel] = []
    for single in singles:
        if parcels and alone.isdisjoint((single.first, parcels[-1].first)):
            first, _, fingerprint, size_bytes = parcels[-1]
            fingerprint = hashlib.sha256(f"{fingerprint}{single.fingerprint}".encode()).hexdigest()
            parcels[-1] = Parcel(first, single.end, fingerprint, size_bytes + single.size_bytes)
        else:
            parcels.append(single)
    return parcels


def _make_place(folder: str, kind: str, name: str, link: str) -> str | None:
    """Make a folder or a link, or else return where a file is to be made."""
    target = os.path.normpath(os.path.join(folder, name))
    if kind == "folder":
        # An input of that name comes before one of the submit folder's empty folders.
        if not os.path.lexists(target):
            os.makedirs(target)
        return None
    if not os.path.isdir(parent := os.path.dirname(target)):
        os.makedirs(parent)
    # The last of two inputs with one name wins, and is never written through a link.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(target)
    if kind == "file":
        return target
    os.symlink(link, target)
    return None


def _walk(source: Source, cancelled: threading.Event) -> Iterator[Entry]:
    if source.role in ("image", "state") and not os.path.exists(source.path):
        return
    if source.role == "first_checkpoint" and not stat.S_ISREG(os.stat(source.path).st_mode):
        raise ValueError("it is not a file")
    if source.role == "folders":
        found = itertools.islice(_folders_in(source.path), MAX_FOLDERS_MADE)
        yield from itertools.takewhile(lambda _: not cancelled.is_set(), found)
        return
    # A link in an image means a file of the image's.
    for entry in trees.walk(source.path, source.name, cancelled, keeps_links=source.role == "image"):
        if entry.kind == "file" and not stat.S_ISREG(entry.status.st_mode):
            if source.role == "image":
                continue
            bundles.require_plain_file(entry.path, entry.status)
        yield entry


def _folders_in(top: str) -> Iterator[Entry]:
    """The shallowest first. Hidden ones are programs' own, and a link's target may be anything."""
    waiting, names_left = deque([(top, ".")]), MAX_NAMES_SEEN
    while waiting and names_left:
        path, name = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(path) as listing:
            seen = list(itertools.islice(listing, names_left))
            names_left -= len(seen)
            for inner in sorted(seen, key=lambda each: each.name):
                is_folder = os.path.isdir(inner) if inner.is_symlink() else inner.is_dir()
                if is_folder and not inner.name.startswith("."):
                    yield Entry("folder", inner.path, f"{name}/{inner.name}", inner.stat())
                    if not inner.is_symlink():
                        waiting.append((inner.path, f"{name}/{inner.name}"))
