"""`roost reload` and SIGHUP: reading the settings again, and restarting the services that they concern."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from roost.events.errors import RoostError
from roost.protocol.home import Home, write_private
from roost.protocol.links import PREFIX, SLURM_MACHINE
from roost.services.model.settings import Settings
from roost.services.model.settings.machine import MachineSettings
from roost.services.runtime import launch
from roost.services.supervisor import links
from roost.services.supervisor.child import Child
from roost.services.supervisor.settings_sources import Sources

# Live runs, or the supervisor itself, depend on these.
NEED_RESTART = (
    "broker",
    "object_store",
    "machine",
    "limits",
    "scratch",
    "spare_uids",
    "trust_users",
    "split_services",
)
# Who reads each key that is not a machine's. One that is not listed concerns every service.
READERS = {
    "lease": ("scheduler", "worker", launch.CLOUD),
    "disk_reserve": ("scheduler", "worker", launch.CLOUD),
    "scheduler": ("scheduler", launch.CLOUD),
    "clouds": (launch.CLOUD,),
    "notify": ("access",),
    "spool": ("access",),
    "sql_timeout": ("projector",),
    "sql_memory": ("projector",),
    **dict.fromkeys(("alerts", "logs", "metrics", "machines", "flock", "retention"), ()),
    "slurm": (SLURM_MACHINE,),
}
START_PATIENCE_S = 120
MAX_FAILED_STARTS = 3
POLL_S = 0.05

logger = logging.getLogger(__name__)


class Outcome(BaseModel):
    error: str | None = None
    applied: list[str] = []
    restarted: list[str] = []
    need_restart: list[str] = []
    """Keys that changed, and take effect only after `roost down` and `roost up`."""


def plan(old: Settings, wanted: Settings) -> tuple[Settings, Outcome]:
    """The settings to use from now on, and what that takes."""
    later = list(kept := _kept(old, wanted))
    later += [f"machines.{name}" for name in sorted(old.machines.keys() ^ wanted.machines.keys())]
    machines = dict(old.machines)
    for name in sorted(old.machines.keys() & wanted.machines.keys()):
        its_kept = _kept(old.machines[name], wanted.machines[name])
        later += [f"machines.{name}.{key}" for key in its_kept if key not in kept]
        machines[name] = wanted.machines[name].model_copy(update=its_kept)
    # A link that is no longer wanted still has to bring its runs home.
    dropped = {name: each.model_copy(update={"cpus": 0}) for name, each in old.flock.items()}
    later += [f"flock.{name}" for name in sorted(old.flock.keys() - wanted.flock.keys())]
    new = wanted.model_copy(update=kept | {"machines": machines, "flock": dropped | wanted.flock})
    changed = [key for key in Settings.model_fields if getattr(old, key) != getattr(new, key)]
    concerned = {f"worker.{name}" for name in machines if machines[name] != old.machines[name]}
    concerned |= {PREFIX + name for name in old.flock if new.flock[name] != old.flock[name]}
    for key in changed:
        if key in MachineSettings.model_fields:
            concerned.add("worker")
        else:
            readers = READERS.get(key, launch.SERVICES)
            concerned.update(readers, launch.workers(new) if "worker" in readers else ())
    if not old.clouds and not new.clouds:
        concerned.discard(launch.CLOUD)
    applied = [key.removesuffix("_") for key in changed]
    return new, Outcome(applied=applied, restarted=sorted(concerned), need_restart=later)


def _kept(old: MachineSettings, wanted: MachineSettings) -> dict[str, Any]:
    return {key: value for key, value in old if key in NEED_RESTART and value != getattr(wanted, key)}


class Reloader:
    """`adopt` sees new settings first, and may refuse them. Services that are `heard` are waited for."""

    def __init__(
        self,
        home: Home,
        children: list[Child],
        *,
        heard: bool,
        adjust: Callable[[Settings], Settings] = lambda loaded: loaded,
        adopt: Callable[[Settings], None] = lambda new: None,
    ) -> None:
        self.settings = launch.settings_in_use(home)
        self._home = home
        self._children = children
        self._heard = heard
        self._adjust = adjust
        self._adopt = adopt
        self._asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)

    async def run(self) -> None:
        while await self._asked.wait():
            self._asked.clear()
            try:
                outcome = await self._reload()
                logger.info("reloaded the settings: %s", outcome)
                if outcome.need_restart:
                    logger.warning("these settings wait for a restart: %s", ", ".join(outcome.need_restart))
            except (RoostError, OSError) as error:
                outcome = Outcome(error=f"{error}\nThe last good settings stay in use.")
                logger.error("cannot reload, so the last good settings stay in use: %s", error)
            with contextlib.suppress(OSError):
                write_private(self._home.reloaded_file, outcome.model_dump_json().encode())

    async def _reload(self) -> Outcome:
        old = self.settings
        new, outcome = plan(old, self._adjust(Sources.read(self._home).load()))
        concerned = [
            child
            for child in self._children
            if child.is_kept and set(child.services) & set(outcome.restarted)
        ]
        outcome.restarted = [name for child in concerned for name in child.services]
        try:
            await self._use(new, concerned)
        except (RoostError, OSError):
            await self._use(old, concerned if self.settings is new else [])
            raise
        return outcome

    async def _use(self, new: Settings, concerned: list[Child]) -> None:
        self._adopt(new)
        launch.use_settings(self._home, new)
        self.settings = new
        # Told to stop, a worker would evict its runs. Killed, it leaves them to the keeper.
        await asyncio.gather(
            *(child.restart(gently=not child.name.startswith(("worker", PREFIX))) for child in concerned)
        )
        for child in self._children:
            if new.clouds and child.name == launch.CLOUD and child.retired.is_set():
                child.revive()
                concerned = [*concerned, child]
        if self._heard:
            for child in links.lacking(self._home, new, self._children):
                self._children.append(child)
                child.start()
                concerned = [*concerned, child]
        restarts = {child: child.restarts for child in concerned}
        deadline = time.monotonic() + START_PATIENCE_S
        while self._heard and time.monotonic() < deadline:
            if not (starting := [each for each in concerned if each.is_kept and not each.is_heard]):
                return
            for child in starting:
                if child.restarts - restarts[child] >= MAX_FAILED_STARTS:
                    raise RoostError(child.why_it_does_not_start())
            await asyncio.sleep(POLL_S)


def ask(home: Home) -> None:
    """Have the process that runs in `home` reload."""
    home.reloaded_file.unlink(missing_ok=True)
    os.kill(int(home.lock_file.read_text()), signal.SIGHUP)


def outcome(home: Home) -> Outcome:
    deadline = time.monotonic() + 3 * START_PATIENCE_S
    while not home.reloaded_file.exists():
        if time.monotonic() > deadline or not home.is_running():
            raise RoostError(f"no answer came to the reload; see {home.logs}")
        time.sleep(POLL_S)
    return Outcome.model_validate_json(home.reloaded_file.read_bytes())
