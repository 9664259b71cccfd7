"""The container runtimes that have passed their trial on this machine.

A trial takes a second or more, so the worker starts without it. What passed is noted, and a worker that is
restarted in the same boot begins with that: the runs that it adopts need it.
"""

import asyncio
import json
import logging
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from roost.protocol.home import write_private
from roost.services.platform import container_runtimes
from roost.services.platform.container_runtimes import Runtime, Runtimes
from roost.services.worker.containers import stores, trial
from roost.services.worker.tools import Tools

NOTE_NAME = "container-runtimes.json"
# No user can have this name, so it gets a spare uid of its own.
TRIAL_USER = ".trial"
# For a runtime that has failed, as Docker does until its daemon is up.
FIRST_RETRY_S, LAST_RETRY_S = 30, 3600
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

logger = logging.getLogger(__name__)


class ProvenRuntimes:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._note = tools, tools.folder / NOTE_NAME
        self._have_failed: set[str] = set()
        # `known` also has those of an earlier boot, which can remove the containers of its lost runs.
        self.known, is_of_this_boot = self._recall()
        self.found = self.known if is_of_this_boot else container_runtimes.NONE

    async def prove(self, on_change: Callable[[], None]) -> None:
        """It ends once no installed runtime is left that could add anything."""
        tools, pause_s, passed = self._tools, FIRST_RETRY_S, list[Runtime]()
        untried = tools.system.runtimes(tools.settings.container_runtimes, not tools.deputies.are_processes)
        while True:
            for runtime in untried:
                if _adds_to(passed, runtime) and (working := await self._try(runtime)):
                    passed.append(working)
            if (found := Runtimes.first_of(passed)) != self.found:
                self.found = self.known = found
                write_private(self._note, json.dumps([_BOOT_ID.read_text(), found]).encode(), sync=False)
                on_change()
            if not (untried := [each for each in untried if _adds_to(passed, each)]):
                return
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LAST_RETRY_S)

    async def _try(self, runtime: Runtime) -> Runtime | None:
        try:
            outcome = await self._as_a_job(runtime)
        except (OSError, RuntimeError) as error:
            outcome = str(error)
        if isinstance(outcome, Runtime):
            logger.info("%s has started a container, so the machine offers it", runtime.path)
            return outcome
        if runtime.name not in self._have_failed:
            logger.warning("%s cannot start containers here: %s", runtime.path, outcome)
        self._have_failed.add(runtime.name)
        return None

    async def _as_a_job(self, runtime: Runtime) -> Runtime | str:
        tools, cancelled = self._tools, threading.Event()
        space = tools.scratch_space.path
        if (account := await tools.deputies.account_of(TRIAL_USER)) is None:
            call = asyncio.ensure_future(
                asyncio.to_thread(trial.try_out, runtime, str(space), None, cancelled)
            )
            try:
                return await asyncio.shield(call)
            finally:
                # The image and the container are in the user's own store, so a stop waits for their removal.
                cancelled.set()
                await asyncio.wait([call])
        store = stores.make(space, account)
        try:
            return await tools.deputies.call(TRIAL_USER, trial.try_out, runtime, store, store, cancelled)
        finally:
            stores.close(store)
            for folder in (store, stores.runtime_folder(store)):
                shutil.rmtree(folder, ignore_errors=True)

    def _recall(self) -> tuple[Runtimes, bool]:
        try:
            boot, noted = json.loads(self._note.read_bytes())
        except (FileNotFoundError, ValueError):
            return container_runtimes.NONE, False
        runtimes = [Runtime(name, path, tuple(options)) for name, path, options in filter(None, noted)]
        return Runtimes.first_of(runtimes), boot == _BOOT_ID.read_text()


def _adds_to(passed: list[Runtime], runtime: Runtime) -> bool:
    """A machine uses one engine."""
    return all(each.is_engine != runtime.is_engine for each in passed)
