"""Stopping, suspending and signalling a run. What is decided goes to the journal before it is done."""

import signal

from roost.events import models as ev
from roost.services.worker.runs import health, process_checkpoints
from roost.services.worker.runs.records import Exceeded, MachineSuspension, Stopping
from roost.services.worker.runs.run import Run


def stop(
    run: Run,
    reason: str,
    cause: str,
    most_s: float | None = None,
    checkpoint_first: bool = False,
    used_memory_mb: int | None = None,
) -> None:
    """Tell the job to stop, and kill it if it is still there after its grace."""
    earlier, now, hooks = run.stopping, run.worker.now.monotonic, run.worker.settings.hooks
    if run.record.has_ended or (earlier and earlier.exceeded):
        return
    if cause == "removed" and not run.plan.flag("WantGracefulRemoval", True):
        most_s = 0
    if run.is_executing and run.plan.saves_process and not run.record.count(ev.RunStarted):
        most_s = 0  # It is still being started or restored, and so has nothing to save.
    number, hook_s, saves_process = None, 0.0, False
    if run.is_executing and most_s != 0:
        saves_process = run.plan.saves_process and (
            cause == "evicted" or (checkpoint_first and cause == "held")
        )
        number = run.plan.soft_signal(cause)
        if checkpoint_first and run.plan.checkpoint_exit_code is not None:
            # With neither signal to answer, it is left to reach its next checkpoint.
            number = run.plan.checkpoint_signal or (
                number if run.worker.machine.catches(run.pid, number) else None
            )
        hook_s = hooks.timeout if hooks.before_eviction and cause != "finished" else 0.0
    grace_s = _grace_s(run, cause) if run.is_executing else 0.0
    latest = now + (hook_s + grace_s if most_s is None else min(hook_s + grace_s, most_s))
    stopping = Stopping(
        run_id=run.id,
        reason=reason,
        kill_at=latest,
        asked_at=earlier.asked_at if earlier else now,
        removed=cause == "removed",
        finished=cause == "finished",
        used_memory_mb=used_memory_mb or (earlier.used_memory_mb if earlier else None),
        signal=number,
        runs_on=run.is_executing and most_s != 0 and (number is None or hook_s > 0 or saves_process),
        saves_process=saves_process,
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
                "saves_process": earlier.saves_process,
                "grace_after_hook_s": earlier.grace_after_hook_s,
            }
        )
    _begin(run, stopping)


def evict(run: Run, reason: str, most_s: float | None = None) -> None:
    """For the machine's own reasons, which do not wait for a job's next checkpoint."""
    stop(run, reason, "evicted", most_s, run.is_executing and run.plan.checkpoint_signal is not None)


def evict_for_memory(run: Run, reason: str, used_mb: int, grace_s: float) -> None:
    """The grace is only for a job that can save its state. A stop under way is hastened."""
    earlier = run.stopping
    cause = "removed" if earlier and earlier.removed else "finished" if earlier and earlier.finished else ""
    most_s = grace_s if run.plan.saves_state and not cause else 0
    stop(run, reason, cause or "evicted", most_s, run.plan.checkpoint_signal is not None, used_mb)


def kill_for(run: Run, exceeded: Exceeded, reason: str) -> None:
    if not (run.stopping and run.stopping.exceeded):
        now = run.worker.now.monotonic
        _begin(run, Stopping(run_id=run.id, reason=reason, kill_at=now, removed=False, exceeded=exceeded))


def suspend(run: Run, wanted: bool) -> None:
    was_wanted, run.suspended_by_user = run.suspended_by_user, wanted
    stays_frozen = run.is_frozen and run.record.suspended_by_machine and not run.stopping
    if was_wanted and not wanted and stays_frozen and run.is_executing:
        # The scheduler must learn that the machine's policy is why.
        run.report(ev.RunContinued)
        run.report(ev.RunSuspended, by_machine=True)
    settle(run)


def suspend_for_machine(run: Run, wanted: bool) -> None:
    run.worker.write(MachineSuspension(run_id=run.id, wanted=wanted))
    settle(run)


def settle(run: Run) -> None:
    """Keep the processes frozen while either the scheduler or the machine's policy wants that."""
    wanted = (run.suspended_by_user or run.record.suspended_by_machine) and not run.stopping
    # An image must not catch the processes as they are being stopped.
    if run.is_executing and wanted != run.is_frozen and not process_checkpoints.is_under_way(run):
        run.is_frozen = wanted
        # Twice, for a child forked between the first search and its parent's stop.
        for _ in range(2):
            run.signal(signal.SIGSTOP if wanted else signal.SIGCONT, to_all=True)
        if wanted:
            run.report(ev.RunSuspended, by_machine=not run.suspended_by_user)
        else:
            run.report(ev.RunContinued)


def after_image(run: Run, outcome: ev.Checkpoint | str | Exception) -> None:
    process_checkpoints.report(run, outcome)
    run.report(ev.RunRestarted)
    settle(run)
    process_checkpoints.begin_if_due(run)


def after_last_image(run: Run, outcome: ev.Checkpoint | str | Exception) -> None:
    process_checkpoints.report(run, outcome)
    assert run.stopping
    changes: dict[str, object] = {"saves_process": False, "runs_on": False}
    if isinstance(outcome, ev.Checkpoint):
        changes |= {"signal": None, "kill_at": run.worker.now.monotonic}
    else:
        run.report(ev.RunRestarted)
    _begin(run, run.stopping.model_copy(update=changes))


def ask_for_checkpoint_if_due(run: Run) -> None:
    process_checkpoints.begin_if_due(run)
    if run.plan.checkpoint_signal is None or run.is_frozen or run.stopping:
        return
    interval_s, times = run.plan.number("CheckpointInterval") or 0, run.times()
    if 0 < interval_s <= min(times.since_restart_s, times.running_s - run.checkpoint_asked_s):
        run.checkpoint_asked_s = times.running_s
        run.signal(run.plan.checkpoint_signal)


def arm(run: Run) -> None:
    """Also for a stop that an earlier worker began."""
    if stopping := run.stopping:
        run.do("kill_timer", max(0.0, stopping.kill_at - run.worker.now.monotonic))
        if stopping.grace_after_hook_s is not None and not run.has_called_eviction_hook:
            run.has_called_eviction_hook = True
            run.do("eviction_hook", stopping.reason)


def signal_after_hook(run: Run) -> None:
    if (stopping := run.stopping) and stopping.grace_after_hook_s is not None and run.is_executing:
        kill_at = min(stopping.kill_at, run.worker.now.monotonic + stopping.grace_after_hook_s)
        runs_on = stopping.runs_on and (stopping.signal is None or stopping.saves_process)
        _begin(
            run,
            stopping.model_copy(update={"kill_at": kill_at, "runs_on": runs_on, "grace_after_hook_s": None}),
        )


def kill(run: Run, _: None) -> None:
    run.was_killed |= run.is_executing
    run.signal(signal.SIGKILL)


def _begin(run: Run, stopping: Stopping) -> None:
    earlier = run.stopping
    run.worker.write(stopping)
    if stopping.signal and not stopping.runs_on and (earlier is None or earlier.runs_on):
        run.signal(stopping.signal)
    settle(run)
    arm(run)
    health.withdraw(run)
    if stopping.saves_process:
        process_checkpoints.begin_if_due(run)


def _grace_s(run: Run, cause: str) -> float:
    settings = run.worker.settings
    if (asked_s := run.plan.number("JobMaxVacateTime")) is not None:
        return min(max(0.0, asked_s), max(settings.checkpoint_grace, settings.kill_grace))
    resumes = cause not in ("removed", "finished")
    return settings.checkpoint_grace if run.plan.saves_state and resumes else settings.kill_grace
