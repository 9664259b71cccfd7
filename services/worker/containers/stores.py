"""Where users are kept apart, each has a store of images on the machine, beside the scratch folders.

Nobody can then read or replace another's image, and an account needs no home of its own.
"""

import contextlib
import hashlib
import os
import signal
import stat
from pathlib import Path

from roost.services.platform.accounts import Account

# Podman's state must not outlast a boot, and its path may have only 50 characters.
RUNTIME_FOLDERS = Path("/run/roost-podman")
_SUFFIX = ".images"


def path_of(scratch_space: Path, owner: str, uid: int) -> str:
    """A spare uid may be another user's after a boot, so the name has both."""
    return f"{scratch_space}{_SUFFIX}/{owner}.{uid}"


def runtime_folder(store: str) -> str:
    return f"{RUNTIME_FOLDERS}/{hashlib.sha256(os.fsencode(store)).hexdigest()[:16]}"


def make(scratch_space: Path, account: Account) -> str:
    """Root makes the folders, and leaves all that is in them to their user."""
    store = path_of(scratch_space, account.name, account.uid)
    for folder in (Path(store), Path(runtime_folder(store))):
        folder.parent.mkdir(0o711, exist_ok=True)
        if (status := folder.parent.lstat()).st_uid != 0 or not stat.S_ISDIR(status.st_mode):
            raise OSError(f"{folder.parent} is not a folder of root's")
        folder.parent.chmod(0o711)
        folder.mkdir(0o700, exist_ok=True)
        os.chown(folder, account.uid, account.gid)
    return store


def close_all(scratch_space: Path) -> None:
    with contextlib.suppress(OSError):
        for store in (folder := Path(f"{scratch_space}{_SUFFIX}")).iterdir():
            close(str(store))
        folder.rmdir()  # If it is empty.


def close(store: str) -> None:
    """End the idle process with which Podman keeps a user's namespace. It starts another at need."""
    folder = Path(runtime_folder(store))
    with contextlib.suppress(OSError, ValueError):
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        with open(os.open(folder / "libpod/tmp/pause.pid", flags), "rb", 0) as file:
            pid = int(file.read(20) or b"")
        # The file is the user's to write, so it is believed only about the user's own processes.
        if os.stat(f"/proc/{pid}").st_uid == folder.stat().st_uid:
            os.kill(pid, signal.SIGKILL)
