"""Puts one of a workflow's files in place, whole or not at all."""

import os
from contextlib import suppress


def write_file(path: str, text: str, *, keep_old: bool = False) -> None:
    """Makes the folder if need be. With `keep_old`, as for a save point, an earlier file becomes PATH.old."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
        if keep_old and os.path.isfile(path):
            os.replace(path, f"{path}.old")
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
