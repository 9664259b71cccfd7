"""What is asked of a supervisor about the pool's history. Times are seconds since 1970."""

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request


@dataclass(frozen=True)
class Archive(Request):
    """For administrators: archive the commits stored by a time, or all. The answer is an `Archived`."""

    subject = "roost.supervisor.archive"
    before: float | None


@dataclass(frozen=True)
class Archived:
    """What the archive holds."""

    commits: int
    new_commits: int
    files: int
    size_bytes: int
    is_trimmed: bool
    """Whether the broker has let go of them. It does not until every head has the files."""
