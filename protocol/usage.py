"""The report of what a pool's runs have held, used and cost."""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request

UsageGrouping = Literal["owner", "group", "machine", "month", "day", "pool"]


@dataclass(frozen=True)
class SumUsage(Request):
    """The answer is a `Usage` a line. Days are in ISO 8601 and UTC, and `until` is the first left out."""

    subject = "roost.projector.usage"
    by: UsageGrouping
    since: str | None
    until: str | None


@dataclass(frozen=True)
class Usage:
    """What some runs held, which is what their jobs requested, and what they used of it."""

    name: str | None
    """The owner, group, machine, month or day. None for no group, or for the cost of VMs that ran nothing."""
    runs: int
    """Those that began in this time."""
    waiting_hours: float
    """How long their jobs were idle before them."""
    cpu_hours: float
    used_cpu_hours: float
    goodput_cpu_hours: float
    badput_cpu_hours: float
    gpu_hours: float
    used_gpu_hours: float
    memory_gb_hours: float
    used_memory_gb_hours: float
    """Each run's peak, for all of its time."""
    cloud_cost: float
