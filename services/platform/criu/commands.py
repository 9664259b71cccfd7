"""Running CRIU, from pid 1 of the job's namespaces."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from roost.services.platform.criu import holdings, images, namespaces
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
            is_dumped, pids = b"dumped\n" in criu.stdout, holdings.tree(pid)
            if obstacle := next(holdings.obstacles(pids), None):
                raise CriuError(obstacle)
            if not is_dumped:
                raise CriuError(self._errors())
            if strays := set(psutil.pids()) - {1, *pids, *holdings.tree(criu.pid)}:
                raise CriuError(f"its process {psutil.Process(min(strays)).name()} has lost its parent")
            clocks, marks = namespaces.clocks_ns(), os.fstat(MARK_FD).st_ino
            written = holdings.written_outside(pids)
            Notes(pid, os.getuid(), os.getgid(), clocks, marks, written).write(self._folder)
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
