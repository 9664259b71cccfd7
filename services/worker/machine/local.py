"""The machine as the core knows it: its offer, what it senses, and whether its disk is full."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Collection

from roost.formats.classad import ClassAd
from roost.protocol.orders import RunId, Start
from roost.services.model.settings import Settings
from roost.services.platform import tags
from roost.services.platform.criu import trial
from roost.services.runtime.offer import make_offer, with_attributes
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.machine.attribute_script import AttributeScript
from roost.services.worker.machine.runtimes import ProvenRuntimes
from roost.services.worker.machine.sensors import Sensors
from roost.services.worker.runs.run import Live, Run
from roost.services.worker.tools import Tools

_LOADS = ("LoadAvg", "TotalLoadAvg", "CondorLoadAvg", "TotalCondorLoadAvg")

logger = logging.getLogger(__name__)


class LocalMachine:
    def __init__(self, tools: Tools, offered: Settings) -> None:
        self._tools, self._settings, self._system = tools, offered, tools.system
        self._scratch = tools.scratch_space.path
        self._sensors = Sensors(offered, tools.system)
        self._serials = itertools.count(int.from_bytes(tools.system.random_bytes(4)))
        self._disk_is_full = False
        self.script = AttributeScript(offered, tools.folder, tools.system)
        self.sensed: Live = {}
        # Runs that outlived the last worker are planned before anything is sensed, and may name these.
        self._loads: Live = dict.fromkeys(_LOADS, 0.0)
        self.port_user, self.catches = tools.system.port_user, tools.system.catches
        self.explained = tools.deputies.explained
        self._runtimes = ProvenRuntimes(tools)
        self._make_offer()

    def plan(self, order: Start) -> LocalPlan:
        space = self._tools.scratch_space
        scratch = space.scratch_of(str(order.job.get("Owner", "")), order.match.run_id)
        plan = LocalPlan(
            order, self._ad_for_jobs, scratch.path, self._tools.settings, space.short_path(scratch)
        )
        plan.runtimes = self._runtimes.known
        return plan

    def new_tag(self, taken: Collection[int]) -> int:
        keeper = self._tools.family.keeper
        return next(tag for each in self._serials if (tag := tags.limit_under(keeper, each)) not in taken)

    def claim_tag(self, run_id: RunId) -> int | None:
        deputies = self._tools.deputies
        return deputies.claim_tag(f"{self._tools.folder} {run_id}") if deputies.are_processes else None

    async def feed_attributes(self, on_news: Callable[[], None]) -> None:
        while self._settings.attribute_script:
            await self.script.refresh()
            self._update_offer()
            on_news()
            await asyncio.sleep(self._settings.attribute_script_every)

    async def try_runtimes(self, on_news: Callable[[], None]) -> None:
        def offer_them() -> None:
            self._make_offer()
            on_news()

        await self._runtimes.prove(offer_them)

    def sense(self, runs: list[Run]) -> None:
        """What the owner's script or settings say stands, so that a better KeyboardIdle can be fed in."""
        self.sensed = {name: value for name, value in self._sensors.read(runs).items() if name not in self.ad}
        if (loads := {name: self.sensed.get(name, 0.0) for name in _LOADS}) != self._loads:
            self._loads = loads
            self._update_ad_for_jobs()

    def disk_spare_mb(self) -> int:
        """Negative once the reserve is being used."""
        return self._system.free_mb(self._scratch) - self._settings.disk_reserve

    def look_at_disk(self) -> str | None:
        """Why the machine is unfit for new runs, if it is."""
        # A worker that started on a full disk would otherwise offer none for ever.
        if not self._settings.disk and self._system.free_mb(self._scratch) * 1024 > 2 * self.offer.disk_kb:
            self._make_offer()
        return self._lack_of_disk()

    def _lack_of_disk(self) -> str | None:
        folders, reserve_mb = (self._tools.folder, self._scratch), self._settings.disk_reserve
        short = next(filter(None, (self._system.disk_shortage(each, reserve_mb) for each in folders)), None)
        if short and not self._disk_is_full:
            logger.warning("no new runs are taken, since the disk %s", short)
        self._disk_is_full = bool(short)
        return "its disk is full" if short else None

    def _make_offer(self) -> None:
        offer = make_offer(self._settings, self._scratch, self._tools.address.domain, self._runtimes.found)
        apart = {"KeepsUsersApart": True} if self._tools.deputies.are_processes else {}
        criu = trial.attributes(for_others=self._tools.deputies.are_processes)
        self._plain_offer = with_attributes(offer, ClassAd({**apart, **criu}))
        self._update_offer()

    def _update_offer(self) -> None:
        self.offer = with_attributes(self._plain_offer, self.script.attributes)
        self.ad = ClassAd.from_stored(self.offer.attributes)
        self._update_ad_for_jobs()

    def _update_ad_for_jobs(self) -> None:
        loads = {name: load for name, load in self._loads.items() if name not in self.ad}
        self._ad_for_jobs = ClassAd(loads, self.ad)
