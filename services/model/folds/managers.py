"""What the scheduler must know of workflows and apps."""

from roost.events import models as ev
from roost.services.model.folds.changes import Handlers, change
from roost.services.model.pool_state import PoolState

applies = Handlers()


@applies(ev.ManagerStarted)
def _manager_started(pool: PoolState, event: ev.ManagerStarted, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.started = True
    change(pool, event, at)


@applies(ev.WorkflowCounted)
def _workflow_counted(pool: PoolState, event: ev.WorkflowCounted, at: float) -> None:
    if pool.manager(event.cluster):
        pool.clusters[event.cluster].change(
            [(0, 0)], lambda record: record._replace(edits={**record.edits, **event.attributes})
        )


@applies(ev.WorkflowEnded)
def _workflow_ended(pool: PoolState, event: ev.WorkflowEnded, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.exit_code = event.exit_code


@applies(ev.WorkflowFilesWritten)
def _workflow_files_written(pool: PoolState, event: ev.WorkflowFilesWritten, at: float) -> None:
    if manager := pool.manager(event.cluster):
        manager.files_written = True


@applies(ev.RemovalAsked)
def _removal_asked(pool: PoolState, event: ev.RemovalAsked, at: float) -> None:
    if cluster := pool.clusters.get(event.job_cluster):
        cluster.removal = event.reason


@applies(ev.InstanceAsked)
def _instance_asked(pool: PoolState, event: ev.InstanceAsked, at: float) -> None:
    pool.instances.asked[event.app, event.instance] = event


@applies(ev.InstanceStopAsked)
def _instance_stop_asked(pool: PoolState, event: ev.InstanceStopAsked, at: float) -> None:
    if cluster := pool.clusters.get(event.cluster):
        cluster.removal = event.reason
