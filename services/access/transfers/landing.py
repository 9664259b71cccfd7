"""Landing a run's outputs: all of them or none, and on disk before it is said. Landing twice does no harm.

Each is first made under a temporary name beside its place. Only when all are there are they renamed.
A landing is a generator that yields what must be on disk before it goes on, so several can share each sync.
"""

import contextlib
import errno
import filecmp
import glob
import logging
import os
import shutil
import signal
import stat
import threading
from collections.abc import Generator, Iterator
from typing import Any

from roost.formats.submit import mirror
from roost.protocol import replaced_files
from roost.protocol.orders import RunId
from roost.protocol.outbox import Outbox
from roost.services.access.effects import Land, Landed, NotLanded
from roost.services.access.transfers.output_places import PlaceCheck
from roost.services.platform import syncing
from roost.services.runtime.transfer import bundles
from roost.services.runtime.transfer.bundles import Bundle, Content

MAX_MISSING_NAMED = 5
_UNSENDABLE = {
    errno.EINVAL: bundles.NOT_PLAIN,
    errno.EPROTONOSUPPORT: "outputs can go to paths and file:// URLs only",
    errno.ENOLINK: "a link from a joined machine must lead to one of the job's outputs",
}

logger = logging.getLogger(__name__)


class _TargetError(Exception):
    """Its arguments are the path that cannot be written, and the `OSError`."""


class _OnThisHost:
    """The files of a scratch folder, which the worker has put on disk."""

    def __init__(self, outbox: Outbox) -> None:
        for source, _ in outbox.files:
            os.stat(source)

    def write(self, source: str, device: Bundle) -> int:
        with bundles.made_readable(source), open(source, "rb") as content:
            shutil.copyfileobj(content, device)
            return content.tell()

    def make(self, source: str, temporary: str) -> None:
        if not _linked(source, temporary):
            os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            with bundles.made_readable(source) as mode:
                shutil.copy2(source, temporary)
            os.chmod(temporary, mode)


class _InBundle:
    """The files that a worker sent. No path in it is ever read here."""

    def __init__(
        self, bundle: Bundle, outbox: Outbox, contents: dict[str, Any], cancelled: threading.Event
    ) -> None:
        self._bundle, self._contents, self._cancelled = bundle, contents, cancelled
        # A stored bundle may have the number of an error in the place of a file.
        outbox.unsendable += [(to, contents[of]) for of, to in outbox.files if isinstance(contents[of], int)]
        outbox.files = [(of, to) for of, to in outbox.files if not isinstance(contents[of], int)]

    def write(self, source: str, device: Bundle) -> int:
        bundles.copy_out(self._bundle, content := Content(*self._contents[source]), device, self._cancelled)
        return content.size_bytes

    def make(self, source: str, temporary: str) -> None:
        bundles.extract(self._bundle, Content(*self._contents[source]), temporary, self._cancelled)


def land(
    asked: list[tuple[Land, Bundle | None]], unique: str, cancelled: threading.Event
) -> list[Landed | NotLanded]:
    """It runs as the jobs' owner. `unique` goes into the names of the temporary files."""
    going = {each.run_id: _land(each, bundle, unique, cancelled) for each, bundle in asked}
    outcomes, fault = dict[RunId, Landed | NotLanded](), None
    while going:
        unsynced: list[str] = []
        for run_id, steps in going.items():
            try:
                unsynced += steps.throw(fault) if fault else next(steps)
            except StopIteration as end:
                outcomes[run_id] = end.value
            except Exception as error:
                logger.exception("cannot land the outputs of run %s: %r", run_id, error)
                outcomes[run_id] = unforeseen(error)
        going = {run_id: steps for run_id, steps in going.items() if run_id not in outcomes}
        try:
            syncing.sync(unsynced)
        except OSError as error:
            fault = error
        else:
            fault = None
    return [outcomes[each.run_id] for each, _ in asked]


def unforeseen(error: Exception) -> NotLanded:
    """Raised, it would end access, which would meet the same outbox again after every restart."""
    return NotLanded(f"Cannot land the outputs: {error}", getattr(error, "errno", None), "kept")


def _land(
    asked: Land, bundle: Bundle | None, unique: str, cancelled: threading.Event
) -> Generator[list[str], None, Landed | NotLanded]:
    files: _OnThisHost | _InBundle
    try:
        if bundle is None:
            files = _OnThisHost(outbox := Outbox.read(asked.outbox))
        else:
            fields, contents = bundles.read_index(bundle)
            files = _InBundle(bundle, outbox := Outbox(**fields), contents, cancelled)
    except (OSError, ValueError, TypeError) as error:
        reason, number = f"The job's outputs are gone from the worker: {error}", getattr(error, "errno", 0)
        return NotLanded(reason, number, "kept" if isinstance(error, PermissionError) else "gone")
    places = PlaceCheck(asked.places) if asked.places else None
    if places and (stray := places.first_stray(outbox)) is not None:
        reason = (
            f"Its machine sent {stray[:1000]!r}, which is not one of the job's outputs. Nothing has landed"
        )
        return NotLanded(reason, errno.EPERM, "incomplete")
    # An access that was paused and replaced may still be writing a temporary file of its own.
    stem = ".roost-{}.{}.{}-".format(*asked.run_id)
    if asked.again:
        _remove_temporaries(outbox, stem)
    try:
        output_bytes = yield from _Landing(outbox, files, stem + unique, places).carry_out()
    except _TargetError as error:
        target, fault = error.args
        return NotLanded(f"Cannot write the output {target}: {fault.strerror or fault}", fault.errno, "kept")
    if outbox.missing:
        return NotLanded(_missing_reason(asked, outbox), errno.ENOENT, "incomplete")
    for target, number in outbox.unsendable:
        problem = _UNSENDABLE.get(number) or os.strerror(number)
        return NotLanded(f"Cannot send the output {target}: {problem}", int(number), "incomplete")
    return Landed(len(outbox.files), output_bytes, tuple(filter(os.path.lexists, outbox.kept_as.values())))


def discard(outbox: str) -> None:
    os.unlink(outbox)


class _Landing:
    def __init__(
        self, outbox: Outbox, files: _OnThisHost | _InBundle, stem: str, places: PlaceCheck | None
    ) -> None:
        self._outbox, self._files, self._stem, self._places = outbox, files, stem, places
        self._made_folders: list[str] = []
        self._known_folders: set[str] = set()
        self._copies: list[str] = []
        self._targets: dict[str, str] = {}
        self._kept_as: dict[str, str] = {}
        self._devices: list[tuple[str, str]] = []
        self._size_bytes = 0

    def carry_out(self) -> Generator[list[str], None, int]:
        """Returns the size of the files."""
        try:
            yield from self._prepare()
            yield from self._put_in_place()
        except BaseException:
            self._remove_temporaries()
            for folder in reversed(self._made_folders):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            raise
        return self._size_bytes

    def _prepare(self) -> Iterator[list[str]]:
        for folder in self._outbox.folders:
            with _blaming(folder):
                self._make_folder(folder)
        for source, target in self._outbox.files:
            with _blaming(target):
                self._make_folder(os.path.dirname(target))
                self._prepare_file(source, target, self._outbox.kept_as.get(target))
        for text, target in self._outbox.links:
            with _blaming(target):
                self._make_folder(os.path.dirname(target))
                self._prepare_link(text, target)
        with _blaming(self._targets[self._copies[0]] if self._copies else ""):
            yield self._copies
        for source, target in self._devices:
            with _blaming(target), open(os.open(target, os.O_WRONLY | os.O_NONBLOCK), "wb") as device:
                os.set_blocking(device.fileno(), True)
                self._size_bytes += self._files.write(source, device)

    def _prepare_file(self, source: str, target: str, kept_as: str | None) -> None:
        if is_taken := os.path.lexists(target):
            _require_no_folder(target := os.path.realpath(target))
            if os.path.exists(target) and not os.path.isfile(target):
                # A device such as /dev/null must be written to, never replaced.
                self._devices.append((source, target))
                return
        self._files.make(source, temporary := self._temporary_for(target))
        made = os.lstat(temporary)
        self._size_bytes += made.st_size
        if made.st_nlink == 1:
            self._copies.append(temporary)
        if kept_as:
            self._kept_as[temporary] = kept_as
        if is_taken and os.path.exists(target):
            _take_the_place_of(target, temporary, self._outbox.folder_mode & 0o666)

    def _prepare_link(self, text: str, target: str) -> None:
        if self._places:
            # Made where it was judged, even if another landing changes a link on the way there.
            folder = os.path.realpath(os.path.dirname(target))
            if not self._places.holds_link(text, folder):
                self._outbox.unsendable.append((target, errno.ENOLINK))
                return
            target = os.path.join(folder, os.path.basename(target))
        if not os.path.islink(target):
            _require_no_folder(target)
        os.symlink(text, self._temporary_for(target))

    def _put_in_place(self) -> Iterator[list[str]]:
        kept: list[str] = []
        with replaced_files.in_turn(self._targets[temporary] for temporary in self._kept_as):
            for temporary, kept_as in self._kept_as.items():
                with _blaming(target := self._targets[temporary]):
                    kept += replaced_files.keep(target, temporary, kept_as)
            for temporary, target in self._targets.items():
                with _blaming(target):
                    os.replace(temporary, target)
        # A rename does nothing where both names are of one file already.
        self._remove_temporaries()
        for folder in reversed(self._made_folders):
            if (mode := self._outbox.folder_modes.get(folder)) is not None:
                with _blaming(folder):
                    os.chmod(folder, mode & 0o777 | os.stat(folder).st_mode & stat.S_ISGID)
        changed = [os.path.dirname(path.rstrip("/")) for path in (*self._targets, *self._made_folders)]
        with _blaming(changed[0] if changed else ""):
            yield changed + kept

    def _temporary_for(self, target: str) -> str:
        temporary = os.path.join(os.path.dirname(target), f"{self._stem}-{len(self._targets)}")
        self._targets[temporary] = target
        return temporary

    def _remove_temporaries(self) -> None:
        for temporary in self._targets:
            with contextlib.suppress(OSError):
                os.unlink(temporary)

    def _make_folder(self, path: str) -> None:
        if path in self._known_folders:
            return
        self._known_folders.add(path)
        absent = []
        while not os.path.isdir(path):
            # Making a folder that is only out of reach would say that it exists.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.stat(path)
            absent.append(path)
            path = os.path.dirname(path.rstrip("/"))
        # Made anew, it would pass for the whole spool with only these results in it.
        if absent and mirror.root_of(absent[0]) in absent:
            raise OSError(
                errno.ENOENT, "the job's spool is not on this head. All heads must see `spool.folder`"
            )
        for folder in reversed(absent):
            # Each gets the mode that the job's umask gives, not ours.
            os.makedirs(folder, mode := self._outbox.folder_mode & 0o777, exist_ok=True)
            self._made_folders.append(folder)
            os.chmod(folder, mode | os.stat(folder).st_mode & stat.S_ISGID)


def _take_the_place_of(target: str, temporary: str, new_file_mode: int) -> None:
    """Leave what a job that wrote to the file in place would: its mode and group, or no change at all."""
    if not os.access(target, os.W_OK) and not filecmp.cmp(target, temporary, shallow=False):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    old = os.stat(target)
    with contextlib.suppress(PermissionError):
        os.chown(temporary, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    # Any other mode is the job's own choice.
    if os.stat(temporary).st_mode & 0o777 == new_file_mode:
        os.chmod(temporary, old.st_mode & 0o777)


def _require_no_folder(target: str) -> None:
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, "a folder of that name is in the way")


@contextlib.contextmanager
def _blaming(target: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _TargetError(target, error) from None


def _remove_temporaries(outbox: Outbox, stem: str) -> None:
    targets = [
        *(os.path.realpath(target) for _, target in outbox.files),
        *(target for _, target in outbox.links),
    ]
    for folder in set(map(os.path.dirname, targets)):
        for name in glob.glob(f"{stem}*", root_dir=folder):
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))


def _linked(source: str, temporary: str) -> bool:
    """On one file system a hard link saves the copy, unless the file would then be unlike one made there."""
    try:
        status = os.lstat(source)
        gives_group = os.stat(os.path.dirname(temporary)).st_mode & stat.S_ISGID
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or gives_group:
            return False
        os.link(source, temporary)
    except OSError:
        return False
    return True


def _missing_reason(asked: Land, outbox: Outbox) -> str:
    names = ", ".join(outbox.missing[:MAX_MISSING_NAMED])
    if len(outbox.missing) > MAX_MISSING_NAMED:
        names += f" and {len(outbox.missing) - MAX_MISSING_NAMED} more"
    if asked.exit_code == 0:
        return f"The job exited with code 0 but did not make {names}, which transfer_output_files lists"
    if asked.exit_signal is None:
        ending = f"The job exited with code {asked.exit_code}"
    else:
        ending = f"The job was killed by signal {asked.exit_signal} ({signal.strsignal(asked.exit_signal)})"
    if outbox.last_words:
        ending += f", and its stderr ends: {outbox.last_words}"
    return f"{ending}. It did not make {names}, which transfer_output_files lists"
