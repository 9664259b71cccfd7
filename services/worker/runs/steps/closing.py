"""Once the scheduler has closed a run: what its machine keeps of it."""

from roost.events import models as ev
from roost.services.worker.runs.records import Closed
from roost.services.worker.runs.run import Keep, Keeping, Run, Sent, ToKeeper
from roost.services.worker.runs.steps import concluding


def close(run: Run, closed: ev.RunClosed | None) -> None:
    """Without `closed`, the order was lost, so how it was closed is not known."""
    run.keeping, effects = _what_to_keep(run, closed), run.worker.effects
    if run.keeping:
        # Before the journal forgets the run, or a crash would leave its folder to be deleted.
        effects.append(Keep(run))
    run.cancel(*run.pending)
    effects.append(ToKeeper({"do": "forget", "tag": run.tag}))
    run.worker.write(Closed(run_id=run.id))
    if run.is_executing or run.owes_after_run or run.keeping == "unsent":
        run.enter("abandoned", run.is_executing, run.owes_after_run, run.keeping == "unsent")
    else:
        clean_up(run, None)


def _what_to_keep(run: Run, closed: ev.RunClosed | None) -> Keeping | None:
    if not run.record.has_ended:
        return "unsent" if run.record.count(ev.RunStarted) else None
    if run.record.has_outbox and (closed is None or closed.keeps_outputs):
        return "unsent" if closed and closed.outcome == "removed" else "undelivered"
    if run.record.count(ev.FilesKept):
        return "left behind"
    # A run that was lost with its keeper is reported at once, before anything has looked at its files.
    is_unseen = not run.sent and run.record.count(ev.RunLost, ev.RunFailed) and not run.record.has_outbox
    # Its program may have started, and the keeper have died before it said so.
    may_have_run = run.record.count(ev.RunStaged, ev.RunStarted)
    return "unsent" if is_unseen and may_have_run and run.plan.transfers else None


def clean_up(run: Run, kept: Sent | None) -> None:
    concluding.report_kept(run, kept, None)
    if run.keeping == "unsent":
        run.keeping = "left behind" if kept and kept.left_behind.files else None
    run.enter("closed", run.keeping, bool(run.worker.queues))
