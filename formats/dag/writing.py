"""Puts one of a workflow's files in place and on disk, whole or not at all."""

import os
from contextlib import suppress

from roost.formats.syncing import sync_path


def write_file(path: str, text: str, *, keep_old: bool = False, mode: int | None = None) -> None:
    """Makes the folder if need be. With `keep_old`, as for a save point, an earlier file becomes PATH.old."""
    _make_folder(folder := os.path.dirname(path))
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            if mode is not None:
                # Some file systems have no modes.
                with suppress(PermissionError):
                    os.fchmod(file.fileno(), mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if keep_old and os.path.isfile(path):
            os.replace(path, f"{path}.old")
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
    sync_path(folder or ".")


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(parent := os.path.dirname(folder) or ".")
        os.makedirs(folder, exist_ok=True)
        sync_path(parent)
