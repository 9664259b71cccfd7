"""Where a run begins, and which step follows each piece of work that the shell has done."""

from collections.abc import Callable, Iterable
from typing import Any

from roost.events import models as ev
from roost.services.worker.runs import health, limits, stopping
from roost.services.worker.runs.phases import Work
from roost.services.worker.runs.run import Notice, Run
from roost.services.worker.runs.steps import closing, concluding, executing, preparing


def begin(run: Run, notices: Iterable[Notice] = ()) -> None:
    """The notices are from before this worker began."""
    if run.record.has_ended:
        return
    if not run.record.reports:
        run.report(ev.RunAccepted, run.record.taken_up.monotonic_s)
    stopping.arm(run)
    health.begin(run)
    for notice in notices:
        executing.hear(run, notice)
    health.withdraw(run)
    concluding.heed_stop(run)
    if run.phase == "taken_up" and run.attempt == 1:
        run.enter("staging")
    elif run.phase == "taken_up" and run.earlier_exit_status is None:
        run.enter("starting")
    elif run.phase == "taken_up":
        preparing.exit_as_before(run)


def done(run: Run, work: Work, result: Any, error: Exception | None) -> None:
    if work in run.pending:
        run.pending.remove(work)
        if error is None:
            _AFTER[work](run, result)
        else:
            _AFTER_ERROR.get(work, concluding.fail)(run, error)


def _pass_over(run: Run, _: object) -> None:
    pass


def _end_the_worker(run: Run, error: Exception) -> None:
    raise error


_AFTER: dict[Work, Callable[[Run, Any], None]] = {
    "staging": preparing.staged,
    "restoring": preparing.restored,
    "deferred": preparing.start_when_due,
    "starting": preparing.spawn,
    "reaping": executing.judge_exit,
    "finding_state": executing.checkpoint_if,
    "checkpointing": executing.checkpointed,
    "keeping_tails": concluding.see_to_files,
    "sending": concluding.outputs_sent,
    "salvaging": concluding.put_on_disk,
    "syncing": concluding.finish,
    "after_run": concluding.report_end,
    "abandoned": closing.clean_up,
    "closed": _pass_over,
    "kill_timer": stopping.kill,
    "removal_timer": concluding.outputs_sent,
    "health_timer": health.check_if_running,
    "health_check": health.checked,
    "eviction_hook": concluding.eviction_hook_ended,
    "image": stopping.after_image,
    "last_image": stopping.after_last_image,
    "relay": _pass_over,
    "scratch_walk": limits.scratch_walked,
    "stream_look": limits.streams_seen,
    "series_recall": limits.series_recalled,
}
# An error in any other work fails the run.
_AFTER_ERROR: dict[Work, Callable[[Run, Exception], None]] = {
    "checkpointing": executing.checkpoint_failed,
    "image": stopping.after_image,
    "last_image": stopping.after_last_image,
    "keeping_tails": concluding.see_to_files,
    "sending": concluding.sending_failed,
    "syncing": concluding.sync_failed,
    "eviction_hook": concluding.eviction_hook_ended,
    **dict.fromkeys(("health_check", "relay", "scratch_walk", "stream_look", "series_recall"), _pass_over),
    **dict.fromkeys(("salvaging", "after_run", "abandoned", "closed"), _end_the_worker),
}
