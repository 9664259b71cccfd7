"""Asking a job's first process for an image, and the folder that the two share. It is the job owner's."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SOCKET, IMAGES, PROBLEM = "control.socket", "images", "problem"
FROZEN, STAY = "frozen\n", "stay\n"
# Before each try. What stands in the way may pass, such as a process that is just ending.
PAUSES_S = (0, 0.1, 1)
_NOTES = "roost.json"


class CriuError(Exception):
    """The processes cannot be saved, or restored."""


class Notes(NamedTuple):
    """What a restore needs besides CRIU's own files."""

    pid: int
    uid: int
    gid: int
    clocks_ns: dict[str, int]
    marks_inode: int
    written: dict[str, bool]
    """The files outside its scratch folder that it has open for writing, and whether it appends to each."""

    def write(self, folder: Path) -> None:
        (folder / IMAGES / _NOTES).write_text(json.dumps(self._asdict()))

    @classmethod
    def read(cls, folder: Path) -> "Notes":
        return cls(**json.loads((folder / IMAGES / _NOTES).read_text()))


@contextlib.contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """By way of a descriptor, since a socket's path may have only 107 bytes."""
    fd = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{SOCKET}"
    finally:
        os.close(fd)


@contextlib.contextmanager
def frozen(folder: Path, for_good: bool, patience_s: float | None = None) -> Iterator[Notes]:
    """Within this, `IMAGES` has the job's image, and the job stands still.

    It goes on afterwards, also if this process dies. Only if all has gone well does `for_good` count.
    """
    for pause_s in PAUSES_S:
        time.sleep(pause_s)
        with socket.socket(socket.AF_UNIX) as line, line.makefile(encoding="utf-8") as answers:
            line.settimeout(patience_s)
            with socket_path(folder) as path:
                line.connect(path)
            if (answer := answers.readline()) == FROZEN:
                yield Notes.read(folder)
                if for_good:
                    line.sendall(STAY.encode())
                return
    raise CriuError(answer.strip() or "the job ended first")


def explained(folder: Path, step: str, number: int) -> str:
    """Why a job's first process has failed at that step."""
    if step == "init":
        return "the process that starts it was killed, as for want of memory, or cannot run"
    if step == "restore":
        with contextlib.suppress(OSError):
            return (folder / PROBLEM).read_text(errors="replace")
    what = "a user namespace cannot be set up" if step == "namespaces" else f"it failed at its {step}"
    return f"{what}: {os.strerror(number)}"
