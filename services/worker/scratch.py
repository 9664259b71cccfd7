"""A run's scratch folder, and what the worker keeps beside it."""

import contextlib
import errno
import json
import os
import shutil
import stat

JOB_AD, MACHINE_AD = ".job.ad", ".machine.ad"
_OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW


class Scratch:
    def __init__(self, path: str) -> None:
        self.path = path
        self.outbox = f"{path}-outbox"
        self.unpacked_image = f"{path}-image"
        self._baseline = f"{path}-baseline"

    @classmethod
    def owning(cls, path: str) -> "Scratch":
        """The scratch folder that this one, or this note, belongs to."""
        return cls(path.removesuffix("-outbox").removesuffix("-baseline").removesuffix("-image"))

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

    def is_as_made(self) -> bool:
        """Whether its run has left no trace in or beside it."""
        with contextlib.suppress(OSError):
            if os.lstat(self.path).st_mode == stat.S_IFDIR | 0o700 and len(os.listdir(self.path)) == 2:
                ads = os.lstat(f"{self.path}/{JOB_AD}"), os.lstat(f"{self.path}/{MACHINE_AD}")
                return all(map(_is_plain, ads)) and not self._has_notes()
        return False

    def note_baseline(self) -> None:
        with open(self._baseline, "w") as file:
            json.dump(self._fingerprints(), file)

    def changed_names(self) -> list[str]:
        """What was made or changed at the top of the folder since the baseline."""
        with open(self._baseline) as file:
            baseline = json.load(file) | {JOB_AD: None, MACHINE_AD: None}
        now = self._fingerprints() | {JOB_AD: None, MACHINE_AD: None}
        return sorted(name for name in now if now[name] != baseline.get(name))

    def size_bytes(self) -> int:
        """Of the job's own files."""
        ours = sum(
            os.path.getsize(self / name) for name in (JOB_AD, MACHINE_AD) if os.path.isfile(self / name)
        )
        return max(0, sum(status.st_size for status in _files_below(self.path)) - ours)

    def occupied_kb(self) -> int:
        """The disk that the job's own files take: no holes, and a file with several names once."""
        files = {status.st_ino: status for status in _files_below(self.path)}
        for name in (JOB_AD, MACHINE_AD):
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
        for note in (self.outbox, self._baseline):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(note)
        _delete_folder(self.unpacked_image)
        _delete_folder(self.path)

    def _has_notes(self) -> bool:
        return os.access(self._baseline, os.F_OK) or os.access(self.unpacked_image, os.F_OK)

    def _fingerprints(self) -> dict[str, list[int] | None]:
        """For each name, a value that changes whenever something in or below it is written."""
        found: dict[str, list[int] | None] = {}
        for entry in os.scandir(self.path):
            below = _files_below(entry.path) if entry.is_dir(follow_symlinks=False) else []
            statuses = [entry.stat(follow_symlinks=False), *below]
            found[entry.name] = [
                sum(each.st_mtime_ns for each in statuses),
                sum(each.st_size for each in statuses),
            ]
        return found


def _is_plain(file: os.stat_result) -> bool:
    return stat.S_ISREG(file.st_mode) and file.st_mode & 0o600 == 0o600 and file.st_nlink == 1


def _delete_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        # Jobs leave read-only folders behind, as Go's module cache does.
        _make_writable(folder)
        for parent, names, _ in os.walk(folder):
            for name in names:
                _make_writable(os.path.join(parent, name))
        shutil.rmtree(folder, ignore_errors=True)


def _make_writable(folder: str) -> None:
    with contextlib.suppress(OSError):
        if not os.path.islink(folder):
            os.chmod(folder, 0o700)


def _files_below(folder: str) -> list[os.stat_result]:
    statuses = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                statuses.append(os.lstat(os.path.join(parent, name)))
    return statuses
