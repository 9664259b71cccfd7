"""Stopping, suspending and signalling a run. What is decided goes to the journal before it is done."""

import asyncio
import contextlib
import signal
import time
from functools import cached_property

from roost.events import models as ev
from roost.formats import submit
from roost.services.worker.journal import Exceeded, MachineSuspension, Stopping
from roost.services.worker.live_run import LiveRun
from roost.services.worker.process import hooks


class Steering:
    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._story = story = run.story
        self.stop_asked = asyncio.Event()
        self.has_killed = False
        self.eviction_hook: asyncio.Task[None] | None = None
        self.is_frozen = story.count(ev.RunSuspended) > story.count(ev.RunContinued)
        self._suspended_by_user = self.is_frozen and not story.suspended_by_machine
        self._kill_timer: asyncio.TimerHandle | None = None
        self._checkpoint_asked_s = 0.0

    def carry_on(self) -> None:
        """With a stop that an earlier worker began."""
        if stopping := self._story.stopping:
            self._arm(stopping)

    def close(self) -> None:
        for pending in (self._kill_timer, self.eviction_hook):
            if pending:
                pending.cancel()

    def stop(
        self,
        reason: str,
        cause: str,
        most_s: float | None = None,
        checkpoint_first: bool = False,
        used_memory_mb: int | None = None,
    ) -> None:
        """Tell the job to stop, and kill it if it is still there after its grace."""
        run, earlier = self._run, self._story.stopping
        if run.has_ended or (earlier and earlier.exceeded):
            return
        number, kill_at, hook_s = None, time.monotonic(), 0.0
        if run.is_executing and most_s != 0:
            number = run.plan.soft_signal(cause)
            if checkpoint_first and run.plan.checkpoint_exit_code is not None:
                # With neither signal to answer, it is left to reach its next checkpoint.
                number = self.checkpoint_signal or (number if _catches(run.pid, number) else None)
            settings = run.host.settings.hooks
            hook_s = settings.timeout if settings.before_eviction and cause != "finished" else 0.0
        grace_s = self._grace_s(cause) if run.is_executing else 0.0
        latest = kill_at + (hook_s + grace_s if most_s is None else min(hook_s + grace_s, most_s))
        stopping = Stopping(
            run_id=run.match.run_id,
            reason=reason,
            kill_at=latest,
            asked_at=earlier.asked_at if earlier else kill_at,
            removed=cause == "removed",
            finished=cause == "finished",
            used_memory_mb=used_memory_mb or (earlier.used_memory_mb if earlier else None),
            signal=number,
            runs_on=run.is_executing and most_s != 0 and (number is None or hook_s > 0),
            grace_after_hook_s=grace_s if hook_s else None,
        )
        if earlier:
            # Orders are repeated. A later one can only hasten the kill, or signal a job that had no signal.
            hurries = earlier.runs_on and earlier.signal is None and number is not None
            if earlier.kill_at <= latest and not hurries and earlier.finished >= stopping.finished:
                return
            awaits_hook = earlier.grace_after_hook_s is not None
            stopping = stopping.model_copy(
                update={
                    "kill_at": min(earlier.kill_at, latest),
                    "signal": number if hurries else earlier.signal,
                    "runs_on": earlier.runs_on and most_s != 0 and (awaits_hook or not hurries),
                    "grace_after_hook_s": earlier.grace_after_hook_s,
                }
            )
        self._begin(stopping)

    def evict(self, reason: str, most_s: float | None = None) -> None:
        """For the machine's own reasons, which do not wait for a job's next checkpoint."""
        self.stop(reason, "evicted", most_s, self._run.is_executing and self.checkpoint_signal is not None)

    def evict_for_memory(self, reason: str, used_mb: int, grace_s: float) -> None:
        """The grace is only for a job that can save its state. A stop under way is hastened."""
        earlier = self._story.stopping
        cause = (
            "removed" if earlier and earlier.removed else "finished" if earlier and earlier.finished else ""
        )
        most_s = grace_s if self._saves_state and not cause else 0
        self.stop(reason, cause or "evicted", most_s, self.checkpoint_signal is not None, used_mb)

    def kill_for(self, exceeded: Exceeded, reason: str) -> None:
        if not (self._story.stopping and self._story.stopping.exceeded):
            run_id, now = self._run.match.run_id, time.monotonic()
            self._begin(Stopping(run_id=run_id, reason=reason, kill_at=now, removed=False, exceeded=exceeded))

    def suspend(self, wanted: bool) -> None:
        was_wanted, self._suspended_by_user = self._suspended_by_user, wanted
        stays_frozen = self.is_frozen and self._story.suspended_by_machine and not self._story.stopping
        if was_wanted and not wanted and stays_frozen and self._run.is_executing:
            # The scheduler must learn that the machine's policy is why.
            self._run.report(ev.RunContinued)
            self._run.report(ev.RunSuspended, by_machine=True)
        self.settle()

    def suspend_for_machine(self, wanted: bool) -> None:
        self._run.host.journal.write(MachineSuspension(run_id=self._run.match.run_id, wanted=wanted))
        self.settle()

    def settle(self) -> None:
        """Keep the processes frozen while either the scheduler or the machine's policy wants that."""
        wanted = (self._suspended_by_user or self._story.suspended_by_machine) and not self._story.stopping
        if self._run.is_executing and wanted != self.is_frozen:
            self.is_frozen = wanted
            # Twice, for a child forked between the first search and its parent's stop.
            for _ in range(2):
                self._run.send_signal(signal.SIGSTOP if wanted else signal.SIGCONT, to_all=True)
            if wanted:
                self._run.report(ev.RunSuspended, by_machine=not self._suspended_by_user)
            else:
                self._run.report(ev.RunContinued)

    @cached_property
    def checkpoint_signal(self) -> int | None:
        """None for a job that could not answer it with a checkpoint exit."""
        plan = self._run.plan
        value = plan.job.evaluate("CheckpointSig")
        if plan.checkpoint_exit_code is None or not isinstance(value, int | str):
            return None
        try:
            return submit.signal_number(value)
        except ValueError:
            return None

    def ask_for_checkpoint_if_due(self) -> None:
        if self.checkpoint_signal is None or self.is_frozen or self._story.stopping:
            return
        interval_s, times = self._run.plan.number("CheckpointInterval") or 0, self._run.times()
        if 0 < interval_s <= min(times.since_restart_s, times.running_s - self._checkpoint_asked_s):
            self._checkpoint_asked_s = times.running_s
            self._run.send_signal(self.checkpoint_signal)

    def _begin(self, stopping: Stopping) -> None:
        earlier = self._story.stopping
        self._run.host.journal.write(stopping)
        if stopping.signal and not stopping.runs_on and (earlier is None or earlier.runs_on):
            self._run.send_signal(stopping.signal)
        self.settle()
        self._arm(stopping)

    def _arm(self, stopping: Stopping) -> None:
        self.stop_asked.set()
        if self._kill_timer:
            self._kill_timer.cancel()
        delay_s = max(0.0, stopping.kill_at - time.monotonic())
        self._kill_timer = asyncio.get_running_loop().call_later(delay_s, self._kill)
        if stopping.grace_after_hook_s is not None and not self.eviction_hook:
            self.eviction_hook = asyncio.create_task(self._signal_after_hook(stopping.reason))

    async def _signal_after_hook(self, reason: str) -> None:
        await hooks.call(self._run, "before_eviction", ROOST_REASON=reason)
        stopping = self._story.stopping
        if stopping and stopping.grace_after_hook_s is not None and self._run.is_executing:
            kill_at = min(stopping.kill_at, time.monotonic() + stopping.grace_after_hook_s)
            runs_on = stopping.runs_on and stopping.signal is None
            self._begin(
                stopping.model_copy(
                    update={"kill_at": kill_at, "runs_on": runs_on, "grace_after_hook_s": None}
                )
            )

    def _kill(self) -> None:
        self.has_killed |= self._run.is_executing
        self._run.send_signal(signal.SIGKILL)

    @property
    def _saves_state(self) -> bool:
        return self._run.plan.saves_on_eviction or self._run.plan.checkpoint_exit_code is not None

    def _grace_s(self, cause: str) -> float:
        settings, plan = self._run.host.settings, self._run.plan
        if (asked_s := plan.number("JobMaxVacateTime")) is not None:
            return min(max(0.0, asked_s), max(settings.checkpoint_grace, settings.kill_grace))
        resumes = cause not in ("removed", "finished")
        return settings.checkpoint_grace if self._saves_state and resumes else settings.kill_grace


def _catches(pid: int | None, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return bool(int(status.read().partition(b"\nSigCgt:")[2].split()[0], 16) >> (number - 1) & 1)
    return False
