"""While a run's process lives: what the keeper says of it, and what its exit means."""

from roost.events import models as ev
from roost.formats import holds
from roost.services.worker.plan import IncompleteCheckpointError, RunError
from roost.services.worker.runs import limits, stopping
from roost.services.worker.runs.phases import PREPARING
from roost.services.worker.runs.run import Ending, Notice, Run
from roost.services.worker.runs.steps import concluding

MAX_INCOMPLETE_CHECKPOINTS = 3


def execute(run: Run) -> None:
    run.enter("executing")
    if run.plan.is_remote and "relay" not in run.pending:
        run.do("relay")


def hear(run: Run, notice: Notice) -> None:
    """The keeper tells a restarted worker everything again, and what has been reported is left out."""
    if notice["attempt"] < run.attempt:
        return
    if run.phase in PREPARING:
        execute(run)
    if not run.is_executing or notice["kind"] == "spawned":
        return
    if notice.get("step") == "lease" or notice.get("lease_ended"):
        reason = "the scheduler was silent for longer than the lease"
        concluding.conclude(run, Ending(ev.RunLost, {"reason": reason}, notice.get("time")))
    elif notice.get("step") == "init" and run.stopping:
        concluding.stopped(run)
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
        concluding.report_if_new(
            run, ev.WorkBegun if notice["kind"] == "work" else ev.CheckpointBegun, notice["time"]
        )


def _ended_afar(run: Run, notice: Notice) -> None:
    """A link's program is gone, or never began, and has no exit of its own."""
    kind = notice["report"]
    if run.stopping:
        concluding.stopped(run)
    else:
        has_started = kind is ev.RunDeclined and run.record.count(ev.RunStarted)
        concluding.conclude(run, Ending(ev.RunEvicted if has_started else kind, dict(notice["fields"])))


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
        judge_exit(run, False)


def judge_exit(run: Run, killed_at_limit: bool) -> None:
    """Whether it is the job's own exit, a checkpoint, or the answer to a stop."""
    if killed_at_limit:
        stopping.kill_for(run, *limits.killed_by_kernel(run))
    plan, stop, status = run.plan, run.stopping, run.exit["status"]
    is_checkpoint = status == plan.checkpoint_exit_code
    came_first = stop and status >= 0 and not is_checkpoint and run.exit["time"] < stop.asked_at
    if stop and (stop.finished or came_first):
        concluding.conclude_exit(run)
    elif stop and (run.was_killed or not stop.runs_on or is_checkpoint):
        resumes = not (stop.removed or stop.exceeded or run.was_killed)
        # A job that has a checkpoint exit and died of the signal may have been half way through writing one.
        may_have_state = plan.saves_on_eviction and (status >= 0 or plan.checkpoint_exit_code is None)
        if resumes and may_have_state and not is_checkpoint:
            run.enter("finding_state")
        else:
            checkpoint_if(run, resumes and is_checkpoint)
    elif is_checkpoint:
        checkpoint_if(run, True)
    else:
        concluding.conclude_exit(run)


def checkpoint_if(run: Run, has_state: bool) -> None:
    if has_state:
        concluding.report_if_new(run, ev.CheckpointBegun, run.exit["time"])
        run.enter("checkpointing", run.attempt)
    else:
        concluding.stopped(run)


def checkpointed(run: Run, outcome: ev.Checkpoint | str) -> None:
    """A string says why there is none."""
    if isinstance(outcome, str):
        run.report(ev.CheckpointFailed, reason=outcome)
    else:
        run.report(ev.CheckpointSaved, checkpoint=outcome)
    if run.stopping:
        concluding.stopped(run)
    else:
        run.enter("starting")


def checkpoint_failed(run: Run, error: Exception) -> None:
    if not isinstance(error, IncompleteCheckpointError):
        return concluding.fail(run, error)
    if run.record.failed_checkpoints + 1 < MAX_INCOMPLETE_CHECKPOINTS:
        return checkpointed(run, str(error))
    run.report(ev.CheckpointFailed, reason=str(error))
    reason = f"The job failed to checkpoint {MAX_INCOMPLETE_CHECKPOINTS} times in a row: {error}"
    return concluding.fail(run, RunError(reason, holds.FAILED_TO_CHECKPOINT, -1))
