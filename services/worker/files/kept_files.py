"""The scratch folders of closed runs that hold files which did not reach their owner.

Each stays for `keep_files`, or until the disk needs its room. Outputs that a release may still deliver from
here are never dropped for room.
"""

import asyncio
import contextlib
import json
import os
import stat
import threading
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

from pydantic import ValidationError

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.protocol.calls import PAGE_BYTES, Caller
from roost.protocol.home import write_private
from roost.protocol.kept import KeptFile, ListKept, ReadKept
from roost.protocol.orders import RunId
from roost.services.model.settings import Settings
from roost.services.platform.system import System
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.transfer import bundles, trees
from roost.services.worker.files import checkpoints
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.files.scratch_space import ScratchSpace

MAX_RUNS = 50_000
LOOK_S = 5.0
LISTED_AT_ONCE = 200


class _Kept(ev.Model):
    run_id: RunId
    owner: str
    until: float
    size_kb: int


class KeptFiles:
    def __init__(
        self, folder: Path, settings: Settings, space: ScratchSpace, deputies: Deputies, system: System
    ) -> None:
        # Not beside the scratch folders, where their owners could write it.
        self._folder = folder / "kept"
        self._settings, self._space, self._deputies, self._system = settings, space, deputies, system
        found = []
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(ValidationError):
                found.append(_Kept.model_validate_json(path.read_bytes()))
        self._kept = {each.run_id: each for each in sorted(found, key=lambda each: each.until)}

    def paths(self) -> set[str]:
        return {self._scratch(each).path for each in self._kept.values()}

    def add(self, owner: str, run_id: RunId, size_kb: int) -> None:
        kept = _Kept(
            run_id=run_id, owner=owner, until=self._system.time() + self._settings.keep_files, size_kb=size_kb
        )
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        write_private(self._note(run_id), kept.model_dump_json().encode())
        self._kept[run_id] = kept

    async def prune(self, run_id: RunId) -> None:
        """Give back the room of the run's inputs, and of the outputs that have landed."""
        # Its time may be up already.
        if (kept := self._kept.get(run_id)) is None:
            return
        with contextlib.suppress(OSError, ValueError):
            size_kb = await self._deputies.call(kept.owner, Scratch.prune, self._scratch(kept))
            if run_id in self._kept:
                self.add(kept.owner, run_id, size_kb)

    def forget(self, run_id: RunId) -> None:
        if self._kept.pop(run_id, None):
            self._note(run_id).unlink(missing_ok=True)

    async def drop(self, jobs: list[tuple[int, int, int]]) -> None:
        """Each is a cluster, with its first and last proc."""
        for kept in list(self._kept.values()):
            cluster, proc, _ = kept.run_id
            if any(cluster == each and first <= proc <= last for each, first, last in jobs):
                await self._space.delete(kept.owner, self._scratch(kept))
                self.forget(kept.run_id)

    async def sweep(self, promised_kb: Callable[[], int]) -> None:
        """What is kept may take as much disk as is free, less the reserve and what runs were promised."""
        while True:
            await asyncio.sleep(LOOK_S)
            if not self._kept:
                continue
            free_kb = (
                self._system.free_mb(self._space.path) - self._settings.disk_reserve
            ) * 1024 - promised_kb()
            excess_kb, now = sum(each.size_kb for each in self._kept.values()) - free_kb, self._system.time()
            for kept in list(self._kept.values()):
                if kept.until > now and excess_kb <= 0 and len(self._kept) <= MAX_RUNS:
                    break
                if kept.until <= now or not os.path.exists(self._scratch(kept).outbox):
                    self.forget(kept.run_id)
                    await self._space.delete(kept.owner, self._scratch(kept))
                    excess_kb -= 2 * kept.size_kb

    async def listing(self, request: ListKept, caller: Caller) -> AsyncGenerator[bytes, None]:
        kept = self._of(request.run_id, caller)
        files = await self._deputies.call(kept.owner, list_files, self._scratch(kept), threading.Event())
        for first in range(0, len(files), LISTED_AT_ONCE):
            yield "".join(json.dumps(each) + "\n" for each in files[first : first + LISTED_AT_ONCE]).encode()

    async def read(self, request: ReadKept, caller: Caller) -> bytes:
        kept, name = self._of(request.run_id, caller), os.fsdecode(bytes.fromhex(request.name))
        if not checkpoints.is_inside(name):
            raise RefusedError(f"{name} is outside the job's folder")
        try:
            return await self._deputies.call(
                kept.owner, read_part, self._scratch(kept) / name, request.offset
            )
        except OSError as error:
            raise RefusedError(f"cannot read {name} on {self._settings.machine}: {error.strerror}") from None

    def _of(self, run_id: RunId, caller: Caller) -> _Kept:
        if (kept := self._kept.get(run_id)) is None or not os.path.exists(self._scratch(kept).path):
            raise RefusedError(
                f"{self._settings.machine} no longer has the files of job {run_id[0]}.{run_id[1]}: "
                "their time was up, or its disk needed the room"
            )
        if caller.user != kept.owner and not caller.is_administrator:
            raise RefusedError("only its owner or an administrator may fetch a job's files")
        return kept

    def _scratch(self, kept: _Kept) -> Scratch:
        return self._space.scratch_of(kept.owner, kept.run_id)

    def _note(self, run_id: RunId) -> Path:
        return self._folder / "{}.{}.{}.json".format(*run_id)


def list_files(scratch: Scratch, cancelled: threading.Event) -> list[KeptFile]:
    found = []
    for name, status in (scratch.made() | scratch.made_at_home()).items():
        entries = [trees.Entry("file", scratch / name, name, status)]
        if stat.S_ISLNK(status.st_mode):
            entries = [trees.Entry("link", scratch / name, name, status, os.readlink(scratch / name))]
            with contextlib.suppress(PermissionError):
                entries = list(trees.walk_inside(scratch.path, name, cancelled))
        for kind, _, inner, facts, link in entries:
            if kind == "link" or (kind == "file" and stat.S_ISREG(facts.st_mode)):
                found.append(
                    KeptFile(kind, inner, facts.st_size, facts.st_mode & 0o777, facts.st_mtime_ns, link)
                )
    return found


def read_part(path: str, offset: int) -> bytes:
    with bundles.made_readable(path), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return os.pread(file.fileno(), PAGE_BYTES, offset)
