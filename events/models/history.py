"""What a prune leaves in place of the events that it deletes. They take the last ones' positions."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import Event


class HistoryPruned(Event):
    """Up to a position, the log has only the events of what had not ended there."""

    written_by = "archive"
    type: Literal["history_pruned"] = "history_pruned"
    through: int = Field(description="The first position to which one can rewind.")
    through_at: float = Field(description="Its time.")


class UsageCarried(Event):
    """Daily totals of runs that were pruned."""

    written_by = "archive"
    type: Literal["usage_carried"] = "usage_carried"
    rows: list[dict[str, str | int | None]] = Field(description="By day, owner, account and machine.")
