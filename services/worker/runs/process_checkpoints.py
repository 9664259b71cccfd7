"""When a job's processes are saved. It is work beside the phase `executing`, so a failure changes nothing."""

from roost.events import models as ev
from roost.services.worker.runs.run import Run


def begin_if_due(run: Run) -> None:
    if not (run.plan.saves_process and run.is_executing and run.record.count(ev.RunStarted)):
        return
    if is_under_way(run) or run.is_frozen or run.was_killed:
        return
    if stop := run.stopping:
        is_due = stop.saves_process and stop.grace_after_hook_s is None
    else:
        is_due = 0 < (run.plan.number("CheckpointInterval") or 0) <= run.times().since_restart_s
    if is_due:
        # An earlier worker may have begun it.
        if not isinstance(run.record.last(ev.CheckpointBegun, *_ENDS), ev.CheckpointBegun):
            run.report(ev.CheckpointBegun)
        run.do("last_image" if stop else "image", run.record.count(*_ENDS) + 1)


def is_under_way(run: Run) -> bool:
    return "image" in run.pending or "last_image" in run.pending


def report(run: Run, outcome: ev.Checkpoint | str | Exception) -> None:
    if isinstance(outcome, ev.Checkpoint):
        run.report(ev.CheckpointSaved, checkpoint=outcome)
    else:
        run.report(ev.CheckpointFailed, reason=str(outcome))


_ENDS = (ev.CheckpointSaved, ev.CheckpointFailed)
