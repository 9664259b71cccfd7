"""What an executor's program and its workers ask of the scheduler. Each request is safe to send twice.

Values travel as *pieces*: objects of a few MB, named after their content, which the pool never looks into.
A *pack* is a piece with the arguments or the results of several calls.
"""

from datetime import datetime
from typing import Literal, NamedTuple

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request
from roost.protocol.commands import Stored
from roost.protocol.rows import column

NAME_PATTERN = r"(?!executor-\d+$)[A-Za-z][A-Za-z0-9_.-]{0,62}"
PIECE_PATTERN = r"[0-9a-f]{32}-[0-9]{1,8}"
MAX_BATCH_CALLS = 1000
MAX_PIECES = 4000
MAX_FUNCTION_CHARS = 60
# Of a job, as its machine's relay has them.
RELAY_VARIABLE, RUN_KEY_VARIABLE = "ROOST_RELAY", "ROOST_RUN_KEY"
# A worker's exit codes when it cannot run calls: as a shell's for a missing program, and its own.
NO_INTERPRETER, OTHER_VERSION = 127, 78
VERSION_ATTRIBUTE, INTERPRETER_ATTRIBUTE = "RoostPythonVersion", "RoostPython"

CallStatus = Literal["waiting", "running", "returned", "raised", "failed", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class ExecutorRequest(Request):
    executor: int = 0
    client: str = ""
    """Empty for a worker."""
    run: tuple[int, int, int] | None = None
    """The run that asks. Only a machine's relay may say this."""


@dataclass(frozen=True, kw_only=True)
class OpenExecutor(ExecutorRequest):
    """Begin an executor, or attach to the caller's of that name. The answer is `Opened`."""

    subject = "roost.scheduler.executor.open"
    name: str | None
    submit_host: str
    job: dict[str, Stored]
    variables: str
    """A worker's inherited variables, as a JSON object. They are kept out of the log."""
    max_workers: int | None
    retries: int
    keep_s: float


@dataclass(frozen=True)
class Opened:
    executor: int
    name: str
    version: int
    """What to `WatchCalls` from."""
    cpus: int
    """Of the machines that are present."""
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class ResizeExecutor(ExecutorRequest):
    """Change how many workers an executor may have."""

    subject = "roost.scheduler.executor.resize"
    max_workers: int | None


@dataclass(frozen=True, kw_only=True)
class CloseExecutor(ExecutorRequest):
    """The program is done. An executor without a name ends, and a named one's idle workers leave."""

    subject = "roost.scheduler.executor.close"


@dataclass(frozen=True, kw_only=True)
class FindPieces(ExecutorRequest):
    """Answer with those of the pieces that the pool lacks. It keeps the others for two more minutes."""

    subject = "roost.scheduler.executor.find"
    pieces: list[str]


@dataclass(frozen=True, kw_only=True)
class PutPiece(ExecutorRequest):
    """Store a piece. It goes after two minutes, unless a call refers to it by then."""

    subject = "roost.scheduler.executor.put"
    base64: str


@dataclass(frozen=True, kw_only=True)
class GetPiece(ExecutorRequest):
    """The answer is the bytes of one of the executor's pieces."""

    subject = "roost.scheduler.executor.get"
    piece: str


@dataclass(frozen=True, kw_only=True)
class SubmitCalls(ExecutorRequest):
    """Queue the calls of a pack, but for those whose key stands already. The answer lists their numbers."""

    subject = "roost.scheduler.executor.submit"
    keys: list[str]
    functions: list[str]
    pack: str
    uses: list[str]


@dataclass(frozen=True, kw_only=True)
class CancelCalls(ExecutorRequest):
    """Give up calls that no worker has taken. The answer lists those."""

    subject = "roost.scheduler.executor.cancel"
    calls: list[int]


@dataclass(frozen=True, kw_only=True)
class WatchCalls(ExecutorRequest):
    """Answer with `Changes` once there are any after that version, or within a second."""

    subject = "roost.scheduler.executor.watch"
    version: int


class Change(NamedTuple):
    call: int
    status: CallStatus
    pack: str | None
    place: int
    """In the pack."""
    reason: str | None


@dataclass(frozen=True)
class Changes:
    version: int
    calls: list[Change]
    ended_workers: list[tuple[str, str | None]]
    workers: list[str]
    """Those that run."""


@dataclass(frozen=True, kw_only=True)
class TakeCalls(ExecutorRequest):
    """A worker asks for its next batch. The answer is `Taken`, within a second."""

    subject = "roost.scheduler.executor.take"
    most: int
    idle_s: float


@dataclass(frozen=True)
class Taken:
    batch: int
    calls: list[tuple[int, str, int]]
    """Each one's number, pack, and place in that."""
    leave: bool


@dataclass(frozen=True, kw_only=True)
class ReportCalls(ExecutorRequest):
    """A worker tells what came of calls of its batch, and gives back others that it has not begun."""

    subject = "roost.scheduler.executor.report"
    batch: int
    ended: list[tuple[int, Literal["returned", "raised", "failed"], str | None, float]]
    """Each one's number, outcome, reason and seconds, in the order of the pack."""
    pack: str | None
    uses: list[str]
    given_back: list[int]


@dataclass(frozen=True)
class ListExecutors(Request):
    """The caller's executors, or everybody's for an administrator. The answer is a list of `ExecutorInfo`."""

    subject = "roost.scheduler.executor.list"


@dataclass(frozen=True)
class ExecutorInfo:
    """An executor that the pool keeps."""

    name: str
    owner: str
    calls: dict[str, int]
    """Those that are kept, counted by their status."""
    workers: list[str]
    """Their jobs, running or not."""
    stored_bytes: int
    expires_at: datetime | None
    """When the last of its results goes. None if it has no name, or is at work."""


@dataclass(frozen=True)
class DropExecutor(Request):
    """End an executor, with its calls, workers and stored results."""

    subject = "roost.scheduler.executor.drop"
    name: str
    owner: str | None = None


@dataclass(frozen=True)
class ReadOutcome(Request):
    """Where one of the caller's failed calls is in its pack, a newline, and that pack. It may be empty."""

    subject = "roost.scheduler.executor.outcome"
    executor: int
    call: int


@dataclass(frozen=True)
class Call:
    """A row of `calls`."""

    executor: int = column("Its executor's number. A name that is used again after a drop has a new one.")
    name: str = column("Its executor's name.")
    owner: str = column("Who submitted it.")
    call: int = column("Its number in the executor, from 0.")
    function: str = column("The name of what it calls.")
    status: CallStatus = column("waiting, running, returned, raised, failed or cancelled.")
    reason: str | None = column("The type of what it raised, or why it failed or waits again.")
    cluster: int | None = column("The cluster of the worker job that last took it.")
    proc: int | None = column("That job's number in its cluster.")
    run: int | None = column("The number of that job's run.")
    retries: int = column("How many it has used.")
    submitted_at: datetime = column("When the pool got it.")
    started_at: datetime | None = column("When a worker last took it, with the rest of its batch.")
    ended_at: datetime | None = column("When the pool heard of its end.")
    duration_s: float | None = column("How long its last try took, with the transfer of its values.")


# All that a job may ask through its machine, by the last word of the subject.
RELAYED: dict[str, type[ExecutorRequest]] = {
    kind.subject.rpartition(".")[2]: kind for kind in ExecutorRequest.__subclasses__()
}
