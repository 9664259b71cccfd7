"""Where a worker's scratch folders are.

Where users are kept apart, each has a folder of their own there. Root makes that one, in a folder that only
root can write, and everything below it is left to the user's deputy.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
import stat
from collections.abc import Callable, Collection
from pathlib import Path

from roost.events.errors import RoostError
from roost.protocol.home import write_private
from roost.protocol.orders import RunId
from roost.services.platform.accounts import DEFAULT_SCRATCH, Account, passwd_with
from roost.services.platform.system import System
from roost.services.runtime.batching import Batcher
from roost.services.runtime.deputies import Deputies
from roost.services.worker.containers import stores
from roost.services.worker.files.scratch import Scratch, delete_each

# With `.roost-tmp` after it, this leaves the 32 bytes that Python's multiprocessing adds for its sockets.
LONGEST_PATH_BYTES = 60

logger = logging.getLogger(__name__)


class ScratchSpace:
    def __init__(self, worker_folder: Path, chosen: Path | None, deputies: Deputies, system: System) -> None:
        self._worker_folder, self._deputies, self._system = worker_folder, deputies, system
        self._link: str | None = None
        base = chosen or (DEFAULT_SCRATCH if deputies.are_processes else None)
        # Several workers may be given one place.
        name = hashlib.sha256(os.fsencode(worker_folder)).hexdigest()[:12]
        self.path = base.resolve() / name if base else worker_folder / "runs"
        self._is_outside = base is not None
        self._deletions = Batcher[str, Scratch, str](
            lambda owner, each: deputies.call(owner, delete_each, each)
        )
        self._spares: list[Scratch] = []
        self._strays: dict[str, asyncio.Task[None]] = {}

    def make(self) -> None:
        is_for_others = self._deputies.are_processes
        try:
            for folder in reversed([self.path, *self.path.parents]):
                if not folder.exists():
                    folder.mkdir(0o700, exist_ok=True)
                    folder.chmod(0o711 if is_for_others else 0o700)
                if is_for_others:
                    _check_safe(folder, may_be_sticky=folder != self.path)
        except OSError as error:
            raise RoostError(f"cannot keep scratch folders in {self.path}: {error}. Set `scratch`.") from None

    def tidy(self) -> None:
        """Leave no empty folder outside the pool's."""
        if self._link:
            with contextlib.suppress(OSError):
                os.unlink(self._link)
        if self._deputies.are_processes:
            stores.close_all(self.path)
        if self._is_outside:
            for folder in (*self.path.iterdir(), self.path):
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def scratch_of(self, owner: str, run_id: RunId) -> Scratch:
        folder = self.path / owner if self._deputies.are_processes else self.path
        return Scratch("{}/{}.{}.{}".format(folder, *run_id))

    def short_path(self, scratch: Scratch) -> str | None:
        """Another way to a scratch folder whose own path is too long."""
        if len(os.fsencode(scratch.path)) <= LONGEST_PATH_BYTES:
            return None
        self._link = self._link or self._system.short_link(str(self.path))
        return self._link and self._link + scratch.path.removeprefix(str(self.path))

    def renew_link(self) -> None:
        self._link = self._link and self._system.short_link(str(self.path))

    async def admit(self, owner: str, scratch: Scratch) -> None:
        # A run of another pool may have had the same number.
        if deleting := self._strays.pop(scratch.path, None):
            await asyncio.shield(deleting)
        if account := await self._deputies.account_of(owner):
            (self.path / owner).mkdir(0o700, exist_ok=True)
            os.chown(self.path / owner, account.uid, account.gid)

    def passwd_for(self, account: Account) -> str:
        """The file that a job of a spare uid sees as /etc/passwd."""
        path = self._worker_folder / f"passwd.{account.uid}"
        text = passwd_with(account, str(self.path / account.name))
        if not path.exists() or path.read_bytes() != text:
            write_private(path, text)
            path.chmod(0o644)
        return str(path)

    async def delete(self, owner: str, scratch: Scratch) -> None:
        if self._deputies.are_processes or not scratch.delete_if_bare():
            try:
                problem = await self._deletions.do(owner, scratch)
            except (OSError, RuntimeError) as error:
                problem = str(error)
            if problem:
                logger.warning("cannot delete %s: %r", scratch.path, problem)

    def keep_as_spare(self, scratch: Scratch) -> bool:
        """For a run that is queued, where all jobs have one account anyway."""
        if is_kept := not self._deputies.are_processes and scratch.is_as_made():
            self._spares.append(scratch)
        return is_kept

    def take_spare(self) -> str | None:
        return self._spares.pop().path if self._spares else None

    async def delete_spares(self) -> None:
        while self._spares:
            await self.delete("", self._spares.pop())

    def delete_strays(self, live: Collection[str], spawn: Callable[..., asyncio.Task[None]]) -> None:
        """Begin to delete the scratch folders of no live run."""
        folders = self.path.iterdir() if self._deputies.are_processes else [self.path]
        found = {(each.name, Scratch.owning(str(path)).path) for each in folders for path in each.iterdir()}
        self._strays = {
            path: spawn(self.delete(owner, Scratch(path))) for owner, path in found if path not in live
        }


def _check_safe(folder: Path, may_be_sticky: bool) -> None:
    status = folder.lstat()
    is_sticky = may_be_sticky and status.st_mode & stat.S_ISVTX
    if status.st_uid != 0 or (status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_sticky):
        raise OSError(f"users other than root can change {folder}")
    if not status.st_mode & stat.S_IXOTH:
        raise OSError(f"jobs could not pass through {folder}")
