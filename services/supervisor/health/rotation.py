"""Rotating the files in `logs/`.

A file is copied and then emptied, not renamed: the keeper, which outlives every other process, has it open.
"""

import logging
import os
import shutil
from pathlib import Path

from roost.services.model.settings.operations import LogSettings

logger = logging.getLogger(__name__)


def rotate(folder: Path, settings: LogSettings) -> None:
    for file in folder.glob("*.log"):
        try:
            if file.stat().st_size >= settings.max_size * 2**20:
                _rotate(file, settings.keep)
        except OSError as error:
            logger.warning("cannot rotate %s: %s", file, error.strerror)


def _rotate(file: Path, keep: int) -> None:
    # First the copy, so that a full disk costs none of the older files.
    copy = Path(f"{file}.0")
    try:
        shutil.copyfile(file, copy)
        os.truncate(file, 0)
    except OSError:
        copy.unlink(missing_ok=True)
        raise
    ages = [each.suffix[1:] for each in file.parent.glob(f"{file.name}.*") if each.stem == file.name]
    for age in sorted(map(int, filter(str.isdecimal, ages)), reverse=True):
        older = Path(f"{file}.{age}")
        if age < keep:
            older.replace(f"{file}.{age + 1}")
        else:
            older.unlink()
