"""What a supervisor does about history by itself: archiving, `retention`, and clearing its folder."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from datetime import datetime
from typing import Protocol

import nats.errors

from roost.events import log
from roost.events.archive.catalog import Catalog
from roost.services.supervisor.history import editions
from roost.services.supervisor.history.archivist import FORESEEN, Archivist
from roost.services.supervisor.history.editions import Order, Rewrite

LOOK_S, SOON_S, LONGEST_PAUSE_S = 10.0, 0.3, 600.0
# Each prune costs a replay, so history is let grow past `retention` by this share of it, or a day.
RETENTION_SLACK, MAX_SLACK_S = 0.1, 86400.0
# Heads clear their folders one after another, since each restarts its broker for it.
TURN_PATIENCE_S = 300.0

logger = logging.getLogger(__name__)


class Clears(Protocol):
    def has_erasure_to_do(self, catalog: Catalog) -> bool: ...
    async def erase(self, catalog: Catalog) -> None: ...
    async def projections_are_of(self, edition: int) -> bool: ...


class Upkeep:
    def __init__(
        self,
        archivist: Archivist,
        clearing: Clears,
        retention_s: Callable[[], float | None],
        rewrite: Rewrite,
    ) -> None:
        self._archivist, self._copies, self._clearing = archivist, archivist.copies, clearing
        self._retention_s, self._rewrite = retention_s, rewrite
        self._looks = itertools.count()
        self._looked_at = self._pruned_at = -math.inf
        self._turn_ends: float | None = None

    async def run(self) -> None:
        failures = 0
        while True:
            self._copies.has_news.clear()
            try:
                pause_s = LOOK_S if await self._look() else SOON_S
                self._copies.trouble, failures = None, 0
            except nats.errors.Error as error:
                logger.info("the brokers do not answer about the archive: %s", error)
                pause_s = LOOK_S
            except Exception as error:
                if (trouble := str(error) or repr(error)) != self._copies.trouble:
                    is_bug = not isinstance(error, FORESEEN)
                    logger.warning("cannot look after the history for now: %s", trouble, exc_info=is_bug)
                self._copies.trouble, failures = trouble, failures + 1
                pause_s = min(LONGEST_PAUSE_S, LOOK_S * failures)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._copies.has_news.wait(), pause_s)

    async def _look(self) -> bool:
        """False while this head has more to do."""
        catalog = await self._copies.adopt()
        is_clear, now = await self._clear(catalog), asyncio.get_running_loop().time()
        if not is_clear and now < self._looked_at + LOOK_S:
            return False
        self._looked_at = now
        if await self._leads(catalog):
            await self._archivist.archive_what_is_due(catalog)
            if is_clear:
                await self._prune_what_is_due(catalog)
        # One file at each look, so that one which has rotted is found before it is needed.
        if files := (catalog := await self._copies.adopt()).files:
            await self._copies.ensure(files[next(self._looks) % len(files)])
        return catalog.edition == self._copies.cleared

    async def _leads(self, catalog: Catalog) -> bool:
        """It only saves work: two heads that both think so do no harm."""
        number = self._copies.number
        return number == 1 or number == min(await self._copies.statuses(catalog), default=None)

    async def _clear(self, catalog: Catalog) -> bool:
        if catalog.spoilt:
            await self._archivist.trim(self._copies.most)
            return False
        if self._clearing.has_erasure_to_do(catalog):
            if not await self._has_turn(catalog):
                return False
            await self._clearing.erase(catalog)
        if self._copies.cleared != catalog.edition:
            if not await self._clearing.projections_are_of(catalog.edition):
                return False
            self._copies.cleared, self._turn_ends = catalog.edition, None
        return True

    async def _has_turn(self, catalog: Catalog) -> bool:
        now, statuses = asyncio.get_running_loop().time(), await self._copies.statuses(catalog)
        self._turn_ends = self._turn_ends or now + TURN_PATIENCE_S
        earlier = [statuses.get(number) for number in range(1, self._copies.number)]
        if None in earlier and now < self._turn_ends - TURN_PATIENCE_S + LOOK_S:
            # Its broker may be stopped for this very purpose.
            return False
        return now > self._turn_ends or all(not each or each.cleared >= catalog.edition for each in earlier)

    async def _prune_what_is_due(self, catalog: Catalog) -> None:
        if (retention_s := self._retention_s()) is None:
            return
        now = await log.time_now(self._archivist.connection)
        before, slack_s = now - retention_s, min(MAX_SLACK_S, retention_s * RETENTION_SLACK)
        if before < max(self._pruned_at, catalog.pruned.at) + slack_s:
            return
        trial = await editions.issue(self._archivist, Order(before=before, is_trial=True), self._rewrite)
        if trial.events:
            time = datetime.fromtimestamp(before).astimezone().isoformat(" ", "seconds")
            logger.info(
                "`retention` prunes %d job(s) and %d event(s) before %s", trial.jobs, trial.events, time
            )
            await editions.issue(self._archivist, Order(before=before), self._rewrite)
        self._pruned_at = before
