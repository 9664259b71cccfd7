"""Events about workflows. One is named by its manager job's cluster, and a node by its number in it."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, TypeAdapter

from roost.events.models.base import ClusterEvent, JobEvent, ProcRanges
from roost.formats.dag.model import DotFile, JobStateLog, Node, Settings, StatusFile

ScriptKind = Literal["pre", "post", "hold"]
StopCause = Literal["aborted", "removed", "goal reached", "goal out of reach", "halted"]
RETURNED = "An exit code, or minus a signal; -1001 if not submitted, -1002 if removed, -1004 if PRE failed."


@cache
def _nodes_adapter() -> TypeAdapter[list[Node]]:
    return TypeAdapter(list[Node])


def _without_defaults(nodes: list[Node]) -> Any:
    return _nodes_adapter().dump_python(nodes, mode="json", exclude_defaults=True)


class ManagerStarted(JobEvent):
    """A workflow's manager job became running. It has no process and takes no slot."""

    type: Literal["manager_started"] = "manager_started"
    owner: str
    resumed: bool | None = Field(
        default=None, description="It was released; its workflow does not begin anew."
    )


class DependenciesEnded(ClusterEvent):
    """The jobs that a cluster was submitted to run after have succeeded, or one has not and it is held."""

    type: Literal["dependencies_ended"] = "dependencies_ended"
    failure: str | None = None


class FromAccess(ClusterEvent):
    written_by = "access"


class WorkflowLoading(FromAccess):
    """The DAG files have been read and their graph follows. It replaces one left unfinished by a crash."""

    type: Literal["workflow_loading"] = "workflow_loading"


class GraphExtended(FromAccess):
    """Nodes and edges, from the DAG files or, written by the workflow service, added by a user."""

    type: Literal["graph_extended"] = "graph_extended"
    first_node: int
    nodes: Annotated[list[Node], PlainSerializer(_without_defaults)] = Field(
        description="Fields that have their default are left out. A node that is `done` starts as done."
    )
    edges: list[tuple[list[int], list[int]]] = Field(description="Each child waits for each parent.")
    weak: bool | None = Field(default=None, description="A parent that has failed meets these edges too.")
    by: str | None = None


class WorkflowLoaded(FromAccess):
    """The graph is complete, and the workflow can begin."""

    type: Literal["workflow_loaded"] = "workflow_loaded"
    dag_files: list[str]
    settings: Settings
    category_limits: dict[str, int]
    goal: int | None = Field(default=None, description="The number of successes at which it stops.")
    rescue_number: int = 0
    afresh: bool = Field(default=False, description="It goes on from no rescue file, save point or workflow.")
    rescue_file: str | None = Field(default=None, description="Where its rescue file goes if it fails.")
    status_file: StatusFile | None = None
    dot_file: DotFile | None = None
    job_state_log: JobStateLog | None = None
    digests: dict[str, str] | None = Field(
        default=None, description="Of the text of each file that was read."
    )
    continues: int | None = Field(default=None, description="The ended workflow of which it reruns a part.")
    failed: ProcRanges = Field(default=[], description="Nodes that failed there and are not to run again.")


class WorkflowRefused(FromAccess):
    """The DAG files could not be read, or are faulty."""

    type: Literal["workflow_refused"] = "workflow_refused"
    reason: str


class WorkflowWarned(FromAccess):
    """Something in a workflow's files, or in a node's submit file, is probably not what was meant."""

    type: Literal["workflow_warned"] = "workflow_warned"
    warning: str


class ScriptEnded(FromAccess):
    """The script asked for in a step ended. It is never run again."""

    type: Literal["script_ended"] = "script_ended"
    node: int
    step: int
    returned: int = Field(description="An exit code, or minus a signal.")
    message: str | None = Field(default=None, description="The end of its standard error, if it failed.")


class SubmissionFailed(FromAccess):
    """A node's submit file could not be submitted."""

    type: Literal["submission_failed"] = "submission_failed"
    node: int
    step: int
    reason: str


class StepWithheld(FromAccess):
    """A node's PRE script or submission was not begun, as the DAG's halt file exists."""

    type: Literal["step_withheld"] = "step_withheld"
    node: int
    step: int


class HaltLifted(FromAccess):
    """The halt file is gone."""

    type: Literal["halt_lifted"] = "halt_lifted"


class SavePointWritten(FromAccess):
    """A node's save point file is in place, or could not be written."""

    type: Literal["save_point_written"] = "save_point_written"
    node: int


class WorkflowFilesWritten(FromAccess):
    """An ended workflow's rescue, status and metrics files are in place, so its manager job can end."""

    type: Literal["workflow_files_written"] = "workflow_files_written"


class WorkflowEvent(ClusterEvent):
    written_by = "workflow"


class NodesEvent(WorkflowEvent):
    nodes: ProcRanges = Field(description="Ranges of node numbers, both ends included.")


class NodeEvent(WorkflowEvent):
    node: int
    name: str


class NodesReadied(NodesEvent):
    """Nodes whose parents are all done became ready."""

    type: Literal["nodes_readied"] = "nodes_readied"


class NodesBlocked(NodesEvent):
    """Nodes became futile, since an ancestor failed."""

    type: Literal["nodes_blocked"] = "nodes_blocked"


class NodesReset(NodesEvent):
    """Nodes became waiting, as if they had never run."""

    type: Literal["nodes_reset"] = "nodes_reset"


class ScriptAsked(NodeEvent):
    """Access is to run a script. For a PRE or POST script, the node became `pre` or `post`."""

    type: Literal["script_asked"] = "script_asked"
    step: int = Field(description="Numbers what the workflow asks of access.")
    script: ScriptKind
    argv: list[str]


class ScriptDeferred(NodeEvent):
    """A PRE or POST script asked to be run again later."""

    type: Literal["script_deferred"] = "script_deferred"
    until: float


class NodePrepared(NodeEvent):
    """A node's PRE script succeeded, and it became ready again, to be submitted."""

    type: Literal["node_prepared"] = "node_prepared"


class NodePutBack(NodeEvent):
    """A node whose step was withheld became ready again."""

    type: Literal["node_put_back"] = "node_put_back"


class SubmissionAsked(NodeEvent):
    """A node became queued: access is to submit its jobs, whose `cluster_reserved` names this step."""

    type: Literal["submission_asked"] = "submission_asked"
    step: int


class RemovalAsked(NodeEvent):
    """The scheduler is to remove what is left of a node's jobs."""

    type: Literal["removal_asked"] = "removal_asked"
    job_cluster: int
    reason: str


class NodeJobsEnded(NodeEvent):
    """A node became `post`: its jobs are over, and its POST script will judge them."""

    type: Literal["node_jobs_ended"] = "node_jobs_ended"
    returned: int = Field(description=RETURNED)


class NodeInterrupted(NodeEvent):
    """A node's script and jobs are being stopped."""

    type: Literal["node_interrupted"] = "node_interrupted"
    then: Literal["cancel", "skip", "rerun", "stop"]
    reason: str


class NodeSucceeded(NodeEvent):
    """A node became done."""

    type: Literal["node_succeeded"] = "node_succeeded"
    reason: str | None = Field(default=None, description="Set if it was skipped.")


class NodeRetried(NodeEvent):
    """A node failed with retries left, and became ready."""

    type: Literal["node_retried"] = "node_retried"
    returned: int = Field(description=RETURNED)
    reason: str


class NodeFailed(NodeEvent):
    """A node became failed."""

    type: Literal["node_failed"] = "node_failed"
    returned: int = Field(description=RETURNED)
    reason: str


class NodeStopped(NodeEvent):
    """A node became stopped: the workflow's end cut it short, and it does not count as failed."""

    type: Literal["node_stopped"] = "node_stopped"
    reason: str


class WorkflowPaused(WorkflowEvent):
    """No node starts until the workflow is resumed."""

    type: Literal["workflow_paused"] = "workflow_paused"
    by: str


class WorkflowResumed(WorkflowEvent):
    """A paused workflow goes on."""

    type: Literal["workflow_resumed"] = "workflow_resumed"
    by: str


class ThrottlesChanged(WorkflowEvent):
    """Limits were set; the others stay."""

    type: Literal["throttles_changed"] = "throttles_changed"
    limits: dict[str, int] = Field(
        description="Of max_jobs, max_idle, max_pre, max_post, max_hold; 0 is none."
    )
    category_limits: dict[str, int]
    by: str


class WorkflowCounted(WorkflowEvent):
    """The manager job's `DAG_*` attributes. Each of these events has all of them, and replaces the last."""

    type: Literal["workflow_counted"] = "workflow_counted"
    attributes: dict[str, int]


class WorkflowStopping(WorkflowEvent):
    """The workflow ends early: its nodes are stopped, then its FINAL node runs."""

    type: Literal["workflow_stopping"] = "workflow_stopping"
    cause: StopCause
    exit_code: int
    reason: str


class WorkflowEnded(WorkflowEvent):
    """Nothing of the workflow runs any more."""

    type: Literal["workflow_ended"] = "workflow_ended"
    outcome: Literal["succeeded", "failed", "aborted", "removed"]
    exit_code: int
    reason: str
