"""What a worker says of its machine: its offer, the values that it senses, and whether its disk is full."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from roost.formats.classad import ClassAd
from roost.services.model.settings import Settings
from roost.services.platform import disks
from roost.services.worker.live_run import LiveRun
from roost.services.worker.machine.attribute_script import AttributeScript
from roost.services.worker.machine.live_attributes import Live, Senses
from roost.services.worker.machine.offer import make_offer, with_attributes

logger = logging.getLogger(__name__)


class Portrait:
    def __init__(
        self, settings: Settings, folder: Path, scratch: Path, domain: str, may_use_engine: bool
    ) -> None:
        self._settings, self._folder, self._scratch = settings, folder, scratch
        self._domain, self._may_use_engine = domain, may_use_engine
        self._senses = Senses(settings)
        self._disk_is_full = False
        self.script = AttributeScript(settings, folder)
        self.sensed: Live = {}
        self._make_offer()

    async def feed_attributes(self, on_news: Callable[[], None]) -> None:
        while self._settings.attribute_script:
            await self.script.refresh()
            self._update_offer()
            on_news()
            await asyncio.sleep(self._settings.attribute_script_every)

    def sense(self, runs: list[LiveRun]) -> Live:
        """What the owner's script or settings say stands, so that a better KeyboardIdle can be fed in."""
        self.sensed = {name: value for name, value in self._senses.read(runs).items() if name not in self.ad}
        return self.sensed

    def look_at_disk(self) -> str | None:
        """Why the machine is unfit for new runs, if it is."""
        # A worker that started on a full disk would otherwise offer none for ever.
        if not self._settings.disk and disks.free_mb(self._scratch) * 1024 > 2 * self.offer.disk_kb:
            self._make_offer()
        folders, reserve_mb = (self._folder, self._scratch), self._settings.disk_reserve
        short = next(filter(None, (disks.shortage(each, reserve_mb) for each in folders)), None)
        if short and not self._disk_is_full:
            logger.warning("no new runs are taken, since the disk %s", short)
        self._disk_is_full = bool(short)
        return "its disk is full" if short else None

    def _make_offer(self) -> None:
        self._plain_offer = make_offer(self._settings, self._scratch, self._domain, self._may_use_engine)
        self._update_offer()

    def _update_offer(self) -> None:
        self.offer = with_attributes(self._plain_offer, self.script.attributes)
        self.ad = ClassAd.from_stored(self.offer.attributes)
