"""The `[scheduler]` table: how the pool is shared and protected."""

from typing import Annotated

from pydantic import Field

from roost.formats.units import Duration, DurationOrZero, Megabytes
from roost.services.model.settings.table import Table

Factor = Annotated[float, Field(gt=0, le=1e12)]


class GroupSettings(Table):
    quota: int | None = Field(
        default=None, ge=0, description="Cpus that the group gets first. Without `surplus`, also its limit."
    )
    surplus: bool = Field(default=False, description="Whether it may also use cpus that nobody else wants.")
    factor: Factor = Field(default=1, description="Multiplies the factors of its members.")
    members: list[str] = Field(default=[], description="In a shared pool: who may name it. Default: anyone.")


class SchedulerSettings(Table):
    request_cpus: int = Field(default=1, ge=1, description="The cpus of a job that requests none.")
    request_memory: Megabytes = Field(default=128, description="The memory of a job that requests none.")
    request_disk: Megabytes = Field(default=1, description="The disk of a job that requests none.")
    concurrency_limits: dict[str, Annotated[float, Field(ge=0)]] = Field(
        default={}, description="A table of how many of each licence the pool has. Others have no limit."
    )
    max_jobs_per_user: int = Field(
        default=5_000_000, ge=1, description="Jobs that one user may have queued, withheld ones included."
    )
    half_life: Duration = Field(default=86400, description="Past usage counts half as much after this time.")
    factors: dict[str, Factor] = Field(
        default={}, description="A table of priority factors by account. Default: 1."
    )
    groups: dict[str, GroupSettings] = Field(default={}, description="A table for each accounting group.")
    hold_room_after: DurationOrZero = Field(
        default=60, description="How long smaller jobs may pass a waiting one before room is held for it."
    )
    preempt: bool = Field(
        default=False, description="Whether to evict runs to restore fair shares and quotas."
    )
    preempt_after: DurationOrZero = Field(
        default=600, description="A younger run is not evicted for fair share."
    )
    suspend_limit: DurationOrZero = Field(
        default=600, description="An urgent job allowed no longer than this suspends runs, and evicts none."
    )
    short_run: DurationOrZero = Field(
        default=0.1, description="Jobs seen to end sooner than this are matched early. 0 turns that off."
    )
    quick_failure: DurationOrZero = Field(
        default=10, description="A failure that comes sooner may be the machine's fault. 0 turns that off."
    )
    quarantine_after: int = Field(
        default=3,
        ge=1,
        description="A machine is quarantined after quickly failing this many jobs that succeed elsewhere.",
    )
    probe_every: Duration = Field(default=300, description="How often a quarantined machine gets one job.")
