"""What is asked of a supervisor about the pool's history. Times are seconds since 1970."""

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import MachineRequest, Request
from roost.protocol.selection import JobRange

# What stands in place of the text of a forgotten job.
ERASED = "(forgotten)"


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


@dataclass(frozen=True)
class Prune(Request):
    """For administrators: delete what had ended by a time, or by now. The answer is a `Pruned`."""

    subject = "roost.supervisor.prune"
    before: float | None
    is_trial: bool


@dataclass(frozen=True)
class Pruned:
    """What a prune has deleted or, in a trial, would."""

    before: float
    position: int
    """The first to which one can rewind afterwards."""
    events: int
    jobs: int
    workflows: int
    kept_jobs: int
    """Earlier ones that stay, since they, their cluster or their workflow had not ended."""
    heads_down: list[int]
    """These delete their copies when they are back."""


@dataclass(frozen=True)
class Forget(Request):
    """For their owner or an administrator: erase the text of ended jobs. The answer is a `Forgotten`."""

    subject = "roost.supervisor.forget"
    jobs: JobRange
    is_trial: bool


@dataclass(frozen=True)
class Forgotten:
    """How many jobs were forgotten or, in a trial, would be, and where their text may remain."""

    jobs: int
    shared_clusters: list[int]
    """These have other jobs, with which what they all have in common stays."""
    served_clusters: list[int]
    """An app or an executor made these, and keeps its description of them."""
    user_logs: list[str]
    set_aside: list[str]
    """Folders in which `roost repair` has kept parts of the log."""
    machines: list[str]
    """Those that ran them and could not be told."""
    heads_down: list[int]
    """These erase their copies when they are back."""
    spools: list[str]
    """Those that are deleted, with any results in them: each is an id, or a folder of the caller's."""
    kept_spools: list[str]
    """Other jobs have files in these too, or they are in the folder of another user or computer."""
    pools: list[str]
    """Other pools that ran them, and have histories of their own."""


@dataclass(frozen=True)
class DropJobs(MachineRequest):
    """For administrators: delete the kept files of ended jobs, and what the journal has of them."""

    subject = "roost.worker.drop"
    jobs: list[tuple[int, int, int]]
    """Each is a cluster, with its first and last proc."""
