"""The scheduler's events about runs: what it asks of a worker, and what it makes of the reports."""

from typing import Literal

from pydantic import Field

from roost.events.lifecycle import RunStatus
from roost.events.models.base import Checkpoint, JobEvent, RunEvent, Usage

EvictionCause = Literal["evicted", "held", "removed", "finished"]
Outcome = Literal["completed", "evicted", "lost", "retried", "held", "removed", "declined"]


class JobMatched(RunEvent):
    """A job got a share of a machine and became running."""

    type: Literal["job_matched"] = "job_matched"
    machine: str
    slot: int = Field(description="Unique among runs that hold room there; 0 for a job that takes no slot.")
    cpus: int
    memory_mb: int
    disk_kb: int
    checkpoint: Checkpoint | None = Field(default=None, description="What the run resumes from.")
    account: str | None = Field(default=None, description="Whom its usage is charged to, if not its owner.")
    gpus: list[str] | None = None
    gpu_share: float | None = Field(default=None, description="Its part of its one GPU, if not all of it.")
    ports: list[int] | None = Field(default=None, description="Those asked for by number come first.")
    resources: dict[str, int] | None = None
    licences: dict[str, float] | None = Field(default=None, description="Its share of concurrency limits.")
    borrowed_cpus: int | None = Field(default=None, description="Those of its cpus that suspended runs hold.")
    lenders: list[tuple[int, int]] | None = Field(default=None, description="The jobs suspended for it.")
    hosts: list[str] | None = Field(
        default=None, description="For a parallel job, each rank's machine. The rank is the proc."
    )
    pool: str | None = Field(default=None, description="Where it runs, if its machine is a link.")
    early: bool | None = Field(
        default=None, description="It waits behind other runs of its slot. It holds nothing, and stays idle."
    )


class SlotTaken(RunEvent):
    """The runs ahead of an early match are closed, so it holds their room and its job became running."""

    type: Literal["slot_taken"] = "slot_taken"
    stopping: bool | None = Field(default=None, description="It is being evicted, so its job stays as it is.")


class EvictionAsked(RunEvent):
    """The worker is to send the soft signal, then kill what is left."""

    type: Literal["eviction_asked"] = "eviction_asked"
    cause: EvictionCause = Field(
        description="`finished`: its parallel job is over, so its end counts as an exit."
    )
    reason: str
    by: str
    fast: bool = Field(default=False, description="Kill at once.")
    checkpoint_first: bool = Field(default=False, description="Have the job checkpoint before it is stopped.")


class JobSuspended(RunEvent):
    """A job became suspended, and the worker is to freeze its processes."""

    type: Literal["job_suspended"] = "job_suspended"
    by: str
    by_machine: bool | None = Field(default=None, description="The machine's policy has done it already.")


class JobContinued(RunEvent):
    """A suspended job became running, and the worker is to let its processes go on."""

    type: Literal["job_continued"] = "job_continued"
    by: str
    by_machine: bool | None = Field(default=None, description="The machine's policy has done it already.")


class SignalAsked(RunEvent):
    """The worker is to send the job a signal, at most once."""

    type: Literal["signal_asked"] = "signal_asked"
    signal: int
    by: str


class NoteAdded(RunEvent):
    """The job gave a line for its user log, through chirp."""

    type: Literal["note_added"] = "note_added"
    text: str


class CheckpointAccepted(RunEvent):
    """A saved checkpoint became the job's last good one, so the work before it is kept."""

    type: Literal["checkpoint_accepted"] = "checkpoint_accepted"
    checkpoint: Checkpoint
    elapsed_s: float = Field(description="That of the `checkpoint_saved` report.")


class CheckpointDiscarded(JobEvent):
    """The job's checkpoint cannot be restored; its next run starts from another, or from the beginning."""

    type: Literal["checkpoint_discarded"] = "checkpoint_discarded"
    instead: Checkpoint | None = Field(default=None, description="The other of its last two process images.")
    reason: str


class ExitAccepted(RunEvent):
    """This run's exit counts. Its outputs, if it has any, are to be landed."""

    type: Literal["exit_accepted"] = "exit_accepted"
    exit_code: int | None = None
    exit_signal: int | None = None
    outbox: str | None = None
    quick_failure: str | None = Field(default=None, description="How it failed, if it did so at once.")
    earlier_exits: int | None = Field(
        default=None, description="Doubted runs that failed in the same way, and so count with this one."
    )


class RunClosed(RunEvent):
    """A run is over and its share of the machine is free. Later reports about it change nothing."""

    type: Literal["run_closed"] = "run_closed"
    outcome: Outcome
    reason: str | None = None
    started: bool = Field(description="Whether the run reached user code.")
    usage: Usage
    lasted_s: float | None = Field(
        default=None, description="Its time from the match, if that did not go on until this event."
    )
    keeps_outputs: bool | None = Field(
        default=None, description="Not all that it sent back has landed, so its machine is to keep it."
    )
    backoff_s: float | None = Field(
        default=None, description="Set if it came to nothing at once: how long its job waits to run again."
    )
    heard_until: RunStatus | None = Field(
        default=None,
        description="Set if it was given up before its last report: how far it was known to have come. "
        "Reports of later steps may yet precede this event in the log.",
    )
