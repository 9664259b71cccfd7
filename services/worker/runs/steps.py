"""What a run does next, from its order to its scratch folder's deletion. `phases` has the moves."""

import signal
from collections.abc import Callable, Iterable
from typing import Any

from roost.events import models as ev
from roost.formats import holds
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.services.worker.plan import IncompleteCheckpointError, RunError, UploadError
from roost.services.worker.runs import health, limits, stopping
from roost.services.worker.runs.phases import PREPARING, Work
from roost.services.worker.runs.records import Closed
from roost.services.worker.runs.run import Ending, Keep, Keeping, Notice, Run, Sent, ToKeeper

MAX_INCOMPLETE_CHECKPOINTS = 3
# A deferral time is whole seconds, and starting takes a moment.
DEFERRAL_SLACK_S = 2
# The job's work is done, so only a removal cuts the sending of its outputs short, and only after this long.
REMOVAL_PATIENCE_S = 1.0


def begin(run: Run, notices: Iterable[Notice] = ()) -> None:
    """The notices are from before this worker began."""
    if run.record.has_ended:
        return
    if not run.record.reports:
        run.report(ev.RunAccepted, run.record.taken_up.monotonic_s)
    stopping.arm(run)
    health.begin(run)
    for notice in notices:
        hear(run, notice)
    health.withdraw(run)
    heed_stop(run)
    if run.phase == "taken_up" and run.attempt == 1:
        run.enter("staging")
    elif run.phase == "taken_up" and run.earlier_exit_status is None:
        run.enter("starting")
    elif run.phase == "taken_up":
        _exit_as_before(run)


def done(run: Run, work: Work, result: Any, error: Exception | None) -> None:
    if work in run.pending:
        run.pending.remove(work)
        if error is None:
            _AFTER[work](run, result)
        else:
            _AFTER_ERROR.get(work, _fail)(run, error)


def heed_stop(run: Run) -> None:
    if run.stopping and run.phase in PREPARING:
        # An earlier worker may have had its process started, with no news of that yet.
        run.signal(signal.SIGKILL)
        _stopped(run)
    elif (
        run.stopping
        and run.stopping.removed
        and run.phase == "sending"
        and "removal_timer" not in run.pending
    ):
        run.do("removal_timer", REMOVAL_PATIENCE_S)


def clear(run: Run) -> None:
    run.is_cleared = True
    if run.phase == "awaiting_ranks":
        run.enter("starting")


# Up to the start of its process


def _staged(run: Run, input_bytes: int | None) -> None:
    if input_bytes is None:
        run.owes_after_run = False
        _conclude(run, Ending(ev.RunExited, {"exit_code": int(run.plan.success_exit_code), "skipped": True}))
        return
    if not run.record.count(ev.RunStaged):
        run.report(ev.RunStaged, input_bytes=input_bytes)
    if run.match.checkpoint:
        run.enter("restoring")
    else:
        _start_when_due(run)


def _restored(run: Run, _: None) -> None:
    if run.earlier_exit_status is None:
        _start_when_due(run)
    else:
        _exit_as_before(run)


def _exit_as_before(run: Run) -> None:
    """Only its upload is left, so the run ends as the program did, with no process."""
    run.enter("executing")
    if not run.record.count(ev.RunStarted):
        run.report(ev.RunStarted)
    run.exit = {"status": run.earlier_exit_status, "time": run.worker.now.monotonic}
    _conclude_exit(run)


def _start_when_due(run: Run, _: None = None) -> None:
    start_time = run.plan.number("DeferralTime")
    late_s = 0.0 if start_time is None else run.worker.now.wall - start_time
    may_be_late = run.phase == "deferred" or run.match.checkpoint or start_time is None
    if not may_be_late and late_s > (window_s := run.plan.number("DeferralWindow") or 0) + DEFERRAL_SLACK_S:
        reason = f"Job missed its execution time by {late_s:.0f} s; its window is {window_s:g} s"
        _fail(run, RunError(reason, holds.MISSED_DEFERRED_EXECUTION_TIME))
    elif late_s < 0:
        run.enter("deferred", -late_s)
    else:
        run.enter("awaiting_ranks" if run.match.hosts and not run.is_cleared else "starting")


def _spawn(run: Run, order: dict[str, Any]) -> None:
    run.program = order["argv"][0]
    run.worker.effects.append(ToKeeper({"do": "spawn", "tag": run.tag, "attempt": run.attempt, **order}))
    _execute(run)


def _execute(run: Run) -> None:
    run.enter("executing")
    if run.plan.is_remote and "relay" not in run.pending:
        run.do("relay")


# While it executes


def hear(run: Run, notice: Notice) -> None:
    """The keeper tells a restarted worker everything again, and what has been reported is left out."""
    if notice["attempt"] < run.attempt:
        return
    if run.phase in PREPARING:
        _execute(run)
    if not run.is_executing or notice["kind"] == "spawned":
        return
    if notice.get("step") == "lease" or notice.get("lease_ended"):
        reason = "the scheduler was silent for longer than the lease"
        _conclude(run, Ending(ev.RunLost, {"reason": reason}, notice.get("time")))
    elif notice.get("step") == "init" and run.stopping:
        _stopped(run)
    elif notice["kind"] == "failed":
        run.enter("explaining", notice["step"], notice["errno"])
    elif notice["kind"] == "started":
        if run.record.count(ev.RunStarted, ev.RunRestarted) < run.attempt:
            run.report(ev.RunStarted if run.attempt == 1 else ev.RunRestarted, notice["time"])
            run.is_frozen = False
        run.pid = notice.get("pid")
        run.trace("runs %.200s as process %s in %s", run.program or run.plan.command, run.pid, run.plan.cwd)
        stopping.settle(run)
    elif notice["kind"] == "exited":
        _exited(run, notice)
    elif notice["kind"] == "forwarded":
        run.report(ev.RunForwarded, **notice["fields"])
    elif notice["kind"] == "ended":
        _ended_afar(run, notice)
    elif notice["kind"] == "metrics":
        if notice["number"] > run.record.count(ev.MetricsReported):
            run.report(ev.MetricsReported, notice["time"], **notice["report"])
    else:
        _report_if_new(run, ev.WorkBegun if notice["kind"] == "work" else ev.CheckpointBegun, notice["time"])


def _ended_afar(run: Run, notice: Notice) -> None:
    """A link's program is gone, or never began, and has no exit of its own."""
    kind = notice["report"]
    if run.stopping:
        _stopped(run)
    else:
        has_started = kind is ev.RunDeclined and run.record.count(ev.RunStarted)
        _conclude(run, Ending(ev.RunEvicted if has_started else kind, dict(notice["fields"])))


def _report_if_new(run: Run, kind: type[ev.Report], moment: float) -> None:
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


def _exited(run: Run, notice: Notice) -> None:
    run.exit = notice
    run.cancel("image", "last_image")
    run.meter.exited(notice, run.plan.uses_engine)
    if run.activity:
        run.activity.restart()
    run.trace("process %s and all its children are gone: status %d", run.pid, notice["status"])
    # A container's processes all end with it, so what is left of such a run is the engine's.
    if "leftovers" in notice and not run.was_killed and not run.plan.uses_engine:
        last = run.record.last(ev.RunStarted, ev.RunRestarted, ev.LeftoversKilled)
        if not isinstance(last, ev.LeftoversKilled):
            run.report(ev.LeftoversKilled, notice["time"], **notice["leftovers"])
    if run.cgroup_parent or run.plan.image:
        run.enter("reaping")
    else:
        _judge_exit(run, False)


def _judge_exit(run: Run, killed_at_limit: bool) -> None:
    """Whether it is the job's own exit, a checkpoint, or the answer to a stop."""
    if killed_at_limit:
        stopping.kill_for(run, *limits.killed_by_kernel(run))
    plan, stop, status = run.plan, run.stopping, run.exit["status"]
    is_checkpoint = status == plan.checkpoint_exit_code
    came_first = stop and status >= 0 and not is_checkpoint and run.exit["time"] < stop.asked_at
    if stop and (stop.finished or came_first):
        _conclude_exit(run)
    elif stop and (run.was_killed or not stop.runs_on or is_checkpoint):
        resumes = not (stop.removed or stop.exceeded or run.was_killed)
        # A job that has a checkpoint exit and died of the signal may have been half way through writing one.
        may_have_state = plan.saves_on_eviction and (status >= 0 or plan.checkpoint_exit_code is None)
        if resumes and may_have_state and not is_checkpoint:
            run.enter("finding_state")
        else:
            _checkpoint_if(run, resumes and is_checkpoint)
    elif is_checkpoint:
        _checkpoint_if(run, True)
    else:
        _conclude_exit(run)


def _checkpoint_if(run: Run, has_state: bool) -> None:
    if has_state:
        _report_if_new(run, ev.CheckpointBegun, run.exit["time"])
        run.enter("checkpointing", run.attempt)
    else:
        _stopped(run)


def _checkpointed(run: Run, outcome: ev.Checkpoint | str) -> None:
    """A string says why there is none."""
    if isinstance(outcome, str):
        run.report(ev.CheckpointFailed, reason=outcome)
    else:
        run.report(ev.CheckpointSaved, checkpoint=outcome)
    if run.stopping:
        _stopped(run)
    else:
        run.enter("starting")


def _checkpoint_failed(run: Run, error: Exception) -> None:
    if not isinstance(error, IncompleteCheckpointError):
        return _fail(run, error)
    if run.record.failed_checkpoints + 1 < MAX_INCOMPLETE_CHECKPOINTS:
        return _checkpointed(run, str(error))
    run.report(ev.CheckpointFailed, reason=str(error))
    reason = f"The job failed to checkpoint {MAX_INCOMPLETE_CHECKPOINTS} times in a row: {error}"
    return _fail(run, RunError(reason, holds.FAILED_TO_CHECKPOINT, -1))


# Its end. Its files are sent or kept, and put on disk, before the final report.


def _conclude_exit(run: Run) -> None:
    status = run.exit["status"]
    fields = {"exit_code": status} if status >= 0 else {"exit_signal": -status}
    _conclude(run, Ending(ev.RunExited, fields, run.exit["time"]))


def _stopped(run: Run) -> None:
    stop = run.stopping
    assert stop
    if stop.exceeded:
        codes = {"code": holds.JOB_OUT_OF_RESOURCES, "subcode": limits.SUBCODES.get(stop.exceeded, 0)}
        _conclude(run, Ending(ev.RunFailed, {"reason": stop.reason, "exceeded": stop.exceeded, **codes}))
    else:
        _conclude(run, Ending(ev.RunEvicted, {"reason": stop.reason, "used_memory_mb": stop.used_memory_mb}))


def _fail(run: Run, error: Exception) -> None:
    """One odd job must not take down the worker, which would meet it again after every restart."""
    run.signal(signal.SIGKILL)
    _conclude(
        run, Ending(ev.RunFailed, _failure("Cannot run the job", holds.FAILED_TO_CREATE_PROCESS, error))
    )


def _failure(what: str, code: int, error: Exception) -> dict[str, Any]:
    if not isinstance(error, RunError):
        error = RunError(f"{what}: {error}", code, getattr(error, "errno", None))
    return {
        "reason": str(error),
        "code": error.code,
        "subcode": error.subcode,
        "checkpoint_unusable": error.checkpoint_unusable,
    }


def _conclude(run: Run, ending: Ending) -> None:
    run.cancel("relay", "image", "last_image")
    run.ending, ending.moment = ending, ending.moment or run.worker.now.monotonic
    if not run.record.count(ev.RunStarted):
        _finish(run)
    elif not _succeeded(run, ending) and run.plan.has_streams:
        # While it still has its slot, since the next run may write the same files.
        run.enter("keeping_tails")
    else:
        _see_to_files(run, None)


def _succeeded(run: Run, ending: Ending) -> bool:
    return ending.fields.get("exit_code") == run.plan.success_exit_code


def _see_to_files(run: Run, _: object) -> None:
    if not run.plan.transfers:
        _put_on_disk(run, None)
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


def _outputs_sent(run: Run, sent: Sent | None) -> None:
    """None if a removal has cut that short."""
    if sent:
        _put_on_disk(run, sent)
    elif run.phase == "sending":
        assert run.stopping
        run.ending = Ending(ev.RunEvicted, {"reason": run.stopping.reason}, run.ending.moment)
        run.enter("salvaging", ("streams",))


def _sending_failed(run: Run, error: Exception) -> None:
    if isinstance(error, UploadError) and error.checkpoint:
        _report_if_new(run, ev.CheckpointBegun, run.exit["time"])
        run.report(ev.CheckpointSaved, checkpoint=error.checkpoint)
    _fail_exit(run, "Cannot collect the job's outputs", error)
    run.enter("salvaging", ("streams",))


def _fail_exit(run: Run, what: str, error: Exception) -> None:
    if run.ending.kind is ev.RunExited:
        run.ending = Ending(
            ev.RunFailed, _failure(what, holds.TRANSFER_OUTPUT_ERROR, error), run.ending.moment
        )


def _put_on_disk(run: Run, sent: Sent | None) -> None:
    if sent:
        run.sent, run.meter.disk_kb = sent, max(run.meter.disk_kb, sent.scratch_kb)
    # The next in the queue can start meanwhile.
    run.has_left_its_slot = sent.scratch_kb <= SMALL_SCRATCH_KB if sent else not run.plan.transfers
    if sent and run.plan.is_remote and not sent.left_behind.files:
        # All of it is in the Object Store.
        _finish(run)
    else:
        run.enter("syncing", run.exit_linger_s)


def _sync_failed(run: Run, error: Exception) -> None:
    _fail_exit(run, "Cannot put the job's outputs on disk", error)
    _finish(run)


def _finish(run: Run, _: None = None) -> None:
    # A restarted worker comes here again.
    if not run.record.count(ev.FilesKept):
        _report_kept(run, run.sent, run.ending.moment)
    if "eviction_hook" in run.pending:
        run.enter("awaiting_eviction_hook")
    elif run.owes_after_run:
        run.enter("after_run", run.ending)
    else:
        _report_end(run)


def _report_kept(run: Run, sent: Sent | None, moment: float | None) -> None:
    if sent and sent.left_behind.files:
        run.report(
            ev.FilesKept, moment, kept_s=float(run.worker.settings.keep_files), **sent.left_behind._asdict()
        )


def _eviction_hook_ended(run: Run, _: object) -> None:
    stopping.signal_after_hook(run)
    if run.phase == "awaiting_eviction_hook":
        _finish(run)


def _report_end(run: Run, _: None = None) -> None:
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


# Once the scheduler has closed it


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
        _clean_up(run, None)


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


def _clean_up(run: Run, kept: Sent | None) -> None:
    _report_kept(run, kept, None)
    if run.keeping == "unsent":
        run.keeping = "left behind" if kept and kept.left_behind.files else None
    run.enter("closed", run.keeping, bool(run.worker.queues))


def _pass_over(run: Run, _: object) -> None:
    pass


def _end_the_worker(run: Run, error: Exception) -> None:
    raise error


_AFTER: dict[Work, Callable[[Run, Any], None]] = {
    "staging": _staged,
    "restoring": _restored,
    "deferred": _start_when_due,
    "starting": _spawn,
    "reaping": _judge_exit,
    "finding_state": _checkpoint_if,
    "checkpointing": _checkpointed,
    "keeping_tails": _see_to_files,
    "sending": _outputs_sent,
    "salvaging": _put_on_disk,
    "syncing": _finish,
    "after_run": _report_end,
    "abandoned": _clean_up,
    "closed": _pass_over,
    "kill_timer": stopping.kill,
    "removal_timer": _outputs_sent,
    "health_timer": health.check_if_running,
    "health_check": health.checked,
    "eviction_hook": _eviction_hook_ended,
    "image": stopping.after_image,
    "last_image": stopping.after_last_image,
    "relay": _pass_over,
    "scratch_walk": limits.scratch_walked,
    "stream_look": limits.streams_seen,
    "series_recall": limits.series_recalled,
}
# An error in any other work fails the run.
_AFTER_ERROR: dict[Work, Callable[[Run, Exception], None]] = {
    "checkpointing": _checkpoint_failed,
    "image": stopping.after_image,
    "last_image": stopping.after_last_image,
    "keeping_tails": _see_to_files,
    "sending": _sending_failed,
    "syncing": _sync_failed,
    "eviction_hook": _eviction_hook_ended,
    **dict.fromkeys(("health_check", "relay", "scratch_walk", "stream_look", "series_recall"), _pass_over),
    **dict.fromkeys(("salvaging", "after_run", "abandoned", "closed"), _end_the_worker),
}
