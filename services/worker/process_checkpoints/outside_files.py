"""Files outside its scratch folder that a job has open for writing. They stay where they are.

Others may write them too, so nothing is ever put in their place. They are only cut back.
"""

import hashlib
import os
import shutil
from functools import partial
from typing import NamedTuple

from roost.protocol.orders import RunId
from roost.services.platform import syncing
from roost.services.platform.criu.control import CriuError

BLOCK_BYTES = 2**20


class Written(NamedTuple):
    path: str
    appends: bool
    size_bytes: int
    sha256: str


def note(path: str, appends: bool) -> Written:
    size_bytes = os.path.getsize(path)
    syncing.sync([path, os.path.dirname(path)])
    return Written(path, appends, size_bytes, _digest(path, size_bytes))


def roll_back(files: list[Written], run_id: RunId) -> None:
    """Undo what the job has added since. If it has changed more than that, no file is touched."""
    for file in files:
        if _digest(file.path, file.size_bytes) != file.sha256:
            raise CriuError(f"{file.path}, which it had open, has been rewritten since")
    for file in files:
        if os.path.getsize(file.path) > file.size_bytes:
            if file.appends:
                _keep_end(file, "{}.cut-{}.{}.{}".format(file.path, *run_id))
            os.truncate(file.path, file.size_bytes)


def _keep_end(file: Written, path: str) -> None:
    """Other jobs may have appended some of it."""
    opener = partial(os.open, mode=os.stat(file.path).st_mode & 0o666)
    with open(file.path, "rb") as whole, open(path, "ab", opener=opener) as end:
        whole.seek(file.size_bytes)
        shutil.copyfileobj(whole, end)
    syncing.sync([path, os.path.dirname(path)])


def _digest(path: str, size_bytes: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(min(BLOCK_BYTES, size_bytes - file.tell())):
            digest.update(block)
    return digest.hexdigest()
