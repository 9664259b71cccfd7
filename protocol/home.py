"""The folder of a pool, and what is kept where in it."""

import fcntl
import os
from pathlib import Path


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.path = Path(path or os.environ.get("ROOST_HOME") or Path(state, "roost")).expanduser().absolute()
        self.settings_file = self.path / "roost.toml"
        # A shared pool's secrets, on a head; and a user's own for a shared pool, from `roost login`.
        self.head_file = self.path / "head.json"
        self.login_file = self.path / "login.json"
        # The last known copy of who may connect, for the broker to start with.
        self.roster_file = self.path / "roster.json"
        # A backup that the next `roost up` takes in.
        self.restore_file = self.path / "restoring.backup"
        # It has been taken in, and the runs of the old pool's heads are yet to be given up.
        self.restored_file = self.path / "restored"
        # The options that hold until they are changed.
        self.options_file = self.path / "options.json"
        # A home for each worker that has joined a pool from here.
        self.joined = self.path / "joined"
        # The truth: the log and the Object Store.
        self.store = self.path / "store"
        # The last sequence that the log was seen to have, and a mark that it was found damaged.
        self.log_end_file = self.store / "log-end"
        self.damaged_file = self.store / "damaged"
        # Live runs' scratch folders and unsent reports.
        self.worker = self.path / "worker"
        # The same for each further machine, in a folder of its name.
        self.machines = self.path / "machines"
        # A home for each VM of a `local` cloud, and the settings of the clouds that may have VMs.
        self.local_vms = self.path / "vms"
        self.clouds_file = self.path / "clouds.json"
        # Both can be deleted without changing any answer.
        self.projections = self.path / "projections"
        self.snapshots = self.path / "snapshots"
        self.logs = self.path / "logs"
        # Written anew by each `roost up`.
        self.run = self.path / "run"
        self.lock_file = self.run / "supervisor.lock"
        self.user_address_file = self.run / "user.json"
        self.service_address_file = self.run / "service.json"
        self.supervisor_address_file = self.run / "supervisor.json"
        self.settings_in_use_file = self.run / "settings.json"
        # Where the settings came from, and what came of reading them again.
        self.sources_file = self.run / "sources.json"
        self.reloaded_file = self.run / "reloaded.json"
        # Tells a service that the whole pool is stopping.
        self.stopping_file = self.run / "stopping"
        # Why the supervisor ended, if it was not told to.
        self.failure_file = self.run / "failure.txt"

    def is_running(self) -> bool:
        return is_locked(self.lock_file)

    def why_not_running(self) -> str:
        try:
            return f"the pool in {self.path} has failed: {self.failure_file.read_text(errors='replace')}"
        except OSError:
            return f"no pool is running in {self.path}. Start one with `roost up`."

    def has_pool(self) -> bool:
        """Whether there is a pool to call: one that runs here, or a shared one that the user logged in to."""
        return self.login_file.exists() or self.is_running()

    @property
    def address_file(self) -> Path:
        return self.login_file if self.login_file.exists() else self.user_address_file


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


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
