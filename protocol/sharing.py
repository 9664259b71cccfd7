"""What clients ask of the scheduler about sharing the pool and protecting it, and the answers."""

from typing import Literal

from roost.formats.lazy_dataclasses import dataclass, field
from roost.protocol.calls import Request
from roost.protocol.selection import JobRange, Selection


@dataclass(frozen=True)
class ListReasons(Request):
    """The answer is a list of `ShortReason`, for the selected jobs that are idle. A constraint is ignored."""

    subject = "roost.scheduler.reasons"
    selection: Selection


@dataclass(frozen=True)
class ShortReason:
    cluster: int
    first_proc: int
    last_proc: int
    reason: str


@dataclass(frozen=True)
class ListAccounts(Request):
    """The answer is a list of `Account`, the next to be served first."""

    subject = "roost.scheduler.accounts"


@dataclass(frozen=True)
class Account:
    """Whom a job's usage is charged to: its owner, `GROUP.USER`, or `nice-user.OWNER`."""

    account: str
    group: str | None
    factor: float
    usage: float
    """The cpus it has used, averaged over time with the pool's half-life."""
    running_cpus: int
    score: float
    """The factor times the sum of those two. The lowest is served first."""
    quota: int | None
    idle_jobs: int
    cpu_hours: float


@dataclass(frozen=True)
class SetAccount(Request):
    """Set or restore a factor, or forget past usage. For administrators."""

    subject = "roost.scheduler.account"
    account: str
    action: Literal["factor", "reset"]
    factor: float | None = None


@dataclass(frozen=True)
class InspectMachines(Request):
    """The answer is a list of `MachineDetail`, for one machine or all."""

    subject = "roost.scheduler.machines"
    machine: str | None


@dataclass(frozen=True)
class RunDetail:
    job: str
    run: int
    owner: str
    status: str
    held: dict[str, int | float]
    used: dict[str, float]
    """Its cpus, memory_mb and disk_kb at the last heartbeat."""
    gpus: list[str]
    ports: list[int]


@dataclass(frozen=True)
class MachineDetail:
    """Amounts are of cpus, memory_mb, disk_kb, gpus, ports and custom resources."""

    machine: str
    total: dict[str, int | float]
    held: dict[str, int | float]
    used: dict[str, float]
    free: dict[str, int | float]
    runs: list[RunDetail]
    notes: list[str]
    """Whatever else keeps jobs off it: absence, a drain, quarantines, reservations, room held for a job."""
    live_attributes: dict[str, bool | int | float | str]


@dataclass(frozen=True)
class ActOnMachine(Request):
    """For administrators. A drain lets runs finish, unless `evict` has them checkpoint and leave."""

    subject = "roost.scheduler.machine"
    action: Literal["drain", "undrain", "quarantine", "lift", "trust", "distrust", "stop", "give up"]
    machine: str | None
    """None names all, for a drain, an undrain or a stop."""
    reason: str | None = None
    evict: bool = False
    owner: str | None = None
    cluster: int | None = None
    """The scope of a quarantine. Lifting with neither lifts all of the machine's."""


@dataclass(frozen=True)
class ReserveMachines(Request):
    """For administrators. Times are seconds since 1970. The answer is a `Reservation`."""

    subject = "roost.scheduler.reservation.make"
    machines: list[str]
    holder: str
    start: float
    end: float


@dataclass(frozen=True)
class Reservation:
    reservation: int
    holder: str
    start: float
    end: float
    machines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CancelReservation(Request):
    """For administrators."""

    subject = "roost.scheduler.reservation.cancel"
    reservation: int


@dataclass(frozen=True)
class ListReservations(Request):
    """The answer is a list of `Reservation`."""

    subject = "roost.scheduler.reservation.list"


@dataclass(frozen=True)
class Swap(Request):
    """Evict a running job, letting it checkpoint, and give its room to an idle one."""

    subject = "roost.scheduler.swap"
    running: JobRange
    queued: JobRange


@dataclass(frozen=True)
class ReadCheckpoint(Request):
    """The answer is the job's last good checkpoint, a tar file, in pages."""

    subject = "roost.scheduler.checkpoint"
    job: JobRange
