"""What a run's reports mean. It follows from state alone, so a new scheduler carries on where one died."""

from collections.abc import Iterator

from roost.events import models as ev
from roost.events.actors import BY_POLICY, BY_POOL
from roost.events.lifecycle import ACTIVE
from roost.formats import holds
from roost.formats.classad import Stored
from roost.formats.submit.commands import GRID
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.selection import merge_ranges
from roost.services.model.matching import fit, unlike_ranks
from roost.services.model.pool import Pool
from roost.services.model.run import Run
from roost.services.model.world import World
from roost.services.scheduler.jobs import changes, policy
from roost.services.scheduler.jobs.changes import about_job, about_run
from roost.services.scheduler.jobs.policy import Verdict
from roost.services.scheduler.runs import black_holes, parallel, unusable_checkpoints

MEMORY_AT_EVICTION = "MemoryUsageAtEviction"
_OUTCOMES: dict[str, ev.Outcome] = {"hold": "held", "remove": "removed", "retry": "retried"}


def advance(world: World, run: Run, now: float) -> Iterator[ev.Event]:
    """Each event must be applied before the next is asked for."""
    pool, report = world.pool, run.final_report
    if saved := run.checkpoint_to_accept:
        yield ev.CheckpointAccepted(
            **about_run(run, now), checkpoint=saved.checkpoint, elapsed_s=saved.elapsed_s
        )
    if run.forwarded:
        yield from _name_grid_job(pool, run, run.forwarded.far_job, now)
    if report is None:
        yield from _follow_machine(pool, run, now)
    if report is None or run.awaits_landing:
        return
    stop, has_exited = _cause_of_stop(run), isinstance(report, ev.RunExited)
    if (stop == "removed" or not has_exited) and (asked := _ask_for_delivery(run, now)):
        yield asked
        return
    if isinstance(report, ev.RunEvicted) and (used_mb := report.used_memory_mb or 0) > run.match.memory_mb:
        yield _ask_for_more(pool, run, {"RequestMemory": used_mb, MEMORY_AT_EVICTION: used_mb}, now)
    falls_back = False
    if isinstance(report, ev.RunFailed) and report.checkpoint_unusable:
        falls_back = yield from unusable_checkpoints.give_up(pool, run, report.reason, now)
    cluster = pool.clusters[run.match.cluster]
    # A job that exits just as it is vacated or held has done its work, and must not do it again.
    if stop == "removed" or (stop and not has_exited and not cluster.ranks_ended):
        yield from give_up(pool, run, "evicted", "", now)
    elif falls_back:
        assert isinstance(report, ev.RunFailed)
        yield from give_up(
            pool, run, "retried", f"{report.reason}; it goes back to the checkpoint before", now
        )
    elif run.exit:
        yield from _after_exit(pool, run, now)
    elif run.match.hosts and (ended := cluster.ranks_ended):
        outbox = report.outbox if isinstance(report, ev.RunExited) else None
        yield from _accept_exit(pool, run, ended.exit_code, ended.exit_signal, outbox, now)
    elif run.match.hosts and isinstance(report, ev.RunExited):
        # Its exit counts only with the others', so that the ranks can still be run again as a whole.
        if parallel.lacks_a_rank(pool, cluster):
            asked = _ask_for_delivery(run, now)
            yield from [asked] if asked else give_up(pool, run, "evicted", parallel.LACKS_A_RANK, now)
    elif doubt := black_holes.doubt(world, run, report):
        yield from _after_doubt(world, run, report, doubt, now)
    else:
        yield from _at_face_value(pool, run, report, now)


def give_up(pool: Pool, run: Run, outcome: ev.Outcome, reason: str, now: float) -> Iterator[ev.Event]:
    """Close a run whose work since its last checkpoint is lost. A hold or removal under way is the cause."""
    if run.eviction and (cause := _cause_of_stop(run)):
        outcome, reason = cause, run.eviction.reason
    yield changes.close(pool, run, outcome, reason, now)
    job = changes.alone(pool, run)
    if job.status in ACTIVE:
        yield ev.JobRequeued(**about_job(run, now), reason=reason)
    elif job.status == "removed" and not changes.left_in_queue(pool, job, "removed", now)[0][1]:
        yield from changes.leave([job], now)


def after_delivery(pool: Pool, run: Run, now: float) -> Iterator[ev.Event]:
    """Go on with a released job once access has tried again to land its kept outputs."""
    job = changes.alone(pool, run)
    is_held = job.status == "held"
    match run.landing:
        case ev.OutputsFailed(outputs="kept") if not is_held:
            yield from policy.enforce(pool, [job], _hold_for(run.landing), now)
        case ev.OutputsFailed(outputs="gone" | "incomplete") | ev.OutputsLanded() if not is_held:
            verdict = _verdict(pool, run, now)
            if verdict and verdict.action == "hold":
                # This ends the delivery, so that the next release runs the job.
                yield ev.JobRequeued(**about_job(run, now), reason="its kept outputs have been dealt with")
            yield from _enforce(pool, run, verdict, now) if verdict else _complete(pool, run, now)


def _ask_for_delivery(run: Run, now: float) -> ev.DeliveryAsked | None:
    """What a run has sent back lands before it is closed, even if it has no exit that counts."""
    if run.final_report and (outbox := run.final_report.outbox) and run.outbox is None:
        return ev.DeliveryAsked(**about_run(run, now), outbox=outbox)
    return None


def _name_grid_job(pool: Pool, run: Run, far_job: str | None, now: float) -> Iterator[ev.Event]:
    cluster, proc = pool.clusters[run.match.cluster], run.match.proc
    if far_job and run.match.pool and cluster.value(proc, "JobUniverse") == GRID:
        name = f"{cluster.value(proc, 'GridResource')} {far_job}"
        if cluster.value(proc, "GridJobId") != name:
            yield changes.edit(cluster.number, [(proc, proc)], BY_POOL, {"GridJobId": name}, now)


def _follow_machine(pool: Pool, run: Run, now: float) -> Iterator[ev.Event]:
    """Give a job the status that its machine's SUSPEND policy has put it in."""
    status, machine = changes.status_of(pool, run), run.match.machine
    if status == "running" and run.is_frozen_by_machine:
        yield ev.JobSuspended(**about_run(run, now), by=machine, by_machine=True)
    elif status == "suspended" and not (run.is_frozen_by_machine or run.is_told_to_freeze):
        yield ev.JobContinued(**about_run(run, now), by=machine, by_machine=True)


def _ask_for_more(pool: Pool, run: Run, attributes: dict[str, Stored], now: float) -> ev.Event:
    number, proc = run.job
    # Like ranks of a parallel job would each find out in turn, and stop all the others each time.
    kinds = unlike_ranks.kinds(pool, pool.clusters[number]) if run.match.hosts else [[proc]]
    alike = next(procs for procs in kinds if proc in procs)
    return changes.edit(number, merge_ranges((each, each) for each in alike), BY_POLICY, attributes, now)


def _cause_of_stop(run: Run) -> ev.Outcome | None:
    cause = run.eviction.cause if run.eviction else None
    return "held" if cause == "held" else "removed" if cause == "removed" else None


def _at_face_value(pool: Pool, run: Run, report: ev.FinalReport, now: float) -> Iterator[ev.Event]:
    match report:
        case ev.RunExited():
            if report.skipped:
                yield changes.edit(
                    run.job[0], [(run.job[1],) * 2], BY_POLICY, {"DataflowJobSkipped": True}, now
                )
            yield from _accept_exit(pool, run, report.exit_code, report.exit_signal, report.outbox, now)
        case ev.RunFailed(exceeded="memory" | "disk") if more := _next_request(pool, run, report, now):
            resource, amount = more
            yield changes.close(pool, run, "retried", report.reason, now)
            yield _ask_for_more(pool, run, {resource.attribute: amount}, now)
            yield ev.JobRequeued(**about_job(run, now), reason=f"to run again with {amount} {resource.unit}")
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


def _after_doubt(
    world: World, run: Run, report: ev.FinalReport, doubt: black_holes.Doubt, now: float
) -> Iterator[ev.Event]:
    pool = world.pool
    exited = report if isinstance(report, ev.RunExited) and not doubt.is_exception else None
    may_rerun = exited is None or black_holes.is_owed_another_try(world, run, exited, now)
    goes_elsewhere = may_rerun and black_holes.may_ask_elsewhere(world, run, now)
    if (goes_elsewhere or not exited) and (asked := _ask_for_delivery(run, now)):
        yield asked
    elif goes_elsewhere:
        yield from black_holes.record(world, run, doubt.reason, now)
        reason = f"{doubt.reason}; it is tried on another machine, at no cost in retries"
        yield from give_up(pool, run, "retried", reason, now)
    elif exited:
        accepted = ev.ExitAccepted(
            **about_run(run, now),
            exit_code=exited.exit_code,
            exit_signal=exited.exit_signal,
            outbox=exited.outbox,
            quick_failure=doubt.reason,
            earlier_exits=black_holes.shared_exits(world, run, exited) or None,
        )
        yield from _accept(pool, run, accepted, now)
    else:
        yield from black_holes.record(world, run, doubt.reason, now)
        codes = (report.code, report.subcode) if isinstance(report, ev.RunFailed) else (holds.JOB_POLICY, 0)
        yield from _close_with(
            pool, run, Verdict("hold", black_holes.hold_reason(world, run, doubt.reason), *codes), now
        )


def _next_request(pool: Pool, run: Run, report: ev.RunFailed, now: float) -> tuple[fit.Resource, int] | None:
    name = "memory_mb" if report.exceeded == "memory" else "disk_kb"
    resource, had = fit.resource(name), getattr(run.match, name)
    ad = pool.clusters[run.match.cluster].ad(run.match.proc)
    ad[resource.attribute] = had
    more = fit.number(ad.evaluate(f"Retry{resource.attribute}", now=now))
    return (resource, int(more)) if more and had < int(more) < 2**53 else None


def _accept_exit(
    pool: Pool, run: Run, code: int | None, signal: int | None, outbox: str | None, now: float
) -> Iterator[ev.Event]:
    accepted = ev.ExitAccepted(**about_run(run, now), exit_code=code, exit_signal=signal, outbox=outbox)
    return _accept(pool, run, accepted, now)


def _accept(pool: Pool, run: Run, accepted: ev.ExitAccepted, now: float) -> Iterator[ev.Event]:
    yield accepted
    if not run.awaits_landing:
        yield from _after_exit(pool, run, now)


def _after_exit(pool: Pool, run: Run, now: float) -> Iterator[ev.Event]:
    if isinstance(failed := run.landing, ev.OutputsFailed) and failed.outputs == "gone":
        yield from give_up(pool, run, "lost", failed.reason, now)
    elif isinstance(failed, ev.OutputsFailed) and failed.outputs == "kept":
        # Its work is done and safe, so it is the job that waits, and not the run.
        yield changes.close(pool, run, "completed", None, now)
        yield from policy.enforce(pool, [changes.alone(pool, run)], _hold_for(failed), now)
    elif verdict := _verdict(pool, run, now):
        yield from _close_with(pool, run, verdict, now)
    else:
        yield changes.close(pool, run, "completed", None, now)
        yield from _complete(pool, run, now)


def _verdict(pool: Pool, run: Run, now: float) -> Verdict | None:
    if isinstance(failed := run.landing, ev.OutputsFailed):
        return Verdict("retry", failed.reason) if failed.outputs == "gone" else _hold_for(failed)
    return policy.at_exit(pool, run, now)


def _hold_for(failed: ev.OutputsFailed) -> Verdict:
    kept = ". The outputs are kept: a release delivers them, or `roost fetch` brings them to another folder"
    reason = (
        failed.reason[: MAX_REASON_CHARS - len(kept)] + kept if failed.outputs == "kept" else failed.reason
    )
    return Verdict("hold", reason, holds.TRANSFER_OUTPUT_ERROR, failed.errno)


def _complete(pool: Pool, run: Run, now: float) -> Iterator[ev.Event]:
    assert run.exit
    if (job := changes.alone(pool, run)).status == "held":
        yield from changes.release(
            [job], changes.Cause(BY_POOL, "it had exited before the hold reached it", now)
        )
    [(_, stays)] = changes.left_in_queue(pool, changes.alone(pool, run), "completed", now)
    yield ev.JobCompleted(
        **about_job(run, now), exit_code=run.exit.exit_code, exit_signal=run.exit.exit_signal, stays=stays
    )


def _close_with(pool: Pool, run: Run, verdict: Verdict, now: float) -> Iterator[ev.Event]:
    reason = verdict.reason[:MAX_REASON_CHARS]
    yield changes.close(pool, run, _OUTCOMES[verdict.action], reason, now)
    yield from _enforce(pool, run, verdict, now)


def _enforce(pool: Pool, run: Run, verdict: Verdict, now: float) -> Iterator[ev.Event]:
    # The verdict is the job's own, so whatever comes next may use any machine again.
    yield from black_holes.forgive([changes.alone(pool, run)], now)
    job = changes.alone(pool, run)
    # A hold that raced with the exit stands.
    if job.status != "held" or verdict.action == "remove":
        yield from policy.enforce(pool, [job], verdict, now)
    if verdict.action == "retry":
        yield from policy.schedule_next(pool, job.cluster, job.first, job.last, now)
