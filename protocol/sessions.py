"""Sessions: the standard streams of a process in a job, reached by request and reply through its worker.

An attached job has one for its main process, and each command that enters a job has another. Every request is
safe to send twice, since data is numbered by its offset and the rest is given as a whole state.
"""

from typing import NamedTuple

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.calls import MachineRequest

# A job with this attribute has a session in place of its files. It is "pipes", or a terminal's size: "24x80".
ATTACHED_ATTRIBUTE = "AttachedTo"
PIPES = "pipes"
# The name of the session of an attached job's main process.
MAIN = ""
# A session is hung up when its client has been silent for this long, unless that has asked for longer.
PATIENCE_S = 120.0

# Rows and columns.
Size = tuple[int, int]


class Ending(NamedTuple):
    status: int
    """The exit code, or minus the signal."""
    problem: str | None
    """Why it did not start, or was cut short."""


@dataclass(frozen=True)
class AboutSession(MachineRequest):
    run_id: tuple[int, int, int]
    name: str


@dataclass(frozen=True)
class EnterRun(AboutSession):
    """Start a command beside a run's processes, in a session whose name the client has made up."""

    subject = "roost.worker.session.enter"
    command: list[str]
    size: Size | None
    """With none, it gets pipes instead of a terminal."""
    terminal_type: str | None = None


@dataclass(frozen=True)
class ReadSession(AboutSession):
    """Drop a session's output before an offset, and answer with the frames after it, if any come soon."""

    subject = "roost.worker.session.read"
    offset: int


@dataclass(frozen=True)
class WriteSession(AboutSession):
    """Add to a session's input. The answer is a `Receipt`. With no data, it waits a little for room."""

    subject = "roost.worker.session.write"
    offset: int
    base64: str
    is_last: bool = False


class Receipt(NamedTuple):
    offset: int
    """All input before it has been taken."""
    room: int
    is_closed: bool


@dataclass(frozen=True)
class SteerSession(AboutSession):
    """Say what has happened at the client's end of a session, from its start."""

    subject = "roost.worker.session.steer"
    size: Size | None = None
    signals: list[int] = field(default_factory=list)
    closed_streams: list[int] = field(default_factory=list)
    patience_s: float = PATIENCE_S
    hangs_up: bool = False
