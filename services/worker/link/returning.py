"""Putting what a far job made in its run's scratch folder. It runs as the job's owner."""

import os
import shutil
import tarfile
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path

from roost.services.worker.files import checkpoints
from roost.services.worker.files.scratch import Scratch


def take_in(scratch: Scratch, deleted: Iterable[str], archive: BufferedIOBase) -> None:
    """Nothing is deleted or written outside the folder, whatever the far end has sent."""
    folder = Path(scratch.path).resolve()
    with scratch.filling(), tarfile.open(fileobj=archive, mode="r:") as tar:
        for path in (folder / name for name in deleted if checkpoints.is_inside(name)):
            if path != folder and Path(os.path.realpath(path.parent)) == path.parent:
                _delete(path)
        for member in tar:
            checkpoints.extract(tar, member, folder)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
