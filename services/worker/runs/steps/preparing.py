"""Up to the start of a run's process: its inputs, its checkpoint, its time and its ranks."""

from typing import Any

from roost.events import models as ev
from roost.formats import holds
from roost.services.worker.plan import RunError
from roost.services.worker.runs.run import Ending, Run, ToKeeper
from roost.services.worker.runs.steps import concluding, executing

# A deferral time is whole seconds, and starting takes a moment.
DEFERRAL_SLACK_S = 2


def staged(run: Run, input_bytes: int | None) -> None:
    if input_bytes is None:
        run.owes_after_run = False
        concluding.conclude(
            run, Ending(ev.RunExited, {"exit_code": int(run.plan.success_exit_code), "skipped": True})
        )
        return
    if not run.record.count(ev.RunStaged):
        run.report(ev.RunStaged, input_bytes=input_bytes)
    if run.match.checkpoint:
        run.enter("restoring")
    else:
        start_when_due(run)


def restored(run: Run, _: None) -> None:
    if run.earlier_exit_status is None:
        start_when_due(run)
    else:
        exit_as_before(run)


def exit_as_before(run: Run) -> None:
    """Only its upload is left, so the run ends as the program did, with no process."""
    run.enter("executing")
    if not run.record.count(ev.RunStarted):
        run.report(ev.RunStarted)
    run.exit = {"status": run.earlier_exit_status, "time": run.worker.now.monotonic}
    concluding.conclude_exit(run)


def start_when_due(run: Run, _: None = None) -> None:
    start_time = run.plan.number("DeferralTime")
    late_s = 0.0 if start_time is None else run.worker.now.wall - start_time
    may_be_late = run.phase == "deferred" or run.match.checkpoint or start_time is None
    if not may_be_late and late_s > (window_s := run.plan.number("DeferralWindow") or 0) + DEFERRAL_SLACK_S:
        reason = f"Job missed its execution time by {late_s:.0f} s; its window is {window_s:g} s"
        concluding.fail(run, RunError(reason, holds.MISSED_DEFERRED_EXECUTION_TIME))
    elif late_s < 0:
        run.enter("deferred", -late_s)
    else:
        run.enter("awaiting_ranks" if run.match.hosts and not run.is_cleared else "starting")


def spawn(run: Run, order: dict[str, Any]) -> None:
    run.program = order["argv"][0]
    run.worker.effects.append(ToKeeper({"do": "spawn", "tag": run.tag, "attempt": run.attempt, **order}))
    executing.execute(run)


def clear(run: Run) -> None:
    run.is_cleared = True
    if run.phase == "awaiting_ranks":
        run.enter("starting")
