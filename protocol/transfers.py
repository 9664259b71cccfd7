"""What a worker that does not see the users' folders asks of access. Access does it as the job's owner."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from roost.protocol.calls import Request


@dataclass
class Source:
    """A file or folder that a run needs."""

    path: str
    name: str
    """Where it arrives."""
    role: Literal["input", "stdin", "image", "first_checkpoint", "state", "folders"] = "input"
    """`stdin` is a streamed one, and `state` is part of a checkpoint that was left in place.

    Of `folders`, only the folders in it arrive, empty.
    """
    url: str = ""


@dataclass
class Stream:
    """The file of a job's `output` or `error`."""

    kind: Literal["output", "error"]
    path: str
    keep_bytes: int
    mode: int
    is_live: bool = True
    """Whether it is written while the job runs. If not, it lands with the outputs."""


@dataclass
class AboutRun(Request):
    run_id: tuple[int, int, int]


@dataclass
class StoreInputs(AboutRun):
    """Put a run's inputs in the Object Store, and check or begin the files of its streams."""

    subject: ClassVar[str] = "roost.access.inputs"
    sources: list[Source] | None
    """None if the list is long, and so is in the Object Store itself."""
    streams: list[Stream]
    cached: list[str]
    """Objects that the worker has already."""
    damaged: list[str]
    only_checks_dataflow: bool = False
    """Store nothing, and say whether the job's outputs are up to date."""


@dataclass
class StoredInputs:
    objects: list[str] = field(default_factory=list)
    """To be unpacked in this order."""
    hold: tuple[str, int, int] | None = None
    """The reason, code and subcode, if they cannot be stored."""
    is_up_to_date: bool = False

    def __post_init__(self) -> None:
        # So that it is not sent. The first release's workers fail on a field that they do not know.
        if not self.is_up_to_date:
            del self.is_up_to_date


@dataclass
class WriteStream(AboutRun):
    """Write part of a run's streamed output."""

    subject: ClassVar[str] = "roost.access.stream"
    stream: Stream
    offset: int
    base64: str


@dataclass
class MakeRoom(AboutRun):
    """Delete the inputs that no run is waiting for, since the Object Store is full."""

    subject: ClassVar[str] = "roost.access.room"
    delay: str | None
    """Why the run waits, if it does."""
