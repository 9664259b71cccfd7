"""What a test may fix, to aim seeds at one kind of trouble. The seed chooses all the rest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Below every timeout; past a service's lease; past the short lease of runs and the scheduler's patience.
BRIEF, MEDIUM, LONG = (0.0, 2.0), (5.0, 8.0), (22.0, 27.0)
SHORT_LEASE_S, LONG_LEASE_S = 6, 2400


class Scenario(NamedTuple):
    standbys: Sequence[bool] = (False, False, False, True)
    # Whether a head's services share one process.
    together: Sequence[bool] = (False, True)
    leases_s: Sequence[int] = (SHORT_LEASE_S, SHORT_LEASE_S, LONG_LEASE_S)
    machine_counts: Sequence[int] = (1, 2, 2)
    workloads: Sequence[str] = (
        *("jobs", "jobs", "jobs jobs", "dag", "dag", "dag"),
        *("blocked", "contest", "contest", "app", "cloud", "flock", "grid"),
    )
    job_lengths_s: Sequence[float] = (0.001, 0.05, 0.5, 0.5, 2, 2, 4, 30)
    command_counts: Sequence[int] = (0, 1, 1, 2, 3)
    script_share: float = 0.4
    transfer_share: float = 0.7
    job_counts: tuple[int, int] = (1, 3)
    # What the jobs that fill the pool say, and what the one says that comes after them.
    contests: Sequence[tuple[str, str]] = (
        ("plain", "urgent"),
        ("plain", "urgent brief"),
        ("plain", "ben"),
        ("nice", "plain"),
        ("plain", "favoured"),
        ("urgent", "favoured"),
        # In these the latecomer must wait.
        ("favoured", "urgent"),
        ("urgent", "ben"),
    )
    app_changes: Sequence[str] = ("update", "update", "break", "scale", "kill")
    cloud_failures: Sequence[str] = (
        *("refused", "throttled", "lost request", "lost answer"),
        *("no list", "no boot", "reclaim"),
    )
    cloud_failure_share: float = 0.3
    link_failures: Sequence[str] = (*("lost request", "lost answer", "late") * 2, "outage")
    link_failure_share: float = 0.08
    faults: Sequence[str] = (
        *["crash"] * 4,
        *["pause", "partition", "storm"] * 2,
        *("stop", "stall", "loss", "echo", "broker_crash", "keeper_crash", "reboot", "clock_jump"),
    )
    fault_lengths_s: Sequence[tuple[float, float]] = (*[BRIEF] * 6, *[MEDIUM] * 3, LONG)
    # With these, every one of `faults` strikes that service or its host, once: seed N after the
    # service's Nth step since the first such event.
    victim: str | None = None
    after: str | None = None
    # Whether the heads archive, prune and forget meanwhile.
    keeps_history: bool = False
    # For planting faults: services to use in place of the real ones, and whether writers are fenced.
    services: Mapping[str, type] = {}
    fences: bool = True
    far_end: type | None = None


# Enough short jobs to be matched early.
MANY_SHORT = {
    "workloads": ["jobs"],
    "job_counts": (16, 24),
    "job_lengths_s": [0.03, 0.09],
}
