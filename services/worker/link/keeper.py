"""The shell of a link's core. To its worker it is the keeper."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from roost.formats import holds
from roost.services.worker.link.core import Abandon, Core, Forget, Input, Renew, Signal
from roost.services.worker.link.far_end import Cargo, FarEnd, UnreachableError
from roost.services.worker.link.far_jobs import Answer, Call, Record, Results, State, Unreachable
from roost.services.worker.link.journal import FarJournal
from roost.services.worker.link.work import LinkWork
from roost.services.worker.runs.run import Notice
from roost.services.worker.tools import Tools

# Orders that come within this time of each other share their calls.
GATHER_S = 0.02
TICK_S = 0.25

logger = logging.getLogger(__name__)


class FarKeeper:
    # Far jobs outlive a reboot, so a run is never lost for having had another keeper.
    identity = "link"

    def __init__(
        self,
        tools: Tools,
        end: FarEnd,
        recall_s: float,
        work_with: Callable[[int], Awaitable[LinkWork | None]],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        """`work_with` finds a live run by its tag."""
        self._tools, self._end, self._work_with, self._spawn = tools, end, work_with, spawn
        self._now = tools.system.monotonic
        self.journal = FarJournal(tools.folder)
        self.core = Core(self.journal.records.values(), end.pace, tools.settings.lease, recall_s, self._now())
        self.earlier_notices = self.core.earlier_notices()
        self._notices: asyncio.Queue[list[Notice]] = asyncio.Queue()
        self._has_news = asyncio.Event()
        self._last_problem: str | None = None

    def send(self, do: str, **details: Any) -> None:
        match do:
            case "spawn":
                self.handle(Record(tag=details["tag"], attempt=details["attempt"], **details["far_job"]))
            case "signal":
                self.handle(Signal(details["tag"], details["number"], details["is_stop"]))
            case "forget":
                self.handle(Abandon(details["tag"]))
            case "renew":
                self.handle(Renew(self._now() + details["lease_s"]))

    async def notices(self) -> AsyncIterator[Notice]:
        while batch := await self._notices.get():
            # The worker may land a run's outputs, which a second fetch must not then write again.
            await self.journal.sync()
            for notice in batch:
                yield notice

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), TICK_S if self.core.jobs else None)
            await asyncio.sleep(GATHER_S)
            self.handle("due")
            self._has_news.clear()

    async def end(self, tags: set[int]) -> None:
        """Returns once the far jobs of these runs are gone."""
        for tag in sorted(tags):
            self.handle(Abandon(tag))
        while self.core.may_be_alive(tags):
            await asyncio.sleep(TICK_S)

    def handle(self, given: Input) -> None:
        notices = []
        for effect in self.core.handle(given, self._now()):
            match effect:
                case Record():
                    self.journal.save(effect)
                case Forget(key):
                    self.journal.forget(key)
                case Call():
                    self._spawn(self._call(effect))
                case _:
                    notices.append(effect)
        if notices:
            self._notices.put_nowait(notices)
        self._has_news.set()

    async def _call(self, call: Call) -> None:
        await self.journal.sync()
        results: Results | Unreachable
        try:
            results = await self._ask(call) or {}
        except UnreachableError as error:
            results = Unreachable(str(error))
            if results.reason != self._last_problem:
                logger.warning(
                    "cannot %s %d job(s) of %s: %s", call.action, len(call.jobs), call.route[0], error
                )
            self._last_problem = results.reason
        self.handle(Answer(call, results))

    async def _ask(self, call: Call) -> Results | None:
        end, (action, route, jobs, number) = self._end, call
        match action:
            case "send" | "fetch":
                return await self._transfer(call)
            case "look":
                return dict(await end.look(route, jobs))
            case "release":
                await end.release(route, jobs)
            case "signal":
                await end.signal(route, jobs, int(number))
            case "withdraw" | "cancel":
                await end.cancel(route, jobs, only_waiting=action == "withdraw")
            case "renew":
                await end.renew(route, jobs, number)
            case "discard":
                keys = {job.key for job in jobs}
                await end.discard(
                    route, jobs, [each for each in self.journal.records.values() if each.key not in keys]
                )
        return None

    async def _transfer(self, call: Call) -> Results:
        results: Results = {}
        cargoes: list[Cargo] = []
        for job in call.jobs:
            try:
                if work := await self._work_with(job.tag):
                    cargoes.append(await work.cargo(job, with_environment=call.action == "send"))
                else:
                    results[job.key] = State(kind="evicted", reason="its run is over")
            except Exception as error:
                # One odd job must not take down the link, which would meet it again after every restart.
                reason = f"Cannot pass the job on: {error}"
                results[job.key] = State(kind="failed", reason=reason, code=holds.FAILED_TO_CREATE_PROCESS)
        if not cargoes:
            return results
        if call.action == "send":
            results |= await self._end.send(call.route, cargoes, call.number)
        else:
            results |= await self._end.fetch(call.route, cargoes)
        # A far job outlives a power cut here, so its scratch folder must too.
        with contextlib.suppress(OSError):
            await self._tools.group_sync.wait(call.route[0], {str(self._tools.scratch_space.path)})
        return results


class Connected:
    """In place of the class by which a worker finds its keeper."""

    def __init__(self, keeper: Callable[[], FarKeeper]) -> None:
        self._keeper = keeper

    def is_there(self, folder: Path) -> bool:
        return True

    async def connect(self, folder: Path) -> FarKeeper:
        return self._keeper()
