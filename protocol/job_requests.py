"""What a worker asks for a job that uses chirp."""

from dataclasses import dataclass, field
from typing import ClassVar

from roost.protocol.transfers import AboutRun

MAX_PART_BYTES = 1024 * 1024


@dataclass
class UseFile(AboutRun):
    """Do one thing to a file on the submit host, as the job's owner. The answer is `FileAnswer`."""

    subject: ClassVar[str] = "roost.access.file"
    token: str
    """A repeat has the same, and is not done again."""
    operation: str
    words: list[str]
    """Paths, which start from the job's folder, and the flags of an `open`."""
    numbers: list[int] = field(default_factory=list)
    base64: str = ""


@dataclass
class FileAnswer:
    base64: str = ""
    errno: int = 0


@dataclass
class AddNote(AboutRun):
    """Add a line to the user log of a job that is running."""

    subject: ClassVar[str] = "roost.scheduler.note"
    text: str
