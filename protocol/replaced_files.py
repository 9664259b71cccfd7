"""Keeping a file that an output replaces, where the job might have meant to add to it.

In a scratch folder, a job that appends to a file of its owner's makes the same new file as one that writes it
afresh. Nothing tells the two apart, so the new file lands, and the old one is kept and named.
"""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from weakref import WeakValueDictionary

from roost.protocol.outbox import REPLACED_FOLDER, REPLACED_KEPT_S

BLOCK_BYTES = 1024 * 1024

_turns: "WeakValueDictionary[str, threading.Lock]" = WeakValueDictionary()
_turns_lock = threading.Lock()


@contextlib.contextmanager
def in_turn(targets: Iterable[str]) -> Iterator[None]:
    """Two landings that both kept the old file before either replaced it would lose the first one's."""
    paths = sorted(set(map(os.path.realpath, targets)))
    with _turns_lock:
        turns = [_turns.setdefault(path, threading.Lock()) for path in paths]
    with contextlib.ExitStack() as held:
        for turn in turns:
            held.enter_context(turn)
        yield


def keep(old: str, new: str, kept_as: str) -> list[str]:
    """Returns what must be put on disk. A file with which the new one begins is not lost, and is not kept."""
    if not os.path.isfile(old) or _begins_with(new, old):
        return []
    top, _, below = kept_as.rpartition(f"/{REPLACED_FOLDER}/")
    day, run, _ = below.split("/", 2)
    days = Path(top, REPLACED_FOLDER)
    _delete_expired(days)
    for folder in (days, days / day):
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            # Whoever else may write to the job's folder needs these too.
            shutil.copymode(top, folder)
    # The file may come from a folder that others cannot enter.
    os.makedirs(days / day / run, 0o700, exist_ok=True)
    os.makedirs(os.path.dirname(kept_as), exist_ok=True)
    # A landing that is repeated may find that another job has replaced the file since.
    while os.path.lexists(kept_as):
        kept_as += "~"
    try:
        os.link(old, kept_as)
    except OSError:
        shutil.copy2(old, kept_as)
    return [kept_as, *(str(each) for each in Path(kept_as).parents if each.is_relative_to(top))]


def _begins_with(new: str, old: str) -> bool:
    with contextlib.suppress(PermissionError), open(new, "rb") as whole, open(old, "rb") as start:
        while block := start.read(BLOCK_BYTES):
            if block != whole.read(len(block)):
                return False
        return True
    return False


def _delete_expired(days: Path) -> None:
    for day in days.glob("????-??-??"):
        with contextlib.suppress(OSError):
            if day.stat().st_mtime < time.time() - REPLACED_KEPT_S:
                shutil.rmtree(day)
