"""Events about the pool itself."""

from typing import Any, Literal

from pydantic import Field

from roost.events.models.base import Event, Model, Stored


class SchedulerTookOver(Event):
    """A scheduler began its epoch, which its commits carry."""

    type: Literal["scheduler_took_over"] = "scheduler_took_over"
    host: str
    half_life_s: float = Field(default=86400.0, description="That with which usage decays from here on.")


class ClockChecked(Event):
    """The scheduler's clock or the broker's jumped, and the scheduler compared them."""

    type: Literal["clock_checked"] = "clock_checked"
    step_s: float = Field(default=0.0, description="How far the broker's moved. No duration includes it.")


class Revoked(Event):
    """A user or a machine may connect no more. The user's jobs are held, and the machine's runs stopped."""

    type: Literal["revoked"] = "revoked"
    kind: Literal["user", "machine"]
    name: str
    by: str


class Readmitted(Event):
    """A revoked user or machine has new credentials. Held jobs stay held until they are released."""

    type: Literal["readmitted"] = "readmitted"
    kind: Literal["user", "machine"]
    name: str


class CommandAnswered(Event):
    """The outcome of a command, also of one that changed nothing. A repeat gets this answer."""

    type: Literal["command_answered"] = "command_answered"
    command_id: str
    command: str
    by: str
    outcome: dict[str, Any]


class Capacity(Model):
    """All that a machine has, held or free."""

    cpus: int
    memory_mb: int
    disk_kb: int
    attributes: dict[str, Stored]
    gpus: list[dict[str, Stored]] = Field(default=[], description="Each one's properties, with its `Id`.")
    ports: tuple[int, int] | None = Field(default=None, description="The range from which any port is given.")
    resources: dict[str, int] = Field(default={}, description="Custom resources, by name in lower case.")


class Link(Model):
    """What is at the far end of a machine that stands for another pool, or for Slurm."""

    name: str
    machines: dict[str, Capacity] = Field(default={}, description="The other pool's, or one of each kind.")
    after_s: float = Field(default=0.0, description="How long a job waits before it may go there.")
    outlives_lease_s: float | None = Field(
        default=None, description="How long a run may go on there after its lease. None: until it is ended."
    )


class Offer(Capacity):
    """What a machine offers."""

    link: Link | None = Field(default=None, description="Set if it passes its runs on to another system.")


class MachineJoined(Event):
    """A machine appeared, came back, or changed what it offers."""

    type: Literal["machine_joined"] = "machine_joined"
    machine: str
    offer: Offer


class MachineAbsent(Event):
    """A machine stopped or fell silent. It gets no new runs; its live ones have their lease."""

    type: Literal["machine_absent"] = "machine_absent"
    machine: str
    reason: str
    silent: bool | None = Field(default=None, description="Nothing is known of its runs any more.")
    heard_at: float | None = Field(default=None, description="When a silent one was last heard.")


class MachineLeft(Event):
    """An absent machine with no runs will never come back, and is forgotten."""

    type: Literal["machine_left"] = "machine_left"
    machine: str
    reason: str


class Unreadable(Event):
    """Stands for a worker's event that is unknown or invalid. It is never written, and changes nothing."""

    type: Literal["unreadable"] = "unreadable"
    problem: str
    text: str = Field(description="The start of what was stored.")
