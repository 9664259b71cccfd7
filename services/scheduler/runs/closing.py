"""What the closing of a run records: how long it lasted, and whether its job is to back off."""

from roost.events import models as ev
from roost.events.actors import BY_POLICY
from roost.formats import cron
from roost.services.model.pool import Pool
from roost.services.model.run import Run

# A report that is dealt with later than this has waited for the pool, and that wait is not the run's time.
LATE_S = 10
# A run that ends sooner, with no checkpoint, and leaves its job in the queue has come to nothing.
FUTILE_WITHIN_S = 10
PROMPT_RETRIES = 5
FIRST_BACKOFF_S, MAX_BACKOFF_S = 1.0, 300.0


def last_heard_at(pool: Pool, run: Run) -> float:
    return max(run.matched_at, run.heard_at, pool.machines[run.match.machine].heard_at)


def lasted_s(pool: Pool, run: Run, outcome: ev.Outcome, now: float) -> float | None:
    """None if it is simply the time from its match until now."""
    report, open_s = run.final_report, max(0.0, now - run.matched_at)
    if report is None:
        if pool.machines[run.match.machine].absent_reason is not None:
            return min(open_s, last_heard_at(pool, run) - run.matched_at)
    elif outcome == "lost":
        return min(open_s, run.elapsed_s)
    elif not run.match.hosts or not isinstance(report, ev.RunExited):
        busy_s = run.elapsed_s + (report.packing_s if isinstance(report, ev.RunExited) else 0)
        busy_s += now - run.exit_accepted_at if run.exit else 0
        if open_s - busy_s > LATE_S:
            return busy_s
    return open_s if run.spans_a_step else None


def keeps_outputs(run: Run) -> bool:
    has_outputs = run.final_report is not None and run.final_report.outbox is not None
    return has_outputs and not isinstance(run.landing, ev.OutputsLanded)


def backoff_s(pool: Pool, run: Run, outcome: ev.Outcome) -> float | None:
    """None unless the run is one more in a row that came to nothing."""
    report, cluster, proc = run.final_report, pool.clusters[run.match.cluster], run.match.proc
    if outcome in ("completed", "removed") or report is None or run.checkpointed_at is not None:
        return None
    was_wanted = run.eviction is not None and run.eviction.by != BY_POLICY
    was_in_line = run.match.early and outcome == "declined"
    if run.elapsed_s - run.started_elapsed_s >= FUTILE_WITHIN_S or was_wanted or was_in_line:
        return None
    if any(cluster.value(proc, name) is not None for name in cron.FIELDS):
        return None
    earlier = cluster.queued_record(proc).backoff
    doublings = (earlier.failures if earlier else 0) - PROMPT_RETRIES
    return 0.0 if doublings < 0 else min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(doublings, 32))
