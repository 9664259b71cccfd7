"""Links to other pools and to Slurm: their names, and what a link asks of the pool at its far end."""

from typing import Any

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request

SLURM = "slurm"
# A link's machine and its service are both called this, and then the link's name.
PREFIX = "link."
SLURM_MACHINE = PREFIX + SLURM
# In the other pool, a flocked job has its id at home in this.
FLOCKED_JOB_ATTRIBUTE = "FlockedJob"


@dataclass(frozen=True)
class ReadTerms(Request):
    """The answer is `Terms`."""

    subject = "roost.scheduler.terms"


@dataclass(frozen=True)
class Terms:
    now: float
    """By the clock with which the scheduler judges jobs' policies."""
    lease_s: float
    """How long its runs go on without it."""
    free_cpus: int
    machines: dict[str, dict[str, Any]]
    """The `Capacity` of each, or in a large pool of one of each kind."""
