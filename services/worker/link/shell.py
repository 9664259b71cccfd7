"""The link as a service: a worker with a keeper, a machine and work of its own."""

import asyncio
import logging
from collections.abc import Callable
from typing import cast

from roost.events import models as ev
from roost.events.errors import RefusedError, RoostError
from roost.protocol import commands
from roost.protocol.calls import Caller
from roost.protocol.links import PREFIX, SLURM
from roost.services.runtime.host import Host
from roost.services.worker.core import Timed
from roost.services.worker.link.core import Outlives
from roost.services.worker.link.far_end import FarEnd, UnreachableError
from roost.services.worker.link.keeper import Connected, FarKeeper
from roost.services.worker.link.machine import LinkMachine
from roost.services.worker.link.work import LinkWork
from roost.services.worker.runs.records import RunRecord
from roost.services.worker.runs.run import Effect, Run, ToKeeper
from roost.services.worker.shell import SAMPLE_S, Worker
from roost.services.worker.tools import Tools

SURVEY_EVERY_S = 5.0
FIT_EVERY_S = 0.25
# The link to Slurm ends once it has had nothing to do for this long.
IDLE_S = 300
# The two clocks differ by less than this over a run, unless the host has slept or restarted.
CLOCKS_AGREE_S = 60

logger = logging.getLogger(__name__)


def far_end_of(name: str, tools: Tools) -> FarEnd:
    if name == SLURM:
        from roost.services.worker.link.slurm.end import SlurmEnd

        return SlurmEnd(tools)
    from roost.services.worker.link.pool.end import PoolEnd

    return PoolEnd(tools, name)


class Link(Worker):
    """Takes jobs as a machine of this pool, and has them run by another pool or by Slurm."""

    new_machine, new_work = LinkMachine, LinkWork
    _machine: LinkMachine

    def __init__(self, host: Host, make_end: Callable[[str, Tools], FarEnd] = far_end_of) -> None:
        self.name = host.settings.machine
        self._far_name, self._make_end = self.name.removeprefix(PREFIX), make_end
        if self._far_name not in (SLURM, *host.settings.flock):
            raise RoostError(f"the pool's settings have no table [flock.{self._far_name}]")
        super().__init__(host, Connected(self._connect), host.home.links / self._far_name)
        self._has_recovered = asyncio.Event()

    async def start(self) -> None:
        await super().start()
        self.spawn(self._fit_offer())

    async def stop(self) -> None:
        """Slurm's jobs need nothing of this pool while they run, so they are left for its next start."""
        if self._far_name != SLURM or not self._core.runs:
            await super().stop()
        await self._far.journal.sync()
        await self._sync_journal()

    def _connect(self) -> FarKeeper:
        self._end = self._make_end(self._far_name, self._tools)
        flock = self.settings.flock.get(self._far_name)
        recall_s = flock.recall_after if flock else 0
        self._far = FarKeeper(self._tools, self._end, recall_s, self._work_with, self.spawn)
        self._tell_core_of_far_end()
        self.spawn(self._far.run())
        self.spawn(self._survey())
        return self._far

    async def _recover(self, had_scratch: bool) -> None:
        for record in self._journal.runs.values():
            self._anchor(record)
        # A run whose far job is missing would be sent a second time.
        if self._far.journal.is_damaged and self._recovery.unended():
            logger.warning("the record of the far jobs is missing or damaged, so their runs cannot go on")
            self._recovery.discard_unended()
        await super()._recover(had_scratch)
        await self._far.journal.note_repaired()
        self._has_recovered.set()

    def _anchor(self, record: RunRecord) -> None:
        """A run outlives a reboot here, after which only the wall clock can say how old it is."""
        if not record.reports:
            return
        now, taken_up, last = self._now(), record.taken_up, record.reports[-1]
        age_s = last.elapsed_s + max(0.0, now.wall - last.occurred_at)
        if abs(shift_s := now.monotonic - age_s - taken_up.monotonic_s) > CLOCKS_AGREE_S:
            record.taken_up = taken_up.model_copy(update={"monotonic_s": taken_up.monotonic_s + shift_s})
            if stop := record.stopping:
                times = {"kill_at": stop.kill_at + shift_s, "asked_at": stop.asked_at + shift_s}
                record.stopping = stop.model_copy(update=times)

    def _carry_out(self, effect: Effect) -> None:
        if isinstance(effect, ToKeeper) and effect.order["do"] == "signal":
            run = self._core.run_with(effect.order["tag"])
            effect = ToKeeper(effect.order | {"is_stop": bool(run and run.stopping)})
        super()._carry_out(effect)

    async def _kill_orphans(self, known: set[int], spared: set[int]) -> None:
        await self._far.end(known)

    async def _work_with(self, tag: int) -> LinkWork | None:
        await self._has_recovered.wait()
        run = self._core.run_with(tag)
        return cast(LinkWork, self._work_of(run)) if run else None

    async def _survey(self) -> None:
        while True:
            earlier = self._machine.problem, self._machine.offer
            try:
                self._machine.take(await self._end.survey())
                self._tell_core_of_far_end()
            except UnreachableError as error:
                if str(error) != self._machine.problem:
                    logger.warning("no jobs are sent, since %s", error)
                self._machine.problem = str(error)
            if (self._machine.problem, self._machine.offer) != earlier:
                self._has_news.set()
            await asyncio.sleep(SURVEY_EVERY_S)

    def _tell_core_of_far_end(self) -> None:
        if (length_s := self._machine.survey.link.outlives_lease_s) is not None:
            self._far.handle(Outlives(length_s))

    async def _fit_offer(self) -> None:
        busy_at = self.system.monotonic()
        while True:
            now, runs = self.system.monotonic(), self._core.runs.values()
            running_cpus = sum(run.match.cpus for run in runs if self._is_running(run))
            if self._machine.fit_offer(running_cpus, self._far.core.starts_of_late(now)):
                self._has_news.set()
            if runs or self._far.core.jobs:
                busy_at = now
            elif self._far_name == SLURM and now > busy_at + IDLE_S:
                return self.retire()
            await asyncio.sleep(FIT_EVERY_S if busy_at == now else 1.0)

    async def _measure(self) -> None:
        """Only the far end sees what a run uses, but its clock is kept here."""
        while await self._busy.wait():
            await asyncio.sleep(SAMPLE_S)
            self._handle(Timed([run for run in self._core.runs.values() if self._is_running(run)]))

    @staticmethod
    def _is_running(run: Run) -> bool:
        return run.is_executing and run.record.count(ev.RunStarted, ev.RunRestarted) == run.attempt

    async def _tail(self, request: commands.Tail, caller: Caller) -> bytes:
        raise RefusedError(
            f"job {request.cluster}.{request.proc} runs in {self._far_name}, so its files come when it ends"
        )
