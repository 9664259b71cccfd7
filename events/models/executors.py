"""The scheduler's events about executors and their calls. Arguments and results are in the Object Store."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import Event, Number, Stored

CallOutcome = Literal["returned", "raised", "failed", "cancelled"]

_USES = "The other pieces in the Object Store that the pack refers to."


class ExecutorEvent(Event):
    executor: Number
    owner: str


class ExecutorOpened(ExecutorEvent):
    """A program opened an executor, or attached to a named one. New workers are as it describes them."""

    type: Literal["executor_opened"] = "executor_opened"
    name: str
    client: str = Field(description="Made up by the program, for this opening.")
    parent: tuple[int, int, int] | None = Field(default=None, description="The run that the program is.")
    submit_host: str
    job: dict[str, Stored] = Field(description="A worker's attributes.")
    inherited: str = Field(description="The piece that holds a worker's inherited variables.")
    max_workers: int | None = None
    retries: int = 0
    keep_s: float | None = Field(default=None, description="How long results stay. Only a named one has it.")


class ExecutorResized(ExecutorEvent):
    """The limit on an executor's workers changed."""

    type: Literal["executor_resized"] = "executor_resized"
    max_workers: int | None = None


class ExecutorDropped(ExecutorEvent):
    """An executor is over, and its stored values are to be deleted."""

    type: Literal["executor_dropped"] = "executor_dropped"
    reason: str


class ExecutorWorkersAdded(ExecutorEvent):
    """The jobs of a cluster that has just been submitted are an executor's workers."""

    type: Literal["executor_workers_added"] = "executor_workers_added"
    workers_cluster: Number
    count: int


class ExecutorWorkerEnded(ExecutorEvent):
    """A worker's job has ended, and has no calls any more."""

    type: Literal["executor_worker_ended"] = "executor_worker_ended"
    worker: tuple[int, int]
    reason: str | None = Field(default=None, description="None if it was no longer needed.")
    is_fault: bool = Field(
        default=False, description="No worker is added until another takes or ends a call."
    )
    avoid: str | None = Field(default=None, description="The machine on which it could not start.")


class CallsSubmitted(ExecutorEvent):
    """Calls began to wait, numbered from `first`, and the program attached to others."""

    type: Literal["calls_submitted"] = "calls_submitted"
    client: str
    first: int
    keys: list[str] = Field(description="Each new call's identity.")
    functions: list[str] = Field(description="Each one's function, or one name for all.")
    items: list[int] = Field(description="Each one's place in the pack.")
    pack: str = Field(description="The piece that holds their arguments.")
    uses: list[str] = Field(description=_USES)
    attached: list[int] = Field(description="Calls that had been submitted before, and stand.")


class CallsStarted(ExecutorEvent):
    """A worker took a batch of calls."""

    type: Literal["calls_started"] = "calls_started"
    calls: list[int]
    worker: tuple[int, int, int] = Field(description="Its cluster, proc and run.")


class CallsRequeued(ExecutorEvent):
    """Calls that a worker had taken wait again."""

    type: Literal["calls_requeued"] = "calls_requeued"
    calls: list[int]
    reason: str | None = Field(default=None, description="None if the worker had not begun them.")
    is_retry: bool = Field(default=False, description="They failed, and each has used one retry.")
    alone: bool = Field(default=False, description="One of them ended the worker, so none is batched again.")


class CallsEnded(ExecutorEvent):
    """Calls returned, raised an exception, failed in another way, or were cancelled."""

    type: Literal["calls_ended"] = "calls_ended"
    calls: list[int]
    outcome: CallOutcome
    reason: str | None = Field(default=None, description="Of an exception, only its type.")
    seconds: list[float] = Field(default=[], description="How long each took, if its worker said.")
    items: list[int] = Field(default=[], description="Each one's place in the pack.")
    pack: str | None = Field(default=None, description="The piece that holds their results or exceptions.")
    uses: list[str] = Field(default=[], description=_USES)


class CallsForgotten(ExecutorEvent):
    """The results of ended calls are no longer kept."""

    type: Literal["calls_forgotten"] = "calls_forgotten"
    calls: list[int]
