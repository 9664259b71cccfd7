"""Finding a `nats-server` whose acknowledgements are durable, or unpacking a package where there is none."""

import contextlib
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
from roost.services.platform import syncing

NAME = "nats-server"
# Older ones have no `sync_interval`, and acknowledge what a power cut can still lose.
OLDEST_VERSION = (2, 10, 0)
# Debian installs it in /usr/sbin, which is not on a user's PATH.
OTHER_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/usr/local/bin")
APT_TIMEOUT_S = 600
# Before this, crashes can make a cluster lose a stream.
OLDEST_FOR_SEVERAL_HEADS = (2, 10, 23)
# Releases whose own package is too old or missing: the suite and component to take one from, and its keys.
_DEBIAN_13 = ("trixie main", "/usr/share/keyrings/debian-archive-keyring.gpg")
_UBUNTU_26_04 = ("resolute universe", "/usr/share/keyrings/ubuntu-archive-keyring.gpg")
NEWER_RELEASES = {
    "bookworm": _DEBIAN_13,
    "oldstable": _DEBIAN_13,
    "jammy": _UBUNTU_26_04,
    "noble": _UBUNTU_26_04,
}
INSTALL_COMMANDS = {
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
    def replicates_safely(self) -> bool:
        return self.version >= OLDEST_FOR_SEVERAL_HEADS

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


def installed(chosen: Path | None) -> Broker | None:
    """The chosen one, or else the first that will do for several heads, or else the first for one."""
    if chosen:
        return _inspect(str(chosen))
    first = None
    for folder in (*os.get_exec_path(), *OTHER_FOLDERS, str(_cache())):
        if path := shutil.which(NAME, path=folder):
            with contextlib.suppress(RoostError):
                broker = _inspect(os.path.abspath(path))
                if broker.replicates_safely:
                    return broker
                first = first or broker
    return first


def find(chosen: Path | None, say: Callable[[str], None], has_several_heads: bool = False) -> Broker:
    oldest = OLDEST_FOR_SEVERAL_HEADS if has_several_heads else OLDEST_VERSION
    if (broker := installed(chosen)) and (chosen or broker.version >= oldest):
        return broker
    missing = f"{NAME} {'.'.join(map(str, oldest)).removesuffix('.0')} or later is not installed"
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise RoostError(f"{missing}. {_how_to_install()}")
    say(f"{missing}; unpacking a package into {_cache()} (no root, no system service).")
    try:
        _unpack_package(_cache(), oldest)
    except (OSError, RoostError) as error:
        raise RoostError(f"cannot get a {NAME} package: {error}\n{_how_to_install()}") from None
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
            f"{path} is version {broker.version_text}, and Roost needs 2.10 or later: with an older one, "
            "a power cut loses acknowledged commands. Upgrade it, or name another in the `broker` setting."
        )
    return broker


def _unpack_package(cache: Path, oldest: tuple[int, ...]) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "download.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (broker := installed(None)) and broker.version >= oldest:
            return
        fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
        known = _run(["apt-get", "indextargets", "--no-release-info", "--format", fields], cache).stdout
        try:
            _unpack_from(sources := newer_sources(known), cache)
        except RoostError as error:
            # A mirror may carry only the system's own release.
            if not sources:
                raise
            try:
                _unpack_from("", cache)
            except RoostError:
                raise error from None


def _unpack_from(sources: str, cache: Path) -> None:
    """With no `sources`, from the system's own."""
    with tempfile.TemporaryDirectory(dir=cache) as name:
        work = Path(name)
        options = _apt_options(work, sources)
        # One unreachable source fails the update, yet the package may well be in another.
        update = _run(["apt-get", *options, "update"], work)
        download = _run(["apt-get", *options, "download", NAME], work)
        unpacked = [_run(["dpkg", "-x", package.name, "root"], work) for package in work.glob("*.deb")]
        program = next((path for path in work.glob(f"root/**/*bin/{NAME}") if path.is_file()), None)
        if program is None:
            raise RoostError("".join(step.stderr for step in (update, download, *unpacked)).strip()[-600:])
        _inspect(str(program))
        syncing.sync([str(program)])
        program.replace(cache / NAME)


def _apt_options(work: Path, sources: str) -> list[str]:
    """Package lists of our own, and none of the system's hooks, which would change its files."""
    for folder in ("lists/partial", "cache/archives/partial"):
        (work / folder).mkdir(parents=True)
    (work / "apt.conf").write_text("#clear APT::Update;\n")
    values = {"Acquire::Languages": "none", "Dir::State::Lists": work / "lists", "Dir::Cache": work / "cache"}
    if sources:
        (work / "sources.list").write_text(sources)
        values["Dir::Etc::SourceList"] = work / "sources.list"
        # The system's pins and its default release are about other sources.
        values |= {
            f"Dir::Etc::{each}": os.devnull for each in ("SourceParts", "Preferences", "PreferencesParts")
        }
        values["APT::Default-Release"] = ""
    return ["-qq", "-c", str(work / "apt.conf"), *(f"-o{key}={value}" for key, value in values.items())]


def newer_sources(known: str) -> str:
    """At each mirror that serves apt an old release. `known` has lines of suite, component and mirror."""
    targets = [words for line in known.splitlines() if len(words := line.split()) == 3]
    newer = {
        (uri, *NEWER_RELEASES[suite])
        for suite, part, uri in targets
        if suite in NEWER_RELEASES and part == "main"
    }
    return "".join(f"deb [signed-by={keys}] {uri} {release}\n" for uri, release, keys in sorted(newer))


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


def _how_to_install() -> str:
    command = next((command for tool, command in INSTALL_COMMANDS.items() if shutil.which(tool)), ANYWHERE)
    return (
        f"Install it with `{command}`, or from https://github.com/nats-io/nats-server/releases, "
        "and put it on PATH or name it in the `broker` setting."
    )
