"""Ending what outlives the services: keepers, their jobs, and the VMs of a `local` cloud."""

import asyncio
import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import psutil

from roost.events.errors import RoostError
from roost.protocol.home import Home, is_locked
from roost.services.platform import processes, tags
from roost.services.platform.system import System
from roost.services.runtime import launch

POLL_S = 0.01
KEEPER_PATIENCE_S = 10
KILL_PATIENCE_S = 60


def keeper_locks(folder: Path) -> list[Path]:
    """That of a worker's keeper, and then those of keepers from before an upgrade."""
    return [folder / tags.KEEPER_LOCK_NAME, *folder.glob(f"*.{tags.KEEPER_LOCK_NAME}")]


def count_runs(folder: Path) -> int:
    """Those of a worker whose programs run. Each has a tag of its own, as its limit on file locks."""
    found = set()
    for lock in filter(is_locked, keeper_locks(folder)):
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            for child in psutil.Process(int(lock.read_text())).children():
                with contextlib.suppress(psutil.Error):
                    found.add(child.rlimit(psutil.RLIMIT_LOCKS)[0])
    return len(found)


def kill_jobs(folder: Path) -> bool:
    """Kill what a worker that is gone has left, with or without its keeper and folder. False if nothing."""
    if not (pids := processes.living((family := tags.Family(folder)).members())):
        return False
    try:
        asyncio.run(asyncio.wait_for(System().kill_found(family.members), KILL_PATIENCE_S))
    except TimeoutError:
        raise RoostError(f"jobs' processes do not end when killed: {processes.living(pids)}") from None
    return True


def local_vms(home: Home) -> list[Home]:
    return [Home(folder) for folder in sorted(home.local_vms.glob("*"))]


def has_begun(vm: Home) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return vm.is_running() or vm.lock_file.stat().st_size > 0
    return False


def destroy(vm: Home) -> None:
    end_holder(vm.lock_file, signal.SIGKILL)
    # The keeper kills its runs as it ends, unless it has died.
    end_holder(vm.worker / tags.KEEPER_LOCK_NAME, signal.SIGTERM)
    kill_jobs(vm.worker)
    if has_begun(vm) and (scratch := launch.settings_in_use(vm).scratch):
        shutil.rmtree(scratch, ignore_errors=True)
    vm.lock_file.unlink(missing_ok=True)
    shutil.rmtree(vm.path, ignore_errors=True)


def end_holder(lock_file: Path, number: int) -> None:
    deadline = time.monotonic() + KEEPER_PATIENCE_S
    while is_locked(lock_file):
        if time.monotonic() > deadline + KEEPER_PATIENCE_S:
            raise RoostError(f"the process that holds {lock_file} does not end")
        with contextlib.suppress(ValueError, ProcessLookupError):
            os.kill(int(lock_file.read_text()), number if time.monotonic() < deadline else signal.SIGKILL)
        time.sleep(POLL_S)
