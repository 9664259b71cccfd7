"""A folder of backups that share the archive's files, which never change, so that each is copied once.

A backup there has all else that a whole one has. It needs `archive/` beside it, and no other backup.
"""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from roost.events.archive.catalog import FILE_NAME, File
from roost.events.errors import RoostError
from roost.protocol.home import write_private
from roost.services.supervisor.backups import backup_file

SUFFIX = ".backup"


class BackupFolder:
    def __init__(self, path: Path) -> None:
        self._path, self._archive = path, path / "archive"

    @contextlib.contextmanager
    def adding(self) -> Iterator[Path]:
        """Gives the new backup's name. Afterwards, files that no backup here needs are deleted."""
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        self._archive.mkdir(0o700, exist_ok=True)
        lock = os.open(self._archive, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self._path / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}{SUFFIX}"
            self._sweep()
        finally:
            os.close(lock)

    def latest(self) -> Path:
        if not (found := self._backups()):
            raise RoostError(f"{self._path} has no backup that `roost backup --incremental` wrote")
        return max(found, key=lambda path: backup_file.read(path, path)[0].made_at)

    def has(self, file: File) -> bool:
        """It is read, so that a new backup never rests on a damaged copy."""
        return file.read_in(self._archive) is not None

    def keep(self, file: File, data: bytes) -> None:
        write_private(self._archive / file.name, data)

    def read(self, file: File) -> bytes:
        if (data := file.read_in(self._archive)) is None:
            raise RoostError(f"the backup needs {self._archive / file.name}, which is missing or damaged")
        return data

    def _backups(self) -> list[Path]:
        return list(self._path.glob(f"*{SUFFIX}"))

    def _sweep(self) -> None:
        try:
            headers = [backup_file.read(path, path)[0] for path in self._backups()]
        except RoostError:
            # Nobody knows what that one needs.
            return
        needed = {file.name for header in headers for file in header.archive.files}
        for path in self._archive.iterdir():
            if path.name not in needed and re.match(FILE_NAME, path.name.removesuffix(".new")):
                path.unlink()


def copy_whole(source: Path, target: IO[bytes]) -> None:
    """Copy a backup, and with it the archive's files if they are beside it."""
    header, messages = backup_file.read(source, source)
    if not header.is_incremental:
        with source.open("rb") as whole:
            shutil.copyfileobj(whole, target)
        return
    writer = backup_file.Writer(target, header.model_copy(update={"is_incremental": False}))
    for file in header.archive.files:
        writer.add_file(file.name, BackupFolder(source.parent).read(file))
    for envelope, body in messages:
        writer.add(envelope.stream, envelope.subject, envelope.headers, body)
    writer.finish()
