"""A run's end. Its files are sent or kept, and put on disk, before the final report."""

import signal
from typing import Any

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.services.worker.plan import RunError, UploadError
from roost.services.worker.runs import limits, stopping
from roost.services.worker.runs.phases import PREPARING
from roost.services.worker.runs.run import Ending, Run, Sent

# The job's work is done, so only a removal cuts the sending of its outputs short, and only after this long.
REMOVAL_PATIENCE_S = 1.0


def heed_stop(run: Run) -> None:
    if run.stopping and run.phase in PREPARING:
        # An earlier worker may have had its process started, with no news of that yet.
        run.signal(signal.SIGKILL)
        stopped(run)
    elif (
        run.stopping
        and run.stopping.removed
        and run.phase == "sending"
        and "removal_timer" not in run.pending
    ):
        run.do("removal_timer", REMOVAL_PATIENCE_S)


def conclude_exit(run: Run) -> None:
    status = run.exit["status"]
    fields = {"exit_code": status} if status >= 0 else {"exit_signal": -status}
    conclude(run, Ending(ev.RunExited, fields, run.exit["time"]))


def stopped(run: Run) -> None:
    stop = run.stopping
    assert stop
    if stop.exceeded:
        codes = {"code": holds.JOB_OUT_OF_RESOURCES, "subcode": limits.SUBCODES.get(stop.exceeded, 0)}
        conclude(run, Ending(ev.RunFailed, {"reason": stop.reason, "exceeded": stop.exceeded, **codes}))
    else:
        conclude(run, Ending(ev.RunEvicted, {"reason": stop.reason, "used_memory_mb": stop.used_memory_mb}))


def fail(run: Run, error: Exception) -> None:
    """One odd job must not take down the worker, which would meet it again after every restart."""
    run.signal(signal.SIGKILL)
    conclude(run, Ending(ev.RunFailed, _failure("Cannot run the job", holds.FAILED_TO_CREATE_PROCESS, error)))


def _failure(what: str, code: int, error: Exception) -> dict[str, Any]:
    if not isinstance(error, RunError):
        error = RunError(f"{what}: {error}", code, getattr(error, "errno", None))
    return {
        "reason": str(error),
        "code": error.code,
        "subcode": error.subcode,
        "checkpoint_unusable": error.checkpoint_unusable,
    }


def conclude(run: Run, ending: Ending) -> None:
    run.cancel("relay", "image", "last_image")
    run.ending, ending.moment = ending, ending.moment or run.worker.now.monotonic
    if not run.record.count(ev.RunStarted):
        finish(run)
    elif not _succeeded(run, ending) and run.plan.has_streams:
        # While it still has its slot, since the next run may write the same files.
        run.enter("keeping_tails")
    else:
        see_to_files(run, None)


def _succeeded(run: Run, ending: Ending) -> bool:
    return ending.fields.get("exit_code") == run.plan.success_exit_code


def see_to_files(run: Run, _: object) -> None:
    if not run.plan.transfers:
        put_on_disk(run, None)
    elif run.ending.kind is ev.RunExited:
        run.enter("sending", run.exit["status"])
        heed_stop(run)
    elif run.ending.kind is ev.RunEvicted and _goes_on_from_an_image(run):
        # Files that it is half way through would otherwise land, and some would stay.
        run.enter("salvaging", ("streams",))
    else:
        # A lost run's job may be running elsewhere by now, so nothing of it is sent.
        run.enter("salvaging", () if run.ending.kind is ev.RunLost else ("outputs", "streams"))


def _goes_on_from_an_image(run: Run) -> bool:
    has_one = run.plan.saves_process and (run.match.checkpoint or run.record.count(ev.CheckpointSaved))
    return bool(has_one and run.stopping and not run.stopping.removed)


def outputs_sent(run: Run, sent: Sent | None) -> None:
    """None if a removal has cut that short."""
    if sent:
        put_on_disk(run, sent)
    elif run.phase == "sending":
        assert run.stopping
        run.ending = Ending(ev.RunEvicted, {"reason": run.stopping.reason}, run.ending.moment)
        run.enter("salvaging", ("streams",))


def sending_failed(run: Run, error: Exception) -> None:
    if isinstance(error, UploadError) and error.checkpoint:
        report_if_new(run, ev.CheckpointBegun, run.exit["time"])
        run.report(ev.CheckpointSaved, checkpoint=error.checkpoint)
    _fail_exit(run, "Cannot collect the job's outputs", error)
    run.enter("salvaging", ("streams",))


def _fail_exit(run: Run, what: str, error: Exception) -> None:
    if run.ending.kind is ev.RunExited:
        run.ending = Ending(
            ev.RunFailed, _failure(what, holds.TRANSFER_OUTPUT_ERROR, error), run.ending.moment
        )


def put_on_disk(run: Run, sent: Sent | None) -> None:
    if sent:
        run.sent, run.meter.disk_kb = sent, max(run.meter.disk_kb, sent.scratch_kb)
    # The next in the queue can start meanwhile.
    run.has_left_its_slot = sent.scratch_kb <= SMALL_SCRATCH_KB if sent else not run.plan.transfers
    if sent and run.plan.is_remote and not sent.left_behind.files:
        # All of it is in the Object Store.
        finish(run)
    else:
        run.enter("syncing", run.exit_linger_s)


def sync_failed(run: Run, error: Exception) -> None:
    _fail_exit(run, "Cannot put the job's outputs on disk", error)
    finish(run)


def finish(run: Run, _: None = None) -> None:
    # A restarted worker comes here again.
    if not run.record.count(ev.FilesKept):
        report_kept(run, run.sent, run.ending.moment)
    if "eviction_hook" in run.pending:
        run.enter("awaiting_eviction_hook")
    elif run.owes_after_run:
        run.enter("after_run", run.ending)
    else:
        report_end(run)


def report_kept(run: Run, sent: Sent | None, moment: float | None) -> None:
    if sent and sent.left_behind.files:
        run.report(
            ev.FilesKept, moment, kept_s=float(run.worker.settings.keep_files), **sent.left_behind._asdict()
        )


def eviction_hook_ended(run: Run, _: object) -> None:
    stopping.signal_after_hook(run)
    if run.phase == "awaiting_eviction_hook":
        finish(run)


def report_end(run: Run, _: None = None) -> None:
    ending, run.owes_after_run = run.ending, False
    if run.sent:
        ending.fields["outbox"] = run.sent.outbox
    if ending.kind is ev.RunExited and run.plan.transfers and "skipped" not in ending.fields:
        ending.fields["packing_s"] = round(run.worker.now.monotonic - run.exit["time"], 6)
    end(run, ending)


def end(run: Run, ending: Ending) -> None:
    if run.activity:
        limits.store_series(run, unless_short=_succeeded(run, ending))
    run.enter("ended")
    run.cancel(*run.pending)
    run.report(ending.kind, ending.moment, usage=run.meter.usage, **ending.fields)


def report_if_new(run: Run, kind: type[ev.Report], moment: float) -> None:
    asides = (
        ev.RunMeasured,
        ev.MetricsReported,
        ev.LeftoversKilled,
        ev.RunEntered,
        ev.RunForwarded,
        ev.RunHealthy,
        ev.RunUnhealthy,
    )
    last = next(report for report in reversed(run.record.reports) if not isinstance(report, asides))
    if not isinstance(last, kind) and run.elapsed_s(moment) >= last.elapsed_s:
        run.report(kind, moment)
