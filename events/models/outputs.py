"""What becomes of the files of a run that does not simply exit and have them land."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import Count, RunEvent, Seconds
from roost.events.models.reports import Report


class FilesKept(Report):
    """The job made files that are not sent back. Its machine keeps them for `roost fetch`."""

    type: Literal["files_kept"] = "files_kept"
    files: Count
    size_bytes: Count
    largest: list[tuple[str, Count]] = Field(description="Names at the top of its folder, with their sizes.")
    names: Count = Field(description="How many such names there are in all.")
    kept_s: Seconds = Field(description="For how long, while the machine has room.")


class FilesReplaced(RunEvent):
    """A run's outputs replaced files that, in place, it might have added to. The old ones are kept."""

    written_by = "access"
    type: Literal["files_replaced"] = "files_replaced"
    files: Count
    kept_as: str = Field(description="Where the first of them is.")


class DeliveryAsked(RunEvent):
    """What a run has sent back is to be landed, though no exit of it counts."""

    type: Literal["delivery_asked"] = "delivery_asked"
    outbox: str
