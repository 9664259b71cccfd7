"""Running CRIU, from pid 1 of the job's namespaces."""

import contextlib
import os
import re
import shutil
import signal
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from roost.services.platform.criu import images, namespaces
from roost.services.platform.criu.control import IMAGES, CriuError, Notes
from roost.services.platform.spawning import MARK_FD

MAX_ERRORS_TOLD = 2
_LOG = "criu.log"
_HOOK = f"{namespaces.OWN}/hook"
# CRIU keeps the processes frozen while this runs, which is until CRIU's own input is closed.
_HOOK_TEXT = """#!/bin/sh
[ "$CRTOOLS_SCRIPT_ACTION" = post-dump ] && echo dumped > /proc/$PPID/fd/1 && read _ < /proc/$PPID/fd/0
exit 0
"""
_OPTIONS = ("--unprivileged", "--no-default-config", "--manage-cgroups=ignore", "--file-locks", "-v1")
# An open file that was deleted goes in the image, whatever its size.
_DUMP_OPTIONS = ("--leave-running", f"--action-script={_HOOK}", "--ghost-limit=2047M")
_RESTORE_OPTIONS = ("--restore-detached", "--skip-file-rwx-check")
_NOT_OUTSIDE = tuple(f"{each}/" for each in (namespaces.SCRATCH, namespaces.OWN, "/proc", "/sys"))
# /dev/null, /dev/urandom and the like.
_MEMORY_DEVICES = 1


class Criu:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._folder = program, folder
        Path(_HOOK).write_text(_HOOK_TEXT)
        Path(_HOOK).chmod(0o700)

    @contextlib.contextmanager
    def dump(self, pid: int) -> Iterator[None]:
        """Within this, the image is whole and the processes are frozen."""
        shutil.rmtree(self._folder / IMAGES, ignore_errors=True)
        (self._folder / IMAGES).mkdir(0o700)
        with self._start("dump", f"--tree={pid}", *_DUMP_OPTIONS, streams=subprocess.PIPE) as criu:
            assert criu.stdout
            if b"dumped\n" not in criu.stdout:
                criu.wait()
                shutil.rmtree(self._folder / IMAGES)
                raise CriuError(_open_device() or self._errors())
            pids = _tree(pid)
            if strays := set(psutil.pids()) - {1, *pids, *_tree(criu.pid)}:
                raise CriuError(f"its process {psutil.Process(min(strays)).name()} has lost its parent")
            clocks, marks = namespaces.clocks_ns(), os.fstat(MARK_FD).st_ino
            Notes(pid, os.getuid(), os.getgid(), clocks, marks, _written(pids)).write(self._folder)
            yield

    def restore(self, notes: Notes) -> None:
        images.fit_to_this_process(self._folder / IMAGES)
        marks = f"--inherit-fd=fd[{MARK_FD}]:pipe:[{notes.marks_inode}]"
        if self._start("restore", marks, *_RESTORE_OPTIONS, streams=subprocess.DEVNULL).wait():
            raise CriuError(self._errors())
        shutil.rmtree(self._folder / IMAGES)
        # The image may have been taken as a suspension was ending.
        os.kill(-1, signal.SIGCONT)

    def _start(self, action: str, *options: str, streams: int) -> subprocess.Popen[bytes]:
        places = (f"--images-dir={self._folder / IMAGES}", f"--work-dir={self._folder}", f"--log-file={_LOG}")
        (self._folder / _LOG).write_text("")
        return subprocess.Popen(
            [self._program, action, *_OPTIONS, *places, *options],
            stdin=streams,
            stdout=streams,
            stderr=subprocess.DEVNULL,
            pass_fds=[MARK_FD] if action == "restore" else [],
            # There it keeps what it has found out about the kernel.
            env={"PATH": os.defpath, "XDG_RUNTIME_DIR": namespaces.OWN},
            preexec_fn=_before_criu,
        )

    def _errors(self) -> str:
        errors = re.findall(r"Error \(\S+\): (.*)", (self._folder / _LOG).read_text(errors="replace"))
        # The rest of such a line is about an option of CRIU's.
        told = [re.sub(r", consider using.*", "", each) for each in errors[:MAX_ERRORS_TOLD]]
        return f"CRIU says: {'; '.join(told)}" if told else "CRIU failed, and gave no reason"


def _before_criu() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    namespaces.pass_capabilities_on()


def _tree(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def _open_device() -> str | None:
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if stat.S_ISCHR((status := link.stat()).st_mode) and os.major(status.st_rdev) != _MEMORY_DEVICES:
                return f"it has the device {link.readlink()} open"
    return None


def _written(pids: list[int]) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for pid in pids:
        with contextlib.suppress(psutil.ZombieProcess, psutil.AccessDenied):
            for file in psutil.Process(pid).open_files():
                if file.flags & os.O_ACCMODE != os.O_RDONLY:
                    found[file.path] = found.get(file.path, False) or bool(file.flags & os.O_APPEND)
        for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines():
            match line.split(maxsplit=5):
                case [_, "rw-s" | "rwxs", _, _, _, path]:
                    found.setdefault(path, False)
    is_outside = {path: not path.startswith(_NOT_OUTSIDE) and os.path.isfile(path) for path in found}
    return {path: appends for path, appends in found.items() if is_outside[path]}
