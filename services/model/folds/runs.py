"""A run is matched, reports, and is closed."""

from roost.events import models as ev
from roost.events.lifecycle import LIVE, RUN
from roost.services.model.cluster import Backoff, Record
from roost.services.model.folds.changes import Handlers, change, with_run
from roost.services.model.pool_state import PoolState
from roost.services.model.run import Run

applies = Handlers()
REPORTS = ev.kinds(ev.Report, ev.InputsStored, ev.TransferDelayed, ev.OutputsLanded, ev.OutputsFailed)


def take_report(pool: PoolState, report: ev.RunEvent, at: float) -> None:
    run = pool.live_run(report)
    if isinstance(report, ev.OutputsLanded | ev.OutputsFailed):
        if run:
            if run.landing is None:
                run.landing, run.landed_at = report, at if isinstance(report, ev.OutputsLanded) else None
        elif closed := pool.run_with_outputs(*report.run_id):
            closed.landing = report
    elif run and isinstance(report, ev.TransferDelayed):
        run.delay = report.reason
    elif run and run.status in LIVE:
        _note_progress(run, report, at)


def _note_progress(run: Run, report: ev.RunEvent, at: float) -> None:
    run.status = RUN.after(run.status, report)
    if isinstance(report, ev.Report):
        run.heard_at, run.elapsed_s = at, max(run.elapsed_s, report.elapsed_s)
    match report:
        case ev.InputsStored():
            run.inputs, run.delay = report.objects, None
        case ev.RunAccepted():
            run.accepted_at = run.accepted_at or at
        case ev.RunStaged():
            run.staged_at = run.staged_at or at
            run.staged, run.input_bytes, run.inputs = True, report.input_bytes, ()
        case ev.RunStarted():
            run.started_at = run.executing_since = at
            run.started_elapsed_s, run.waits_afar = report.elapsed_s, False
        case ev.RunForwarded():
            run.forwarded, run.waits_afar = report, True
        case ev.FinalReport():
            run.final_report, run.usage, run.delay = report, report.usage, None
            run.ended_at, run.measured_elapsed_s = at, report.elapsed_s
        case ev.RunRestarted():
            run.executing_since, run.waits_afar = at, False
        case ev.CheckpointSaved():
            run.checkpoint_to_accept = report
        case ev.RunSuspended():
            run.is_frozen_by_machine = report.by_machine
            run.freezes, run.freezes_elapsed_s = run.freezes + 1, run.freezes_elapsed_s + report.elapsed_s
        case ev.RunContinued():
            run.is_frozen_by_machine = False
            run.freezes, run.freezes_elapsed_s = run.freezes - 1, run.freezes_elapsed_s - report.elapsed_s
        case ev.RunMeasured():
            run.usage, run.measured_elapsed_s = report.usage, report.elapsed_s


def _image(pool: PoolState, event: ev.JobEvent) -> ev.Checkpoint | None:
    """The job's checkpoint, if it is of its processes."""
    checkpoint = pool.clusters[event.cluster].queued_record(event.proc).checkpoint
    return checkpoint if checkpoint and checkpoint.process else None


def _awaits_upload(pool: PoolState, event: ev.JobEvent) -> bool:
    checkpoint = pool.clusters[event.cluster].queued_record(event.proc).checkpoint
    return checkpoint is not None and checkpoint.exit_status is not None


def _set_checkpoint(
    pool: PoolState, event: ev.JobEvent, checkpoint: ev.Checkpoint | None, spare: ev.Checkpoint | None = None
) -> None:
    cluster = pool.clusters[event.cluster]
    cluster.put(
        event.proc, cluster.queued_record(event.proc)._replace(checkpoint=checkpoint, spare_image=spare)
    )


@applies(ev.JobMatched)
def _matched(pool: PoolState, event: ev.JobMatched, at: float) -> None:
    cluster = pool.clusters[event.cluster]
    run = pool.runs[event.cluster, event.proc] = Run(event, at, cluster.owner, is_early=bool(event.early))
    pool.machines[event.machine].add(run)
    cluster.ranks_ended = None
    if cluster.instance:
        pool.instances.add(run, cluster.instance)

    place = {"runs": event.run, "machine": event.machine, "slot": event.slot}
    first_at = cluster.facts(event.proc).first_matched_at or at
    change(pool, event, at, matched_at=at, first_matched_at=first_at, **place)


@applies(ev.SlotTaken)
def _slot_taken(pool: PoolState, event: ev.SlotTaken, at: float) -> None:
    run = pool.runs[event.cluster, event.proc]
    machine = pool.machines[run.match.machine]
    machine.discard(run)
    run.is_early = False
    machine.add(run)
    change(pool, event, at)


@applies(ev.EvictionAsked)
def _eviction_asked(pool: PoolState, event: ev.EvictionAsked, at: float) -> None:
    pool.runs[event.cluster, event.proc].eviction = event


@applies(ev.CheckpointAccepted)
def _checkpoint_accepted(pool: PoolState, event: ev.CheckpointAccepted, at: float) -> None:
    run = pool.runs[event.cluster, event.proc]
    run.checkpointed_at = at
    # In a replay, a newer report may come before the acceptance of an older one.
    if run.checkpoint_to_accept and run.checkpoint_to_accept.elapsed_s <= event.elapsed_s:
        run.checkpoint_to_accept = None
    change(pool, event, at, checkpoints=pool.clusters[event.cluster].facts(event.proc).checkpoints + 1)
    _set_checkpoint(pool, event, event.checkpoint, _image(pool, event) if event.checkpoint.process else None)


@applies(ev.CheckpointDiscarded)
def _checkpoint_discarded(pool: PoolState, event: ev.CheckpointDiscarded, at: float) -> None:
    # Streams that are written in place are cut back for an earlier image, and no later one fits them then.
    failed = _image(pool, event)
    may_serve_yet = event.instead and failed and failed.process and failed.process.has_streams
    _set_checkpoint(pool, event, event.instead, failed if may_serve_yet else None)


@applies(ev.ExitAccepted)
def _exit_accepted(pool: PoolState, event: ev.ExitAccepted, at: float) -> None:
    run = pool.runs[event.cluster, event.proc]
    run.exit, run.exit_accepted_at, run.outbox = event, at, event.outbox
    step = pool.clusters[event.cluster].for_node
    if event.quick_failure and step and (manager := pool.manager(step.workflow)):
        manager.failed_on[step.node] = run.match.machine
    exits = pool.clusters[event.cluster].facts(event.proc).exits + 1 + (event.earlier_exits or 0)
    change(pool, event, at, exits=exits, exit_code=event.exit_code, exit_signal=event.exit_signal)
    # A program that has done its work begins at its beginning, if its policy runs it again.
    if (event.exit_code == 0 and _image(pool, event)) or _awaits_upload(pool, event):
        _set_checkpoint(pool, event, None)


@applies(ev.DeliveryAsked)
def _delivery_asked(pool: PoolState, event: ev.DeliveryAsked, at: float) -> None:
    pool.runs[event.cluster, event.proc].outbox = event.outbox


@applies(ev.RunClosed)
def _closed(pool: PoolState, event: ev.RunClosed, at: float) -> None:
    run = pool.runs.pop((event.cluster, event.proc))
    pool.machines[run.match.machine].discard(run)
    run.status = RUN.after(run.status, event)
    if event.keeps_outputs and event.outcome == "completed":
        pool.undelivered[run.job] = run
    if instance := pool.clusters[event.cluster].instance:
        pool.instances.discard(run, instance)
    started_at = (run.started_at or at) if event.started else None
    lasted_s = at - run.matched_at if event.lasted_s is None else event.lasted_s
    cluster = pool.clusters[event.cluster]
    facts, edits, checkpoint, earlier, spare = cluster.queued_record(event.proc)
    backoff = None
    if event.backoff_s is not None:
        failures = earlier.failures + 1 if earlier else 1
        backoff = Backoff(failures, event.backoff_s, event.reason, pool.stepped_s)
    run_facts = run.facts(event, at, lasted_s)
    if event.heard_until:
        # The scheduler applied this event before those reports, and a replay must agree with it.
        run_facts = run_facts.until(event.heard_until)
    facts = with_run(facts, run_facts, started_at, event.usage, lasted_s)
    cluster.put(event.proc, Record(facts, edits, checkpoint, backoff, spare))


@applies(ev.RunCleared)
def _cleared(pool: PoolState, event: ev.RunCleared, at: float) -> None:
    pool.runs[event.cluster, event.proc].cleared = True


@applies(ev.RanksEnded)
def _ranks_ended(pool: PoolState, event: ev.RanksEnded, at: float) -> None:
    pool.clusters[event.cluster].ranks_ended = event
