"""What a run's reports mean. It follows from state alone, so a new scheduler carries on where one died."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.formats import holds
from roost.services.scheduler import changes, policy
from roost.services.scheduler.changes import about_job, about_run
from roost.services.scheduler.policy import Verdict
from roost.services.state.pool import Pool
from roost.services.state.run import Run

_OUTCOMES: dict[str, ev.Outcome] = {"hold": "held", "remove": "removed", "retry": "retried"}


def advance(pool: Pool, run: Run, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    if saved := run.checkpoint_to_accept:
        yield ev.CheckpointAccepted(
            **about_run(run, now), checkpoint=saved.checkpoint, elapsed_s=saved.elapsed_s
        )
    report = run.final_report
    if report is None or (run.exit and run.exit.outbox and run.landing is None):
        return
    if isinstance(report, ev.RunFailed) and report.checkpoint_unusable:
        yield ev.CheckpointDiscarded(**about_job(run, now), reason=report.reason)
    if _is_given_up(run):
        yield from give_up(pool, run, "evicted", "", now)
        return
    match report:
        case ev.RunExited():
            yield from _after_exit(pool, run, report, now)
        case ev.RunFailed():
            yield from _close_with(
                pool, run, Verdict("hold", report.reason, report.code, report.subcode), now
            )
        case ev.RunEvicted():
            yield from give_up(
                pool, run, "evicted", run.eviction.reason if run.eviction else report.reason, now
            )
        case ev.RunDeclined():
            yield from give_up(pool, run, "declined", report.reason, now)
        case ev.RunLost():
            yield from give_up(pool, run, "lost", report.reason, now)


def give_up(pool: Pool, run: Run, outcome: ev.Outcome, reason: str, now: float) -> Iterator[ev.Event]:
    """Close a run whose work since its last checkpoint is lost. A hold or removal under way is the cause."""
    if run.eviction and _is_given_up(run):
        outcome, reason = run.eviction.cause, run.eviction.reason
    yield changes.close(run, outcome, reason, now)
    job = changes.alone(pool, run)
    if job.record.facts.status in ("running", "suspended"):
        yield ev.JobRequeued(**about_job(run, now), reason=reason)
    elif job.record.facts.status == "removed" and not changes.left_in_queue(pool, job, "removed", now)[0][1]:
        yield from changes.leave([job], now)


def _is_given_up(run: Run) -> bool:
    # A job that exits just as it is vacated has still done its work; one that was held or removed has not.
    return run.eviction is not None and run.eviction.cause != "evicted"


def _after_exit(pool: Pool, run: Run, report: ev.RunExited, now: float) -> Iterator[ev.Event]:
    code, signal = report.exit_code, report.exit_signal
    if run.exit is None:
        yield ev.ExitAccepted(**about_run(run, now), exit_code=code, exit_signal=signal, outbox=report.outbox)
        if report.outbox:
            return
    if isinstance(run.landing, ev.OutputsFailed):
        verdict: Verdict | None = Verdict(
            "hold", run.landing.reason, holds.TRANSFER_OUTPUT_ERROR, run.landing.errno
        )
    else:
        verdict = policy.at_exit(pool, run, now)
    if verdict:
        yield from _close_with(pool, run, verdict, now)
        return
    yield changes.close(run, "completed", None, now)
    [(_, stays)] = changes.left_in_queue(pool, changes.alone(pool, run), "completed", now)
    yield ev.JobCompleted(**about_job(run, now), exit_code=code, exit_signal=signal, stays=stays)


def _close_with(pool: Pool, run: Run, verdict: Verdict, now: float) -> Iterator[ev.Event]:
    reason = changes.Cause(policy.BY, verdict.reason, now).text
    yield changes.close(run, _OUTCOMES[verdict.action], reason, now)
    job = changes.alone(pool, run)
    yield from policy.enforce(pool, [job], verdict, now)
    if verdict.action == "retry":
        yield from policy.schedule_next(pool, job.cluster, job.first, job.last, now)
