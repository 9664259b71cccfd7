"""How far a workflow has come, as its files report it."""

from dataclasses import dataclass
from enum import IntEnum


class NodeStatus(IntEnum):
    """The numbers are those of the node status file."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


@dataclass(frozen=True, slots=True)
class NodeProgress:
    status: NodeStatus = NodeStatus.NOT_READY
    details: str = ""
    retries_used: int = 0
    queued_jobs: int = 0
    idle_jobs: int = 0  # Not counting the held ones.
    held_jobs: int = 0
    cut_short: bool = False  # By the workflow's end. It shows as an error, but is not counted as one.
    has_only_weak_children: bool = False  # If it failed, it then counts as done in a rescue file.

    @property
    def has_failed(self) -> bool:
        return self.status == NodeStatus.ERROR and not self.cut_short
