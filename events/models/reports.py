"""What workers and access report. A report stays true even if its run was given up."""

from typing import Literal

from pydantic import Field, FiniteFloat

from roost.events.models.base import (
    Checkpoint,
    ClusterEvent,
    Code,
    Count,
    Event,
    Number,
    RunEvent,
    Seconds,
    Usage,
)


class Report(RunEvent):
    written_by = "worker"

    elapsed_s: Seconds = Field(description="Since the worker took the run up, on its monotonic clock.")


class RunAccepted(Report):
    """The worker accepted the run."""

    type: Literal["run_accepted"] = "run_accepted"


class RunStaged(Report):
    """The executable and the inputs are in place."""

    type: Literal["run_staged"] = "run_staged"
    input_bytes: Count = 0


class RunForwarded(Report):
    """A link has queued the run's program in another pool or in Slurm, or has news of its wait there."""

    type: Literal["run_forwarded"] = "run_forwarded"
    far_job: str | None = Field(default=None, description="Its id there, once it has one.")
    reason: str | None = Field(default=None, description="Why it has not started.")


class RunStarted(Report):
    """The checkpoint, if any, is restored and the job's process has started."""

    type: Literal["run_started"] = "run_started"


class RunRestarted(Report):
    """The job's work went on after a checkpoint: its process was started anew, or was unfrozen."""

    type: Literal["run_restarted"] = "run_restarted"


class WorkBegun(Report):
    """The job marked the start of its work. The time since its process started counts as a restart."""

    type: Literal["work_begun"] = "work_begun"


class CheckpointBegun(Report):
    """The job marked the start of a checkpoint, or exited to have one taken."""

    type: Literal["checkpoint_begun"] = "checkpoint_begun"


class CheckpointSaved(Report):
    """The checkpoint is stored."""

    type: Literal["checkpoint_saved"] = "checkpoint_saved"
    checkpoint: Checkpoint


class CheckpointFailed(Report):
    """The checkpoint could not be stored. The last good one stands."""

    type: Literal["checkpoint_failed"] = "checkpoint_failed"
    reason: str


class RunSuspended(Report):
    """The run's processes are frozen."""

    type: Literal["run_suspended"] = "run_suspended"
    by_machine: bool = Field(default=False, description="The machine's own SUSPEND policy did it.")


class RunContinued(Report):
    """The run's processes go on with what they were doing."""

    type: Literal["run_continued"] = "run_continued"


class RunMeasured(Report):
    """What a live run has used, reported when its memory grows and every few minutes."""

    type: Literal["run_measured"] = "run_measured"
    usage: Usage


class MetricsReported(Report):
    """The job wrote numbers on `ROOST_MARK_FD`. Lines that come too quickly share one event."""

    type: Literal["metrics_reported"] = "metrics_reported"
    metrics: dict[str, FiniteFloat | None] = Field(description="By name; null for NaN or an infinity.")
    malformed: Count | None = Field(default=None, description="How many more lines had a fault.")
    first_malformed: str | None = Field(default=None, description="The run's first such line, and its fault.")


class LeftoversKilled(Report):
    """Processes that outlived the job's main one were killed."""

    type: Literal["leftovers_killed"] = "leftovers_killed"
    count: Count
    commands: list[str] = Field(description="Of the first few.")


class RunEntered(Report):
    """A user was let into the run, to start a shell or another command there."""

    type: Literal["run_entered"] = "run_entered"
    by: str
    terminal: bool = Field(description="Whether the command got a terminal, and not pipes.")


class FinalReport(Report):
    """A run's last report: none of its processes is left."""

    usage: Usage = Usage()
    outbox: str | None = Field(
        default=None, description="The path or object where its outputs wait; none if there are none."
    )
    joined: bool | None = Field(
        default=None, description="Added by the gate: its outputs may land only where the job's ad says."
    )


class RunDeclined(FinalReport):
    """The worker has no room for the run, or is stopping."""

    type: Literal["run_declined"] = "run_declined"
    reason: str
    busy_ports: list[Code] | None = Field(default=None, description="Its ports that another program has.")


class RunFailed(FinalReport):
    """The run could not start or go on, for a reason that its owner must mend."""

    type: Literal["run_failed"] = "run_failed"
    reason: str
    code: Code = Field(description="HTCondor's hold code.")
    subcode: Code = 0
    checkpoint_unusable: bool = False
    exceeded: Literal["memory", "disk", "cpu_time", "wall_time", "stall_time"] | None = Field(
        default=None, description="The limit for which the worker killed it."
    )


class RunEvicted(FinalReport):
    """The worker stopped the run, because it was asked to or is itself stopping."""

    type: Literal["run_evicted"] = "run_evicted"
    reason: str
    used_memory_mb: Count | None = Field(
        default=None, description="What it used, if it was over its share when the machine ran short."
    )


class RunLost(FinalReport):
    """The worker lost track of the run, or its lease ran out."""

    type: Literal["run_lost"] = "run_lost"
    reason: str


class RunExited(FinalReport):
    """The job ended of its own accord. `elapsed_s` is the moment of the exit."""

    type: Literal["run_exited"] = "run_exited"
    exit_code: Code | None = None
    exit_signal: Code | None = None
    packing_s: Seconds = Field(default=0.0, description="From the exit until the outputs were ready to land.")
    skipped: bool | None = Field(default=None, description="It never started, as `skip_if_dataflow` allowed.")


class ReportsRefused(Event):
    """The gate took these out of a joined machine's commit: they were faulty, or about runs not its own."""

    written_by = "worker"
    type: Literal["reports_refused"] = "reports_refused"
    count: Count
    problem: str = Field(description="Of the first.")


class InputsStored(RunEvent):
    """A run's inputs are in the Object Store, or in its worker's cache."""

    written_by = "access"
    type: Literal["inputs_stored"] = "inputs_stored"
    objects: list[str]


class TransferDelayed(RunEvent):
    """A run's inputs or outputs are waiting for room."""

    written_by = "access"
    type: Literal["transfer_delayed"] = "transfer_delayed"
    reason: str


class OutputsLanded(RunEvent):
    """A run's outputs are in place, and on disk."""

    written_by = "access"
    type: Literal["outputs_landed"] = "outputs_landed"
    files: Count
    output_bytes: Count


class OutputsFailed(RunEvent):
    """Some of a run's outputs are missing or could not be written."""

    written_by = "access"
    type: Literal["outputs_failed"] = "outputs_failed"
    reason: str
    errno: Code
    outputs: Literal["incomplete", "kept", "gone"] = Field(
        default="incomplete",
        description="`incomplete`: all that there is has landed. `kept`: nothing has, and all can be "
        "tried again. `gone`: they were lost on their way.",
    )


class NotificationSent(ClusterEvent):
    """A notification about a job, or about a whole cluster, was sent or given up."""

    written_by = "access"
    type: Literal["notification_sent"] = "notification_sent"
    proc: Number | None = None
    cause: Count = Field(description="The position of the event that it tells of.")
    problem: str | None = Field(default=None, description="Why a channel did not take it.")


class UserLogsWritten(Event):
    """This writer's user logs hold every event up to a position, on disk, but for those left behind."""

    written_by = "access"
    type: Literal["user_logs_written"] = "user_logs_written"
    through: Count
    user_log: str | None = Field(default=None, description="If given, the event is about this one file.")
    written_as: str | None = Field(
        default=None, description="Whose account writes that file, if not the pool's."
    )
    problem: str | None = Field(
        default=None, description="Why it is left behind. With none, it is in step again."
    )
    begun: bool | None = Field(
        default=None, description="Whether it held text, so is not made again if deleted."
    )
