"""The folder of a pool, and what is kept where in it. A command finds its pool without loading pathlib."""

from __future__ import annotations

import fcntl
import os
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

_LOGIN, _LOCK, _USER_ADDRESS = "login.json", "run/supervisor.lock", "run/user.json"


def _place(name: str) -> cached_property[Path]:
    return cached_property(lambda home: home.path / name)


class Home:
    settings_file = _place("roost.toml")
    # A shared pool's secrets, on a head; and a user's own for a shared pool, from `roost login`.
    head_file = _place("head.json")
    login_file = _place(_LOGIN)
    # The last known copy of who may connect, for the broker to start with.
    roster_file = _place("roster.json")
    # A backup that the next `roost up` takes in.
    restore_file = _place("restoring.backup")
    # It has been taken in, and the runs of the old pool's heads are yet to be given up.
    restored_file = _place("restored")
    # The options that hold until they are changed.
    options_file = _place("options.json")
    # A home for each worker that has joined a pool from here.
    joined = _place("joined")
    # The truth: the log and the Object Store.
    store = _place("store")
    # Every service's state at the commit with which a pruned history begins.
    beginning_file = _place("store/beginning")
    # The last sequence that the log was seen to have, and a mark that it was found damaged.
    log_end_file = _place("store/log-end")
    damaged_file = _place("store/damaged")
    # Live runs' scratch folders and unsent reports.
    worker = _place("worker")
    # The same for each further machine, in a folder of its name.
    machines = _place("machines")
    # The same for each link to another pool or to Slurm.
    links = _place("links")
    # A home for each VM of a `local` cloud, and the settings of the clouds that may have VMs.
    local_vms = _place("vms")
    clouds_file = _place("clouds.json")
    # Both can be deleted without changing any answer.
    projections = _place("projections")
    snapshots = _place("snapshots")
    logs = _place("logs")
    # Written anew by each `roost up`.
    run = _place("run")
    lock_file = _place(_LOCK)
    user_address_file = _place(_USER_ADDRESS)
    service_address_file = _place("run/service.json")
    supervisor_address_file = _place("run/supervisor.json")
    settings_in_use_file = _place("run/settings.json")
    # Where the settings came from, and what came of reading them again.
    sources_file = _place("run/sources.json")
    reloaded_file = _place("run/reloaded.json")
    # Tells a service that the whole pool is stopping.
    stopping_file = _place("run/stopping")
    # Why the supervisor ended, if it was not told to.
    failure_file = _place("run/failure.txt")

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        folder = os.path.expanduser(path or os.environ.get("ROOST_HOME") or os.path.join(state, "roost"))
        self.folder = folder if os.path.isabs(folder) else os.path.join(os.getcwd(), folder)

    @cached_property
    def path(self) -> Path:
        from pathlib import Path

        return Path(self.folder)

    def is_running(self) -> bool:
        return is_locked(os.path.join(self.folder, _LOCK))

    def why_not_running(self) -> str:
        try:
            return f"the pool in {self.path} has failed: {self.failure_file.read_text(errors='replace')}"
        except OSError:
            return f"no pool is running in {self.path}. Start one with `roost up`."

    def has_pool(self) -> bool:
        """Whether there is a pool to call: one that runs here, or a shared one that the user logged in to."""
        return self.is_logged_in() or self.is_running()

    def is_logged_in(self) -> bool:
        return os.path.exists(os.path.join(self.folder, _LOGIN))

    @property
    def address_file(self) -> str:
        return os.path.join(self.folder, _LOGIN if self.is_logged_in() else _USER_ADDRESS)


def is_locked(path: str | Path) -> bool:
    try:
        with open(path, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_private(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Replace a file in one step with one that only its owner can read.

    Without `sync`, a power cut may leave it old, empty or torn.
    """
    temporary = path.with_name(path.name + ".new")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    temporary.replace(path)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
