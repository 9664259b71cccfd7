"""The scheduler's events about submissions and jobs."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import ClusterEvent, JobEvent, JobsEvent, Model, ProcRanges, Stored

STAYS = "The job stays in the queue until `jobs_left_queue`."


class NodeStep(Model):
    """The step of a workflow that asked for a submission."""

    workflow: int
    node: int
    step: int


class InstanceOf(Model):
    """The instance of an app that a job is."""

    app: str
    instance: int


class ClusterReserved(ClusterEvent):
    """A submission began and got its cluster number."""

    type: Literal["cluster_reserved"] = "cluster_reserved"
    owner: str
    submit_host: str
    for_node: NodeStep | None = None
    after: list[tuple[int, int, int, int]] | None = Field(
        default=None,
        description="Jobs that must succeed first, as first and last cluster, first and last proc.",
    )
    for_app: InstanceOf | None = None


class JobsDescribed(ClusterEvent):
    """One part of a submission: the attributes of consecutive jobs. They are not in the queue yet."""

    type: Literal["jobs_described"] = "jobs_described"
    part: int = Field(description="Numbered from 0 within the cluster.")
    first_proc: int
    count: int
    shared: dict[str, Stored] = Field(description='Literals as JSON values, the rest as `{"expr": TEXT}`.')
    columns: dict[str, list[Stored | None]] = Field(
        description="A value for each job; null where it has none."
    )
    held: bool = Field(default=False, description="These jobs are held as they are submitted.")
    environment: str | None = Field(
        default=None, description="The object that holds the inherited variables."
    )
    params: dict[str, list[str | None]] | None = Field(
        default=None, description="Queue variables and a node's VARS, in the form of `columns`."
    )


class AttributeExtended(ClusterEvent):
    """One part of a submission: more text for a shared string too long for one commit."""

    type: Literal["attribute_extended"] = "attribute_extended"
    part: int
    first_proc: int = Field(description="Names the `jobs_described` whose string this continues.")
    name: str
    text: str


class JobsSubmitted(JobsEvent):
    """Described jobs entered the queue, idle. A cluster with a limit lets its jobs in a few at a time."""

    type: Literal["jobs_submitted"] = "jobs_submitted"
    max_materialize: int | None = None
    max_idle: int | None = None


class SubmissionAbandoned(ClusterEvent):
    """The cluster's jobs that have not been submitted never will be."""

    type: Literal["submission_abandoned"] = "submission_abandoned"
    reason: str


class JobsHeld(JobsEvent):
    """Jobs became held. A run may still be stopping."""

    type: Literal["jobs_held"] = "jobs_held"
    reason: str
    code: int = Field(description="HTCondor's hold code.")
    subcode: int = 0


class JobsReleased(JobsEvent):
    """Held jobs became idle."""

    type: Literal["jobs_released"] = "jobs_released"
    reason: str


class JobsEdited(JobsEvent):
    """Attributes were set, each spelled as the jobs already spell it."""

    type: Literal["jobs_edited"] = "jobs_edited"
    attributes: dict[str, Stored]
    whole_cluster: bool = Field(
        default=False, description="Jobs submitted later get the edit too, in an event of theirs."
    )


class JobsRemoved(JobsEvent):
    """Jobs became removed."""

    type: Literal["jobs_removed"] = "jobs_removed"
    reason: str
    stays: bool = Field(default=False, description=STAYS)


class JobRequeued(JobEvent):
    """A job whose run was closed became idle, to run again."""

    type: Literal["job_requeued"] = "job_requeued"
    reason: str


class JobCompleted(JobEvent):
    """A job ended by its own exit, and its outputs are in place."""

    type: Literal["job_completed"] = "job_completed"
    exit_code: int | None = None
    exit_signal: int | None = None
    stays: bool = Field(default=False, description=STAYS)
    noop: bool | None = Field(default=None, description="It had no run, as `noop_job` was true.")


class JobsLeftQueue(ClusterEvent):
    """Completed or removed jobs that had stayed in the queue moved to the history."""

    type: Literal["jobs_left_queue"] = "jobs_left_queue"
    procs: ProcRanges
