"""Finding the system's `nats-server`, or unpacking Debian's package where there is none."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from roost.events.errors import RoostError

NAME = "nats-server"
OLDEST_VERSION = (2, 9, 10)
# Debian installs it in /usr/sbin, which is not on a user's PATH.
OTHER_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/usr/local/bin")
APT_TIMEOUT_S = 600
INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install nats-server",
    "dnf": "sudo dnf install nats-server",
    "pacman": "sudo pacman -S nats-server",
    "apk": "sudo apk add nats-server",
    "brew": "brew install nats-server",
}
ANYWHERE = "go install github.com/nats-io/nats-server/v2@latest"


class Broker(NamedTuple):
    path: str
    version: tuple[int, ...]

    @property
    def syncs_each_write(self) -> bool:
        return self.version >= (2, 10)

    @property
    def replicates_safely(self) -> bool:
        """Before 2.9.21 a cluster does not fence writers, and before 2.10.23 crashes can lose a stream."""
        return self.version >= (2, 10, 23)

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


def installed(chosen: Path | None) -> Broker | None:
    if chosen:
        return _inspect(str(chosen))
    folders = [os.environ.get("PATH", os.defpath), *OTHER_FOLDERS]
    if path := shutil.which(NAME, path=os.pathsep.join(folders)):
        return _inspect(os.path.abspath(path))
    return _inspect(str(_cache() / NAME)) if (_cache() / NAME).exists() else None


def find(chosen: Path | None, say: Callable[[str], None]) -> Broker:
    if broker := installed(chosen):
        return broker
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise RoostError(f"{NAME} is not installed. Install it with: {_install_command()}")
    say(f"{NAME} is not installed; unpacking Debian's package into {_cache()} (no root, no system service).")
    _unpack_debian_package(_cache())
    return _inspect(str(_cache() / NAME))


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "roost"


def _inspect(path: str) -> Broker:
    try:
        printed = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RoostError(f"cannot run the broker {path}: {getattr(error, 'strerror', error)}") from None
    match = re.search(rf"{NAME}.*?(\d+)\.(\d+)\.(\d+)", printed)
    if match is None:
        raise RoostError(f"{path} does not seem to be {NAME}: `--version` printed {printed[:80]!r}")
    broker = Broker(path, tuple(map(int, match.groups())))
    if broker.version < OLDEST_VERSION:
        raise RoostError(
            f"{path} is version {broker.version_text}, and Roost needs 2.9.10 or later. "
            "Upgrade it, or name another in the `broker` setting."
        )
    return broker


def _unpack_debian_package(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "download.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=cache) as name:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / NAME).exists():
            return
        work = Path(name)
        for folder in ("lists/partial", "cache/archives/partial"):
            (work / folder).mkdir(parents=True)
        # Package lists of our own, and none of the system's hooks, which would change its files.
        (work / "apt.conf").write_text("#clear APT::Update;\n")
        options = ["-qq", "-c", str(work / "apt.conf"), "-o", "Acquire::Languages=none"]
        options += ["-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}/cache"]
        # One unreachable source fails the update, yet the package may well be in another.
        update = _run(["apt-get", *options, "update"], work)
        download = _run(["apt-get", *options, "download", NAME], work)
        unpacked = [_run(["dpkg", "-x", package.name, "root"], work) for package in work.glob("*.deb")]
        program = next((path for path in work.glob(f"root/**/*bin/{NAME}") if path.is_file()), None)
        if program is None:
            said = "".join(step.stderr for step in (update, download, *unpacked)).strip()[-600:]
            raise RoostError(
                f"cannot get Debian's {NAME} package:\n{said}\nInstall it with: {_install_command()}"
            )
        program.replace(cache / NAME)


def _run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=APT_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} took over {APT_TIMEOUT_S} s\n")


def _install_command() -> str:
    return next((command for tool, command in INSTALL_COMMANDS.items() if shutil.which(tool)), ANYWHERE)
