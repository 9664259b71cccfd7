"""A run's scratch folder, and what the worker keeps beside it."""

import contextlib
import errno
import itertools
import json
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterator

from roost.protocol.chirp import wire
from roost.services.worker.plan import HOME, JOB_AD, MACHINE_AD, TEMPORARY

MAX_FEW_FILES = 32
WORKERS_FILES = (JOB_AD, MACHINE_AD, wire.CONFIG_NAME)
_NOT_THE_JOBS = (*WORKERS_FILES, HOME, TEMPORARY)
_OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW


class Scratch:
    def __init__(self, path: str) -> None:
        self.path = path
        self.outbox = f"{path}-outbox"
        self.unpacked_image = f"{path}-image"
        self._baseline = f"{path}-baseline"
        self._left_behind = f"{path}-left"

    @classmethod
    def owning(cls, path: str) -> "Scratch":
        """The scratch folder that this one, or this note, belongs to."""
        return cls(re.sub(r"-(outbox|baseline|image|left)$", "", path))

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    def make(self, job_ad: bytes, machine_ad: bytes, spare: str | None = None) -> None:
        """A `spare` is a folder that `is_as_made`. Taking it over costs a file system far less."""
        if spare:
            os.rename(spare, self.path)
        else:
            os.mkdir(self.path, 0o700)
        for name, text in ((JOB_AD, job_ad), (MACHINE_AD, machine_ad)):
            # With O_TRUNC, ext4 would start writing the file to disk as it is closed.
            fd = os.open(f"{self.path}/{name}", _OVERWRITE, 0o666)
            try:
                if os.write(fd, text) < len(text):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.ftruncate(fd, len(text))
            finally:
                os.close(fd)

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """Nothing stops a thread, and what it writes for a run that was closed meanwhile must not stay."""
        try:
            yield
        finally:
            if not os.path.lexists(self / JOB_AD):
                self.delete()

    def is_as_made(self) -> bool:
        """Whether its run has left no trace in or beside it."""
        with contextlib.suppress(OSError):
            if os.lstat(self.path).st_mode == stat.S_IFDIR | 0o700 and len(os.listdir(self.path)) == 2:
                ads = os.lstat(f"{self.path}/{JOB_AD}"), os.lstat(f"{self.path}/{MACHINE_AD}")
                return all(map(_is_plain, ads)) and not self._has_notes()
        return False

    def has_few_files(self) -> bool:
        """And nothing else, so that listing it takes a moment and leads nowhere else."""
        with contextlib.suppress(OSError), os.scandir(self.path) as listing:
            found = list(itertools.islice(listing, MAX_FEW_FILES + 1))
            return len(found) <= MAX_FEW_FILES and all(each.is_file(follow_symlinks=False) for each in found)
        return False

    def note_baseline(self, but_for: Collection[str] = ()) -> int:
        """Returns the size of the files. Those left out count as made by the job."""
        found = {name: status for name, status in self.contents() if name not in but_for}
        with open(self._baseline, "wb") as file:
            file.write(json.dumps({name: _fingerprint(status) for name, status in found.items()}).encode())
        return sum(status.st_size for status in found.values() if not stat.S_ISDIR(status.st_mode))

    def made(self) -> dict[str, os.stat_result]:
        """What was made or changed since the baseline, at any depth. Ask once the job's processes are gone.

        A folder comes before what is in it. One that cannot be listed also has a name that ends in a slash.
        """
        with open(self._baseline, "rb", buffering=0) as file:
            baseline = json.load(file)
        # The job may have deleted the folder, or put a link in its place.
        os.close(os.open(self.path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW))
        found = _below(self.path, _NOT_THE_JOBS, unlocks=True)
        return {name: status for name, status in found if baseline.get(name) != _fingerprint(status)}

    def contents(self) -> Iterator[tuple[str, os.stat_result]]:
        """At any depth, inputs and links included. A folder comes before what is in it."""
        return _below(self.path, _NOT_THE_JOBS)

    def made_at_home(self) -> dict[str, os.stat_result]:
        """What the job put in the home that it was lent. Hidden names there are programs' own caches."""
        return {f"{HOME}/{name}": status for name, status in _below(self / HOME) if not name.startswith(".")}

    def note_left_behind(self, names: list[str]) -> None:
        if names:
            with open(self._left_behind, "w") as file:
                json.dump(names, file)

    def prune(self) -> int:
        """Delete the inputs, and the outputs that have landed. Returns the KB that are left."""
        with open(self._left_behind) as file:
            kept = set(json.load(file))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.outbox)
        for name, status in _below(self.path):
            if name not in kept and not stat.S_ISDIR(status.st_mode):
                with contextlib.suppress(OSError):
                    os.unlink(self / name)
        _delete_folder(self.unpacked_image)
        return self.occupied_kb()

    def size_bytes(self) -> int:
        """Of the job's own files."""
        return sum(status.st_size for status in _files_below(self.path, WORKERS_FILES))

    def occupied_kb(self) -> int:
        """The disk that the job's own files take: no holes, and a file with several names once."""
        files = {status.st_ino: status for status in _files_below(self.path)}
        for name in WORKERS_FILES:
            with contextlib.suppress(OSError):
                files.pop(os.lstat(self / name).st_ino, None)
        return -(-sum(min(status.st_size, status.st_blocks * 512) for status in files.values()) // 1024)

    def delete_if_bare(self) -> bool:
        """Most jobs with no file transfer leave nothing here, and a thread would cost more than this."""
        if not self._has_notes():
            with contextlib.suppress(OSError):
                os.unlink(self / JOB_AD)
                os.unlink(self / MACHINE_AD)
                os.rmdir(self.path)
                return True
        return False

    def delete(self) -> None:
        for note in (self.outbox, self._baseline, self._left_behind):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(note)
        _delete_folder(self.unpacked_image)
        _delete_folder(self.path)

    def _has_notes(self) -> bool:
        return os.access(self._baseline, os.F_OK) or os.access(self.unpacked_image, os.F_OK)


def delete_each(scratches: list[Scratch]) -> list[str]:
    """Returns for each what went wrong, or nothing."""
    problems = [""] * len(scratches)
    for number, scratch in enumerate(scratches):
        try:
            scratch.delete()
        except OSError as error:
            problems[number] = str(error)
    return problems


def _is_plain(file: os.stat_result) -> bool:
    return stat.S_ISREG(file.st_mode) and file.st_mode & 0o600 == 0o600 and file.st_nlink == 1


def _fingerprint(status: os.stat_result) -> list[int]:
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_ino, status.st_size, status.st_mtime_ns]


def _delete_if_flat(folder: str) -> bool:
    """Most hold only files, which need no look before they go. Returns whether it is gone."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        return error.errno == errno.ENOENT
    try:
        for name in os.listdir(fd):
            os.unlink(name, dir_fd=fd)
        os.rmdir(folder)
    except OSError:
        return False
    finally:
        os.close(fd)
    return True


def _delete_folder(folder: str) -> None:
    if _delete_if_flat(folder):
        return
    for name, status in reversed([("", None), *_below(folder, unlocks=True)]):
        with contextlib.suppress(OSError):
            (os.unlink if status and not stat.S_ISDIR(status.st_mode) else os.rmdir)(
                os.path.join(folder, name)
            )
    if os.path.lexists(folder):
        # Read-only folders, as Go's module cache leaves, or a tree deeper than a path can be long.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"])[os.path.islink(folder) :]:
            subprocess.run([*command, "--", folder], capture_output=True, env={"PATH": os.defpath})


def _below(
    top: str, passed_over: tuple[str, ...] = (), unlocks: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """With no recursion, since a job's tree may be of any depth. `unlocks` opens folders that it locked."""
    try:
        waiting = [("", status)] if stat.S_ISDIR((status := os.lstat(top)).st_mode) else []
    except OSError:
        return
    while waiting:
        prefix, folder = waiting.pop()
        try:
            if unlocks and folder.st_mode & 0o500 != 0o500:
                os.chmod(f"{top}/{prefix}", folder.st_mode | 0o500)
            with os.scandir(f"{top}/{prefix}") as listing:
                for entry in listing:
                    if (name := prefix + entry.name) not in passed_over:
                        with contextlib.suppress(FileNotFoundError):
                            yield name, (status := entry.stat(follow_symlinks=False))
                            if stat.S_ISDIR(status.st_mode):
                                waiting.append((f"{name}/", status))
        except OSError:
            if prefix:
                yield prefix, folder


def _files_below(folder: str, passed_over: tuple[str, ...] = ()) -> list[os.stat_result]:
    return [status for _, status in _below(folder, passed_over) if not stat.S_ISDIR(status.st_mode)]
