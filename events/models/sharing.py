"""The scheduler's events about sharing the pool and protecting it."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import ClusterEvent, Event, JobEvent, Model, RunEvent


class FactorSet(Event):
    """An account's or a group's priority factor was set. Twice the factor means half the share."""

    type: Literal["factor_set"] = "factor_set"
    account: str
    factor: float | None = Field(default=None, description="None restores that of the settings.")
    by: str


class UsageReset(Event):
    """An account's past usage was forgotten."""

    type: Literal["usage_reset"] = "usage_reset"
    account: str
    by: str


class Room(Model):
    """A share of one machine."""

    machine: str
    amounts: dict[str, int] = Field(
        description="Of cpus, memory_mb, disk_kb, milligpus (1,000 to a GPU), ports and custom resources."
    )


class RoomHeld(JobEvent):
    """Room is kept for an idle job as it comes free, until the job starts or changes."""

    type: Literal["room_held"] = "room_held"
    rooms: list[Room]
    reason: str
    backfill: bool = Field(description="Whether jobs that will end in time may use the room meanwhile.")


class RoomReleased(JobEvent):
    """Room is no longer kept for a job that could not use it."""

    type: Literal["room_released"] = "room_released"


class MachineDrained(Event):
    """A machine takes no new runs until it is undrained."""

    type: Literal["machine_drained"] = "machine_drained"
    machine: str
    reason: str
    by: str
    then_stop: bool = Field(default=False, description="Its worker is to stop once it has no runs.")


class MachineUndrained(Event):
    """A drained machine takes runs again."""

    type: Literal["machine_undrained"] = "machine_undrained"
    machine: str
    by: str


class MachinesReserved(Event):
    """From `start` to `end`, these machines run only the jobs of one owner, account or group."""

    type: Literal["machines_reserved"] = "machines_reserved"
    reservation: int
    machines: list[str]
    holder: str
    start: float
    end: float
    by: str


class ReservationEnded(Event):
    """A reservation ran out or was cancelled."""

    type: Literal["reservation_ended"] = "reservation_ended"
    reservation: int
    by: str


class RunDoubted(RunEvent):
    """A run failed in a way that may be its machine's fault. It costs no retry unless another fails alike."""

    type: Literal["run_doubted"] = "run_doubted"
    machine: str
    reason: str


class Scope(Model):
    """Whose jobs a quarantine keeps off a machine. With neither field, everyone's."""

    owner: str | None = None
    cluster: int | None = None


class MachineQuarantined(Event):
    """A machine gets no jobs of a scope but, if the pool put it there, a probe now and then."""

    type: Literal["machine_quarantined"] = "machine_quarantined"
    machine: str
    scope: Scope
    reason: str
    by: str
    jobs: list[tuple[int, int]] | None = Field(default=None, description="Those that the machine failed.")


class QuarantineLifted(Event):
    """A quarantine ended: a probe succeeded, its grounds are gone, or an administrator said so."""

    type: Literal["quarantine_lifted"] = "quarantine_lifted"
    machine: str
    scope: Scope
    reason: str
    by: str


class MachineTrusted(Event):
    """An administrator said that the pool may not quarantine a machine by itself, or that it may again."""

    type: Literal["machine_trusted"] = "machine_trusted"
    machine: str
    trusted: bool
    by: str


class RunCleared(RunEvent):
    """Every rank of a parallel job is staged, so this one may start."""

    type: Literal["run_cleared"] = "run_cleared"


class RanksEnded(ClusterEvent):
    """Rank 0 of a parallel job exited, or another failed. The rest are stopped, and all get this exit."""

    type: Literal["ranks_ended"] = "ranks_ended"
    rank: int
    exit_code: int | None = None
    exit_signal: int | None = None
