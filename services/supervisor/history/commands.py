"""A supervisor's answers to `roost archive`, `roost prune` and `roost forget`. Each is safe to send twice."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import nats.errors

from roost.events import log
from roost.events.errors import RefusedError, RoostError
from roost.protocol import calls, history
from roost.protocol.calls import Caller
from roost.protocol.connection import Connection
from roost.protocol.selection import MAX_NUMBER
from roost.protocol.spool.requests import DropSpool
from roost.services.runtime.answering import Answer
from roost.services.supervisor.history import choosing, clearing, editions
from roost.services.supervisor.history.archivist import RETRY_PAUSE_S, Archivist
from roost.services.supervisor.history.copies import LOOK_S
from roost.services.supervisor.history.editions import Draft, Order

MAX_TRIES = 30
# A head that is silent for longer is down, and not only restarting its broker.
SILENCE_S = 15.0
# For a client's clock.
FUTURE_S = 60.0

T = TypeVar("T")


class Commands:
    def __init__(self, archivist: Archivist) -> None:
        self._archivist, self._copies, self._home = archivist, archivist.copies, archivist.folder.home
        self.handlers: dict[type[calls.Request], Callable[[Any, Caller], Answer]] = {
            history.Archive: self.archive,
            history.Prune: self.prune,
            history.Forget: self.forget,
        }

    async def archive(self, request: history.Archive, caller: Caller) -> bytes:
        caller.require_administrator()
        archivist, earlier = self._archivist, await _persist(self._copies.adopt)
        before = math.inf if request.before is None else request.before
        end = await log.last_sequence(archivist.connection)
        catalog = await _persist(lambda: archivist.seal(before, end))
        archived = history.Archived(
            commits=sum(segment.commits for segment in catalog.segments),
            new_commits=catalog.end - earlier.end,
            files=len(catalog.files),
            size_bytes=sum(file.size_bytes for file in catalog.files),
            is_trimmed=await _persist(lambda: archivist.trim_through(catalog.end, self._copies.heads)),
        )
        return calls.encode(archived)

    async def prune(self, request: history.Prune, caller: Caller) -> bytes:
        caller.require_administrator()
        now = await log.time_now(self._archivist.connection)
        if (before := now if request.before is None else request.before) > now + FUTURE_S:
            raise RefusedError(
                "that time has not come yet. To prune all that has ended, write `--before now`"
            )
        draft = await self._issue(Order(before=min(before, now), is_trial=request.is_trial))
        pruned = history.Pruned(
            before=min(before, now),
            position=draft.cut.position,
            events=draft.events,
            jobs=draft.jobs,
            workflows=draft.workflows,
            kept_jobs=draft.kept_jobs,
            heads_down=[] if request.is_trial else await self._until_cleared(),
        )
        return calls.encode(pruned)

    async def forget(self, request: history.Forget, caller: Caller) -> bytes:
        catalog, pool = await _persist(self._copies.adopt), Connection(self._home)
        try:
            chosen = await choosing.choose(pool, catalog, request.jobs, caller)
            now = await log.time_now(self._archivist.connection)
            order = Order(jobs=chosen.jobs, by=None if caller.is_administrator else caller.user, at=now)
            if not order.is_done(catalog):
                order.require_allowed(catalog)
            # First, since a forgotten job no longer names its spool.
            if not request.is_trial:
                for spool in chosen.spools:
                    if spool.is_sent and not spool.is_shared:
                        await pool.ask(DropSpool(spool.name, spool.owner))
        finally:
            await pool.close()
        draft, heads_down = Draft(), []
        unreached = [machine for machine, is_present in chosen.machines.items() if not is_present]
        if not request.is_trial:
            if not order.is_done(catalog):
                draft = await self._issue(order)
            heads_down = await self._until_cleared()
            present = [machine for machine, is_present in chosen.machines.items() if is_present]
            unreached += await clearing.tell_machines(self._home, present, chosen.jobs)
        # Copies that were made at submit are in their owner's folder, where only their client may delete.
        going = [
            each
            for each in chosen.spools
            if not each.is_shared and (each.is_sent or each.owner == caller.user)
        ]
        forgotten = history.Forgotten(
            jobs=chosen.total,
            shared_clusters=[cluster for cluster, procs in chosen.jobs.items() if procs != [(0, MAX_NUMBER)]],
            served_clusters=draft.served_clusters,
            user_logs=chosen.user_logs,
            set_aside=sorted(map(str, self._home.store.glob("cut-*"))),
            machines=sorted(unreached),
            heads_down=heads_down,
            spools=[each.name for each in going],
            kept_spools=[each.name for each in chosen.spools if each not in going],
            pools=chosen.pools,
        )
        return calls.encode(forgotten)

    async def _issue(self, order: Order) -> Draft:
        return await _persist(lambda: editions.issue(self._archivist, order, editions.rewrite_apart))

    async def _until_cleared(self) -> list[int]:
        """Waits for each head that is up. Returns the others."""
        catalog, now = await _persist(self._copies.adopt), asyncio.get_running_loop().time
        self._copies.has_news.set()
        heard_at = dict.fromkeys(range(1, self._copies.heads + 1), now())
        while any(now() - at < SILENCE_S for at in heard_at.values()) or self._copies.number in heard_at:
            for number, status in (await self._copies.statuses(catalog)).items():
                if status.cleared >= catalog.edition:
                    heard_at.pop(number, None)
                elif status.trouble:
                    raise RoostError(
                        f"head {number} has yet to clear its folder, and goes on trying: {status.trouble}"
                    )
                else:
                    heard_at[number] = now()
            await asyncio.sleep(LOOK_S)
        return sorted(heard_at)


async def _persist(step: Callable[[], Awaitable[T]]) -> T:
    """The brokers may be starting, or electing a leader."""
    for _ in range(MAX_TRIES):
        try:
            return await step()
        except nats.errors.Error as error:
            cause = str(error)
            await asyncio.sleep(RETRY_PAUSE_S)
        except OSError as error:
            raise RoostError(f"cannot keep the archive: {str(error) or 'a head is too slow'}") from None
    raise RoostError(f"the brokers did not see it through ({cause}); try again")
