"""All that the core can ask of the shell, and what comes of it. Whatever names a `user` is done as them."""

from dataclasses import dataclass
from email.message import EmailMessage
from typing import Any, Literal, NamedTuple

from roost.events import models as ev
from roost.formats import dag
from roost.formats.submit import Context, Submission
from roost.protocol.calls import Request
from roost.protocol.orders import RunId
from roost.services.access.agenda import Effect
from roost.services.access.notifications.notices import Notice
from roost.services.access.state import ManagerJob
from roost.services.access.user_logs.records import Record
from roost.services.access.workflows.manager import Manager


@dataclass
class Flush(Effect[None]):
    """Wait until the log has every event so far."""


@dataclass
class Answer(Effect[None]):
    call: Any
    warnings: list[str]


class Landed(NamedTuple):
    files: int
    output_bytes: int
    replaced: tuple[str, ...] = ()
    """Where the files that they replaced are kept."""


class NotLanded(NamedTuple):
    reason: str
    errno: int | None
    outputs: Literal["incomplete", "kept", "gone"]
    passing: Literal["deputy lost", "disk full"] | None = None


class OutputPlaces(NamedTuple):
    files: list[str]
    trees: list[str]
    """Each with all that is below it."""
    flat_folder: str | None
    """It takes files of any name, and no folders."""
    replaced_folder: str | None


@dataclass
class Land(Effect[Landed | NotLanded]):
    user: str
    run_id: RunId
    outbox: str
    exit_code: int | None
    exit_signal: int | None
    again: bool
    """An earlier try may have left temporary files."""
    places: OutputPlaces | None = None
    """Where they may land, if their machine's word on that is not taken."""


@dataclass
class DiscardOutbox(Effect[None]):
    """Once the state has every event so far. It tells the worker that it may drop its copy."""

    user: str
    outbox: str


@dataclass(frozen=True)
class Appended:
    """True unless the records must be tried again."""

    problem: str = ""
    may_pass: bool = False
    device: int | None = None
    """The file system that has to be synced, if any."""
    begun: bool = False
    """After a failure: the file holds text, so whoever deletes it does not want it back."""
    sent_bytes: int = 0
    """After a failure: how much a pipe has taken, since it cannot be asked."""

    def __bool__(self) -> bool:
        return not self.may_pass


@dataclass
class Append(Effect[Appended]):
    user: str
    records: list[Record]
    written_through: int
    in_doubt: bool
    last_try: Appended


@dataclass
class PutOnDisk(Effect[None]):
    user: str
    paths: list[str]


@dataclass
class Compose(Effect[EmailMessage]):
    notice: Notice


class Refusal(NamedTuple):
    code: int
    text: str


@dataclass
class Send(Effect[dict[str, Refusal]]):
    """Gives the recipients that do not get it. Raises `RefusedError` if trying again will not help."""

    channel: str
    message: EmailMessage
    only_to: list[str]


@dataclass
class OpenWorkflow(Effect[Manager]):
    """Fetch its environment, and kill those of its `scripts` that a crash has left running."""

    number: int
    job: ManagerJob
    scripts: list[ev.ScriptAsked]


@dataclass
class Load(Effect[tuple[list[ev.Event], ev.WorkflowLoaded, list[str]]]):
    """Gives the graph's events, the event that follows them, and warnings."""

    user: str
    number: int
    manager: Manager


@dataclass
class RunScript(Effect[tuple[int, str | None] | None]):
    """Gives what it returned and, if that is not 0, its last words. None if the lease's end killed it."""

    user: str
    asked: ev.ScriptAsked
    node: dag.Node
    manager: Manager


@dataclass
class KillScript(Effect[None]):
    asked: ev.ScriptAsked


@dataclass
class Expand(Effect[Submission | None]):
    """Read a node's submit description. Without its cluster's number, a large one gives None."""

    user: str
    node: dag.Node
    facts: dag.NodeFacts
    context: Context
    is_numbered: bool
    halt_file: str = ""
    """If it exists, `HaltedError` is raised."""


class HaltedError(Exception):
    """The workflow's halt file exists."""


@dataclass
class LookFor(Effect[bool]):
    user: str
    path: str


@dataclass
class AskScheduler(Effect[bytes]):
    user: str
    request: Request


@dataclass
class WriteFiles(Effect[None]):
    """Call the function of `workflows/files.py` that has this name."""

    user: str
    writer: str
    arguments: tuple[object, ...]
