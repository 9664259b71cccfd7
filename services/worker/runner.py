"""One run, from the order to its final report.

Every step can be repeated. A restarted worker runs the same coroutine again, and the run's reports so far,
with what the keeper remembers, tell it which steps are done.
"""

import asyncio
import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

from roost.events import models as ev
from roost.events.commands import MAX_REASON_CHARS
from roost.formats import holds
from roost.formats.classad import ClassAd
from roost.formats.errors import FormatError
from roost.services.objects import ObjectError, Objects
from roost.services.settings import Settings
from roost.services.worker import checkpoints, inputs, outputs, start_faults
from roost.services.worker.checkpoints import IncompleteCheckpointError
from roost.services.worker.journal import Journal, Stopping, Story
from roost.services.worker.keeper import Message
from roost.services.worker.keeper_link import KeeperLink
from roost.services.worker.meter import Meter
from roost.services.worker.plan import Plan, RunError
from roost.services.worker.scratch import Scratch

MAX_INCOMPLETE_CHECKPOINTS = 3
# A deferral time is whole seconds, and starting takes a moment.
DEFERRAL_SLACK_S = 2

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Host(Protocol):
    """What a run needs of its worker."""

    settings: Settings
    machine_ad: ClassAd
    runs_folder: Path
    journal: Journal
    keeper: KeeperLink
    objects: Objects

    def report(self, kind: type[ev.Report], run_id: tuple[int, int, int], **fields: Any) -> None: ...


class _StoppedError(Exception):
    pass


class _LeaseEndedError(Exception):
    pass


class Runner:
    def __init__(self, host: Host, story: Story) -> None:
        self._host = host
        self._story = story
        self.match = story.taken_up.order.match
        self.tag = story.taken_up.tag
        self.scratch = Scratch("{}/{}.{}.{}".format(host.runs_folder, *self.match.run_id))
        measured = [report.usage for report in story.reports if isinstance(report, ev.RunMeasured)]
        self._meter = Meter(measured[-1] if measured else ev.Usage())
        self._notices: asyncio.Queue[Message] = asyncio.Queue()
        self._stop_asked = asyncio.Event()
        self._kill_timer: asyncio.TimerHandle | None = None
        self._killed = False
        self._executing = False
        self._suspension_wanted = self._suspended = story.count(ev.RunSuspended) > story.count(
            ev.RunContinued
        )

    @cached_property
    def plan(self) -> Plan:
        return Plan(self._story.taken_up.order, self._host.machine_ad, self.scratch, self._host.settings)

    @property
    def has_ended(self) -> bool:
        return bool(self._story.reports) and isinstance(self._story.reports[-1], ev.FinalReport)

    @property
    def is_executing(self) -> bool:
        return self._executing

    def notice(self, notice: Message) -> None:
        self._notices.put_nowait(notice)

    async def run(self) -> None:
        if self.has_ended:
            return
        if not self._story.reports:
            self._report(ev.RunAccepted, self._story.taken_up.monotonic_s)
        if self._story.stopping:
            self._arm(self._story.stopping)
        try:
            await self._carry_out()
        except _StoppedError:
            assert self._story.stopping
            self.end(ev.RunEvicted, reason=self._story.stopping.reason)
        except _LeaseEndedError:
            self.end(ev.RunLost, reason="the scheduler was silent for longer than the lease")
        except RunError as error:
            fault = {
                "code": error.code,
                "subcode": error.subcode,
                "checkpoint_unusable": error.checkpoint_unusable,
            }
            self.end(ev.RunFailed, reason=str(error), **fault)
        except Exception as error:
            # One odd job must not take down the worker, which would meet it again after every restart.
            if not isinstance(error, OSError | FormatError):
                logger.exception("run %s failed", self.match.run_id)
            self.send_signal(signal.SIGKILL)
            number = getattr(error, "errno", None) or 0
            self.end(
                ev.RunFailed,
                reason=f"Cannot run the job: {error}",
                code=holds.FAILED_TO_CREATE_PROCESS,
                subcode=number,
            )
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()

    def end(self, kind: type[ev.FinalReport], moment: float | None = None, **fields: Any) -> None:
        self._executing = False
        self._report(kind, moment, usage=self._meter.usage, **fields)

    def stop(self, reason: str, cause: str, most_s: float | None = None) -> None:
        """Send the soft signal, and kill the job if it is still there after its grace."""
        if self.has_ended:
            return
        earlier, removed = self._story.stopping, cause == "removed"
        grace_s = self._grace_s(removed) if self._executing else 0.0
        kill_at = time.monotonic() + (grace_s if most_s is None else min(grace_s, most_s))
        if earlier and earlier.kill_at <= kill_at:
            return
        stopping = Stopping(run_id=self.match.run_id, reason=reason, kill_at=kill_at, removed=removed)
        self._host.journal.write(stopping)
        if self._executing and not earlier and most_s != 0:
            self.send_signal(self.plan.soft_signal(cause))
        self.suspend(False)
        self._arm(stopping)

    def suspend(self, wanted: bool) -> None:
        self._suspension_wanted = wanted and not self._story.stopping
        if self._executing and self._suspension_wanted != self._suspended:
            self._suspended = self._suspension_wanted
            number = signal.SIGSTOP if self._suspended else signal.SIGCONT
            # Twice, for a child forked between the first search and its parent's stop.
            for _ in range(2):
                self.send_signal(number, to_all=True)
            self._report(ev.RunSuspended if self._suspended else ev.RunContinued)

    def send_signal(self, number: int, to_all: bool = False) -> None:
        self._host.keeper.send("signal", tag=self.tag, number=number, all=to_all)

    def measure(self, pids: list[int]) -> None:
        self._meter.sample(pids)
        if usage := self._meter.news(time.monotonic() - self._story.taken_up.monotonic_s):
            self._report(ev.RunMeasured, usage=usage)

    async def _carry_out(self) -> None:
        plan, story = self.plan, self._story
        try:
            inherited = (
                await self._unless_stopped(self._inherited) if story.taken_up.order.environment else {}
            )
        except ObjectError as error:
            raise RunError(
                f"Cannot fetch the inherited environment: {error}", holds.TRANSFER_INPUT_ERROR
            ) from None
        if self._notices.empty():
            await self._prepare()
        while True:
            ended = await self._execute(story.count(ev.CheckpointSaved, ev.CheckpointFailed) + 1, inherited)
            status = ended["status"]
            if story.stopping:
                if not story.stopping.removed and not self._killed and await self._leaves_state(status):
                    await self._checkpoint(ended["time"])
                raise _StoppedError
            if status != plan.checkpoint_exit_code:
                break
            await self._checkpoint(ended["time"])
        outbox = await asyncio.to_thread(self._pack, status) if plan.transfers else None
        self.end(
            ev.RunExited,
            ended["time"],
            exit_code=status if status >= 0 else None,
            exit_signal=-status if status < 0 else None,
            outbox=outbox,
            packing_s=round(time.monotonic() - ended["time"], 6) if plan.transfers else 0.0,
        )

    async def _inherited(self) -> dict[str, str]:
        return await self._host.objects.environment(self._story.taken_up.order.environment)

    async def _prepare(self) -> None:
        plan = self.plan
        if os.path.exists(self.scratch.path):
            await self.scratch.delete()
        self.scratch.make(plan.job, plan.slot)
        input_bytes = 0
        if plan.needs_staging:
            cancelled = threading.Event()
            try:
                input_bytes = await self._unless_stopped(
                    lambda: asyncio.to_thread(inputs.copy_in, plan, cancelled)
                )
            finally:
                cancelled.set()
        if not self._story.count(ev.RunStaged):
            self._report(ev.RunStaged, input_bytes=input_bytes)
        if self.match.checkpoint:
            await self._unless_stopped(lambda: checkpoints.restore(plan, self._host.objects))
        if (start_time := plan.number("DeferralTime")) is not None:
            late_s, window_s = time.time() - start_time, plan.number("DeferralWindow") or 0
            if late_s > window_s + DEFERRAL_SLACK_S and not self.match.checkpoint:
                reason = f"Job missed its execution time by {late_s:.0f} s; its window is {window_s:g} s"
                raise RunError(reason, holds.MISSED_DEFERRED_EXECUTION_TIME)
            while (early_s := start_time - time.time()) > 0:
                await self._unless_stopped(lambda: asyncio.sleep(early_s))

    async def _execute(self, attempt: int, inherited: dict[str, str]) -> Message:
        """Start the job's process, unless the keeper already has, and follow it to its exit."""
        story = self._story
        reported = story.count(ev.RunStarted, ev.RunRestarted) >= attempt
        if story.stopping and not reported:
            self.send_signal(signal.SIGKILL)
            raise _StoppedError
        order = self.plan.spawn_order(inherited, first_start=attempt == 1)
        if attempt == 1 and self._notices.empty():
            start_faults.check_script(self.plan, order)
        self._host.keeper.send("spawn", tag=self.tag, attempt=attempt, **order)
        self._executing = True
        while True:
            notice = await self._notices.get()
            if notice["attempt"] < attempt:
                continue
            if notice.get("step") == "lease" or notice.get("lease_ended"):
                raise _LeaseEndedError
            match notice["kind"]:
                case "failed":
                    raise start_faults.explain(self.plan, order, notice["step"], notice["errno"])
                case "started":
                    if not reported:
                        self._report(ev.RunStarted if attempt == 1 else ev.RunRestarted, notice["time"])
                        self._suspended = False
                    self.suspend(self._suspension_wanted)
                case "work" | "checkpoint":
                    self._report_if_new(
                        ev.WorkBegun if notice["kind"] == "work" else ev.CheckpointBegun, notice["time"]
                    )
                case "exited":
                    self._executing = False
                    self._meter.exited(notice)
                    if self.plan.container:
                        await asyncio.to_thread(self.plan.container.remove)
                    return notice

    async def _leaves_state(self, status: int) -> bool:
        """Whether a job that ended on the soft signal left files from which to resume."""
        plan = self.plan
        if status == plan.checkpoint_exit_code:
            return True
        # A job that has a checkpoint exit and died of the signal may have been half way through writing one.
        if not plan.saves_on_eviction or (status < 0 and plan.checkpoint_exit_code is not None):
            return False
        return bool(await asyncio.to_thread(checkpoints.state_files, plan))

    async def _checkpoint(self, exit_time: float) -> None:
        self._report_if_new(ev.CheckpointBegun, exit_time)
        number = self._story.count(ev.CheckpointSaved, ev.CheckpointFailed) + 1
        try:
            self._report(
                ev.CheckpointSaved, checkpoint=await checkpoints.save(self.plan, number, self._host.objects)
            )
        except (ObjectError, OSError) as error:
            self._report(ev.CheckpointFailed, reason=f"cannot store the checkpoint: {error}")
        except IncompleteCheckpointError as error:
            self._report(ev.CheckpointFailed, reason=str(error))
            results = [
                each
                for each in self._story.reports
                if isinstance(each, ev.CheckpointSaved | ev.CheckpointFailed)
            ]
            recent = results[-MAX_INCOMPLETE_CHECKPOINTS:]
            if sum(isinstance(each, ev.CheckpointFailed) for each in recent) == MAX_INCOMPLETE_CHECKPOINTS:
                reason = f"The job failed to checkpoint {MAX_INCOMPLETE_CHECKPOINTS} times in a row: {error}"
                raise RunError(reason, holds.FAILED_TO_CHECKPOINT, -1) from None

    def _pack(self, status: int) -> str | None:
        self._meter.disk_kb = max(self._meter.disk_kb, -(-self.scratch.size_bytes() // 1024))
        try:
            return outputs.pack(self.plan, status)
        except OSError as error:
            raise RunError(
                f"Cannot collect the job's outputs: {error}", holds.TRANSFER_OUTPUT_ERROR, error.errno
            ) from None

    async def _unless_stopped(self, work: Callable[[], Awaitable[T]]) -> T:
        task, stop = asyncio.ensure_future(work()), asyncio.ensure_future(self._stop_asked.wait())
        try:
            # A run whose process the keeper already has must be followed to its exit, stopped or not.
            await asyncio.wait(
                [task, stop] if self._notices.empty() else [task], return_when=asyncio.FIRST_COMPLETED
            )
            if not task.done():
                raise _StoppedError
            return task.result()
        finally:
            task.cancel()
            stop.cancel()

    def _grace_s(self, removed: bool) -> float:
        settings, plan = self._host.settings, self.plan
        if (asked_s := plan.number("JobMaxVacateTime")) is not None:
            return min(max(0.0, asked_s), max(settings.checkpoint_grace, settings.kill_grace))
        saves_state = plan.saves_on_eviction or plan.checkpoint_exit_code is not None
        return settings.checkpoint_grace if saves_state and not removed else settings.kill_grace

    def _arm(self, stopping: Stopping) -> None:
        self._stop_asked.set()
        if self._kill_timer:
            self._kill_timer.cancel()
        delay_s = max(0.0, stopping.kill_at - time.monotonic())
        self._kill_timer = asyncio.get_running_loop().call_later(delay_s, self._kill)

    def _kill(self) -> None:
        if self._executing:
            self._killed = True
        self.send_signal(signal.SIGKILL)

    def _report_if_new(self, kind: type[ev.Report], moment: float) -> None:
        """The keeper tells a restarted worker everything again."""
        phases = (
            report for report in reversed(self._story.reports) if not isinstance(report, ev.RunMeasured)
        )
        last = next(phases)
        if (
            not isinstance(last, kind)
            and round(moment - self._story.taken_up.monotonic_s, 6) >= last.elapsed_s
        ):
            self._report(kind, moment)

    def _report(self, kind: type[ev.Report], moment: float | None = None, **fields: Any) -> None:
        elapsed_s = round((moment or time.monotonic()) - self._story.taken_up.monotonic_s, 6)
        with contextlib.suppress(IndexError):
            elapsed_s = max(elapsed_s, self._story.reports[-1].elapsed_s)
        if "reason" in fields:
            fields["reason"] = fields["reason"][:MAX_REASON_CHARS].encode(errors="replace").decode()
        self._host.report(kind, self.match.run_id, elapsed_s=elapsed_s, **fields)
