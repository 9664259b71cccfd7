"""One run, from the order to its final report.

Every step can be repeated. A restarted worker runs the same coroutine again, and the run's reports so far,
with what the keeper remembers, tell it which steps are done.
"""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, TypeVar, TypeVarTuple

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.formats.errors import FormatError
from roost.services.runtime import tracing
from roost.services.runtime.objects import ObjectError
from roost.services.worker.files import checkpoints
from roost.services.worker.files.carrying import Carrier
from roost.services.worker.files.checkpoints import IncompleteCheckpointError
from roost.services.worker.files.sending import Ending, Sender
from roost.services.worker.journal import JournalError, Story
from roost.services.worker.live_run import Host, LiveRun
from roost.services.worker.plan import RunError
from roost.services.worker.process import hooks, limits, start_faults, starting
from roost.services.worker.process.keeper import Message
from roost.services.worker.process.limits import Limits
from roost.services.worker.process.watching import Watch
from roost.services.worker.steering import Steering

MAX_INCOMPLETE_CHECKPOINTS = 3
# A deferral time is whole seconds, and starting takes a moment.
DEFERRAL_SLACK_S = 2

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

logger = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


class _LeaseEndedError(Exception):
    """Its argument is when the process was killed, which may be long before a worker hears of it."""


class Runner:
    def __init__(self, host: Host, story: Story) -> None:
        self._host = host
        self._story = story
        self.live = LiveRun(host, story)
        self.steering = Steering(self.live)
        self.owes_after_run = bool(host.settings.hooks.after_run) and not self.live.has_ended
        self._notices: asyncio.Queue[Message] = asyncio.Queue()

    # These are made on demand, so that a short, plain job never pays for them.
    @cached_property
    def limits(self) -> Limits:
        return Limits(self.live)

    @cached_property
    def watch(self) -> Watch:
        return Watch(self.live, self.steering, self.limits)

    @cached_property
    def carrier(self) -> Carrier:
        return Carrier(self.live)

    @cached_property
    def cleared(self) -> asyncio.Event:
        """Set once every rank of its parallel job is staged."""
        return asyncio.Event()

    def notice(self, notice: Message) -> None:
        self._notices.put_nowait(notice)

    def recall(self, notice: Message) -> None:
        """Take a notice from before this worker began. An order may come before `run` has read it."""
        self.live.is_executing = notice["kind"] not in ("exited", "failed") and not self.live.has_ended
        self.notice(notice)

    async def run(self) -> None:
        if self.live.has_ended:
            return
        tracing.current_job.set(self.live.match.run_id[:2])
        if not self._story.reports:
            self.live.report(ev.RunAccepted, self._story.taken_up.monotonic_s)
        self.steering.carry_on()
        try:
            kind, fields = await self._ending()
            self.live.is_executing = False
            fields["moment"] = fields.get("moment") or time.monotonic()
            if self._story.count(ev.RunStarted):
                kind, fields = await Sender(self.live, self.carrier).conclude(kind, fields)
            if self.steering.eviction_hook:
                await self.steering.eviction_hook
            if self.owes_after_run:
                await self.call_after_run(kind, fields)
            if kind is ev.RunExited and self.live.plan.transfers:
                fields["packing_s"] = round(time.monotonic() - fields["moment"], 6)
            self.end(kind, **fields)
        finally:
            self.steering.close()

    async def keep_all(self) -> bool:
        """For a run that was closed before its files could land. False if it made none."""
        return self.live.plan.transfers and await Sender(self.live, self.carrier).keep_all()

    def end(self, kind: type[ev.FinalReport], moment: float | None = None, **fields: Any) -> None:
        self.live.is_executing = False
        self.live.report(kind, moment, usage=self.live.meter.usage, **fields)

    async def _ending(self) -> Ending:
        try:
            async with self.carrier.streaming() if self.live.plan.is_remote else contextlib.nullcontext():
                return ev.RunExited, await self._carry_out()
        except _StoppedError:
            stopping = self._story.stopping
            assert stopping
            if exceeded := stopping.exceeded:
                codes = {"code": holds.JOB_OUT_OF_RESOURCES, "subcode": limits.SUBCODES[exceeded]}
                return ev.RunFailed, {"reason": stopping.reason, "exceeded": exceeded, **codes}
            return ev.RunEvicted, {"reason": stopping.reason, "used_memory_mb": stopping.used_memory_mb}
        except JournalError:
            raise
        except _LeaseEndedError as error:
            reason = "the scheduler was silent for longer than the lease"
            return ev.RunLost, {"reason": reason, "moment": error.args[0]}
        except RunError as error:
            return ev.RunFailed, {
                "reason": str(error),
                "code": error.code,
                "subcode": error.subcode,
                "checkpoint_unusable": error.checkpoint_unusable,
            }
        except Exception as error:
            # One odd job must not take down the worker, which would meet it again after every restart.
            if not isinstance(error, OSError | FormatError | RefusedError):
                logger.exception("run %s failed", self.live.match.run_id)
            self.live.send_signal(signal.SIGKILL)
            return ev.RunFailed, {
                "reason": f"Cannot run the job: {error}",
                "code": holds.FAILED_TO_CREATE_PROCESS,
                "subcode": getattr(error, "errno", None) or 0,
            }

    async def call_after_run(self, kind: type[ev.FinalReport], fields: dict[str, Any]) -> None:
        told = {name: fields.get(name) for name in ("exit_code", "exit_signal", "reason")}
        told["outcome"] = kind.__name__.removeprefix("Run").lower()
        variables = {f"ROOST_{name.upper()}": str(value) for name, value in told.items() if value is not None}
        try:
            await hooks.call(self.live, "after_run", **variables)
        except Exception as error:
            # As for a job whose ad cannot be worked out, which came to no hook before its run either.
            logger.warning("no after_run hook for run %s: %r", self.live.match.run_id, error)
        self.owes_after_run = False

    async def _carry_out(self) -> dict[str, Any]:
        """The fields of the report of its exit."""
        plan, story = self.live.plan, self._story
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
            status, stopping, killed = ended["status"], story.stopping, self.steering.has_killed
            is_an_exit = status >= 0 and status != plan.checkpoint_exit_code
            if stopping and (stopping.finished or (is_an_exit and ended["time"] < stopping.asked_at)):
                break
            if stopping and (killed or not stopping.runs_on or status == plan.checkpoint_exit_code):
                resumes = not (stopping.removed or stopping.exceeded or killed)
                if resumes and await self._leaves_state(status):
                    await self._checkpoint(ended["time"])
                raise _StoppedError
            if status != plan.checkpoint_exit_code:
                break
            await self._checkpoint(ended["time"])
        return {
            "moment": ended["time"],
            "exit_code": status if status >= 0 else None,
            "exit_signal": -status if status < 0 else None,
        }

    async def _inherited(self) -> dict[str, str]:
        return await self._host.courier.objects.environment(self._story.taken_up.order.environment)

    async def _prepare(self) -> None:
        plan = self.live.plan
        await self._host.scratch_space.admit(plan.owner)
        spare = self._host.scratch_space.take_spare()
        plan.copies_executable = await self._briefly(starting.make_scratch, plan, spare)
        input_bytes = await self._unless_stopped(self.carrier.bring_inputs) if plan.needs_staging else 0
        if self._host.settings.hooks.before_run:
            await self._unless_stopped(lambda: hooks.call(self.live, "before_run"))
        if not self._story.count(ev.RunStaged):
            self.live.report(ev.RunStaged, input_bytes=input_bytes)
        if self.live.match.checkpoint:
            await self._unless_stopped(self.carrier.restore_checkpoint)
        if (start_time := plan.number("DeferralTime")) is not None:
            late_s, window_s = time.time() - start_time, plan.number("DeferralWindow") or 0
            if late_s > window_s + DEFERRAL_SLACK_S and not self.live.match.checkpoint:
                reason = f"Job missed its execution time by {late_s:.0f} s; its window is {window_s:g} s"
                raise RunError(reason, holds.MISSED_DEFERRED_EXECUTION_TIME)
            while (early_s := start_time - time.time()) > 0:
                await self._unless_stopped(lambda: asyncio.sleep(early_s))
        if self.live.match.hosts:
            await self._unless_stopped(self.cleared.wait)

    async def _execute(self, attempt: int, inherited: dict[str, str]) -> Message:
        """Start the job's process, unless the keeper already has, and follow it to its exit."""
        story = self._story
        reported = story.count(ev.RunStarted, ev.RunRestarted) >= attempt
        plan, deputies, order = self.live.plan, self._host.deputies, {}
        if reported or not story.stopping:
            is_new = self._notices.empty()
            order = await self._briefly(starting.spawn_order, plan, inherited, attempt == 1, is_new)
            if account := await deputies.account_of(plan.owner):
                order["account"] = account.ids
                order |= {"passwd": self._host.scratch_space.passwd_for(account)} if account.is_spare else {}
        if story.stopping and not reported:
            self.live.send_signal(signal.SIGKILL)
            raise _StoppedError
        if story.taken_up.cgroup_parent and not reported:
            order["cgroup"] = self.limits.confine()
        self._host.keeper.send("spawn", tag=self.live.tag, attempt=attempt, **order)
        self.live.is_executing = True
        while True:
            notice = await self._notices.get()
            if notice["attempt"] < attempt:
                continue
            if notice.get("step") == "lease" or notice.get("lease_ended"):
                raise _LeaseEndedError(notice.get("time"))
            match notice["kind"]:
                case "failed":
                    self.live.is_executing = False
                    await self._briefly(start_faults.explain, plan, order, notice["step"], notice["errno"])
                case "started":
                    if not reported:
                        self.live.report(ev.RunStarted if attempt == 1 else ev.RunRestarted, notice["time"])
                        self.steering.is_frozen = False
                    self.live.pid = notice.get("pid")
                    self._note(
                        "runs %.200s as process %s in %s", order["argv"][0], self.live.pid, order["cwd"]
                    )
                    self.steering.settle()
                case "work" | "checkpoint":
                    self._report_if_new(
                        ev.WorkBegun if notice["kind"] == "work" else ev.CheckpointBegun, notice["time"]
                    )
                case "exited":
                    self.live.is_executing = False
                    self.live.meter.exited(notice)
                    self._note(
                        "process %s and all its children are gone: status %d", self.live.pid, notice["status"]
                    )
                    if "leftovers" in notice:
                        self._report_leftovers(notice)
                    if story.taken_up.cgroup_parent and (breach := self.limits.killed_by_kernel()):
                        self.steering.kill_for(*breach)
                    if plan.image:
                        await deputies.call(plan.owner, starting.remove_container, plan)
                    return notice

    async def _leaves_state(self, status: int) -> bool:
        """Whether a job that ended on the soft signal left files from which to resume."""
        plan = self.live.plan
        if status == plan.checkpoint_exit_code:
            return True
        # A job that has a checkpoint exit and died of the signal may have been half way through writing one.
        if not plan.saves_on_eviction or (status < 0 and plan.checkpoint_exit_code is not None):
            return False
        return bool(await self._host.deputies.call(plan.owner, checkpoints.state_files, plan))

    async def _checkpoint(self, exit_time: float) -> None:
        self._report_if_new(ev.CheckpointBegun, exit_time)
        number = self._story.count(ev.CheckpointSaved, ev.CheckpointFailed) + 1
        try:
            self.live.report(ev.CheckpointSaved, checkpoint=await self.carrier.save_checkpoint(number))
        except (ObjectError, OSError) as error:
            self.live.report(ev.CheckpointFailed, reason=f"cannot store the checkpoint: {error}")
        except IncompleteCheckpointError as error:
            self.live.report(ev.CheckpointFailed, reason=str(error))
            results = [
                each
                for each in self._story.reports
                if isinstance(each, ev.CheckpointSaved | ev.CheckpointFailed)
            ]
            recent = results[-MAX_INCOMPLETE_CHECKPOINTS:]
            if sum(isinstance(each, ev.CheckpointFailed) for each in recent) == MAX_INCOMPLETE_CHECKPOINTS:
                reason = f"The job failed to checkpoint {MAX_INCOMPLETE_CHECKPOINTS} times in a row: {error}"
                raise RunError(reason, holds.FAILED_TO_CHECKPOINT, -1) from None

    async def _briefly(self, function: Callable[[*Arguments], T], *args: *Arguments) -> T:
        """As the job's owner. Without deputies it is done on the spot, as a thread would cost more."""
        if not self._host.deputies.are_processes:
            return function(*args)
        return await self._unless_stopped(lambda: self._host.deputies.call(self.live.owner, function, *args))

    async def _unless_stopped(self, work: Callable[[], Awaitable[T]]) -> T:
        task, stop = asyncio.ensure_future(work()), asyncio.ensure_future(self.steering.stop_asked.wait())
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

    def _note(self, template: str, *values: object) -> None:
        tracing.note(self.live.match.cluster, self.live.match.proc, template, *values)

    def _report_leftovers(self, notice: Message) -> None:
        """Once for each start, though a restarted worker hears of them again."""
        kinds = (ev.RunStarted, ev.RunRestarted, ev.LeftoversKilled)
        last = next(report for report in reversed(self._story.reports) if isinstance(report, kinds))
        if not isinstance(last, ev.LeftoversKilled) and not self.steering.has_killed:
            self.live.report(ev.LeftoversKilled, notice["time"], **notice["leftovers"])

    def _report_if_new(self, kind: type[ev.Report], moment: float) -> None:
        """The keeper tells a restarted worker everything again."""
        asides = (ev.RunMeasured, ev.LeftoversKilled, ev.RunHealthy, ev.RunUnhealthy)
        last = next(report for report in reversed(self._story.reports) if not isinstance(report, asides))
        if not isinstance(last, kind) and self.live.elapsed_s(moment) >= last.elapsed_s:
            self.live.report(kind, moment)
