"""Whether this machine can save and restore processes, which it finds out by doing so, and whose images."""

import contextlib
import functools
import hashlib
import logging
import os
import platform
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from roost.services.platform import spawning, tags
from roost.services.platform.criu import control, namespaces
from roost.services.platform.criu.control import CriuError

PATIENCE_S = 60
NOBODY = 65534
# Debian installs it in /usr/sbin, which is not on a user's PATH.
OTHER_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
# A program picks its code by these as it starts, and they decide how its registers are saved.
_X86_FEATURES = re.compile(
    r"(ss+e|avx|amx|apx|fma|bmi|xsave|sha_|v?aes|v?pclmul).*|abm|adx|f16c|gfni|movbe|mpx|ospke|popcnt|rd(rand|seed)|rtm"
)

logger = logging.getLogger(__name__)


def program(name: str = "criu") -> str | None:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *OTHER_FOLDERS]))
    return found and os.path.abspath(found)


@functools.cache
def attributes(for_others: bool) -> dict[str, str | bool]:
    """For the machine's ad. `for_others` says that jobs run under other accounts than this one."""
    if (criu := program()) is None:
        return {}
    try:
        if shutil.which("zstd") is None:
            raise CriuError("zstd, which compresses them, is not installed")
        with tempfile.TemporaryDirectory() as scratch:
            _dump_and_restore(criu, scratch, for_others)
        return {"HasProcessCheckpoints": True, "CheckpointPlatform": _platform(criu)}
    except (CriuError, OSError, spawning.SpawnError, subprocess.SubprocessError) as error:
        logger.warning("this machine offers no process checkpoints: %s", error)
        return {}


def _dump_and_restore(criu: str, scratch: str, for_others: bool) -> None:
    folder = Path(scratch, "criu")
    job = {"argv": ["/bin/sleep", str(4 * PATIENCE_S)], "env": {}, "cwd": namespaces.SCRATCH}
    order: spawning.Order = {"cwd": scratch, "umask": 0o022, **dict.fromkeys(spawning.STREAMS, os.devnull)}
    order["tag"] = NOBODY if for_others else tags.new_tag()
    if for_others:
        os.chown(scratch, NOBODY, NOBODY)
        order["account"] = NOBODY, NOBODY, []
    how = {**job, "program": criu, "folder": str(folder), "scratch": scratch}
    with started(order | {"criu": how | {"restores": False}}), control.frozen(folder, True, PATIENCE_S):
        pass
    with started(order | {"criu": how | {"restores": True}}) as restored:
        # A process that was restored amiss dies as soon as it runs.
        time.sleep(0.05)
        restored.terminate()
        if restored.wait(PATIENCE_S) != -signal.SIGTERM:
            raise CriuError(f"a restored process ended with status {restored.returncode}")


@contextlib.contextmanager
def started(order: spawning.Order) -> Iterator[subprocess.Popen[bytes]]:
    """As the keeper would start it. It is killed afterwards."""
    with contextlib.ExitStack() as stack:
        marks_fd, marks = os.pipe()
        for fd in (marks_fd, marks):
            stack.callback(os.close, fd)
        process, outcome_fd = spawning.under_init(order, marks)
        stack.callback(os.close, outcome_fd)
        stack.callback(process.wait)
        stack.callback(process.kill)
        if not select.select([outcome_fd], [], [], PATIENCE_S)[0]:
            raise CriuError(f"CRIU has not answered for {PATIENCE_S} s")
        if error := spawning.outcome(outcome_fd, is_under_init=True):
            raise CriuError(control.explained(Path(order["criu"]["folder"]), error.step, error.number))
        yield process


def _platform(criu: str) -> str:
    """An image is restored only where this is the same."""
    told = subprocess.run([criu, "--version"], capture_output=True, text=True, check=True).stdout
    version = ".".join(re.findall(r"\d+", told)[:2])
    listed = re.search(r"^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    features = sorted(listed[2].split()) if listed else []
    if platform.machine() == "x86_64":
        features = list(filter(_X86_FEATURES.fullmatch, features))
    cpu = f"{features} {os.sysconf('SC_PAGE_SIZE')}".encode()
    library = re.search(r"/\S*/(libc[.-]|ld-musl)\S*", Path("/proc/self/maps").read_text())
    libc = Path(library[0]).read_bytes() if library else b""
    return f"cpu={platform.machine()}-{_short(cpu)} libc={_short(libc)} criu={version}"


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]
