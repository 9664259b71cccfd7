"""What the scheduler and a worker say outside the log. Any of it may be lost, late or repeated."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import Field

from roost.events.models import (
    EvictionAsked,
    HealthCheck,
    JobContinued,
    JobMatched,
    JobSuspended,
    Model,
    Offer,
    RunCleared,
    RunClosed,
    SignalAsked,
)

HEARTBEAT_SUBJECT = "heartbeat.machine"
# A new scheduler asks for heartbeats here, so that it need not wait for the next ones.
ROLL_CALL_SUBJECT = "rollcall"
# In the offer of a VM's machine, and of no other.
VM_ATTRIBUTE = "CloudVm"
# In that of a worker in a Slurm allocation: when its runs must have ended, in seconds since 1970.
ENDS_ATTRIBUTE = "EndsAt"
# A heartbeat carries no lists, so an offer has these, which make them from the heartbeat's text.
LIVE_LISTS = {
    "ChildRemoteOwner": 'split(RemoteOwners, ",")',
    "ChildAccountingGroup": 'split(AccountingGroups, ",")',
}
FULL_MESSAGE_BYTES = 64 * 1024
QUICKEST_HEARTBEAT_S = 2.0
# The next run in line may start while no more than this is left on disk of the one ahead.
SMALL_SCRATCH_KB = 4096

RunId = tuple[int, int, int]
# A commit's sequence and id. No other pool's log has it, nor a backup made before it.
CommitId = tuple[int, str]
Forwarded = EvictionAsked | JobSuspended | JobContinued | SignalAsked | RunCleared | RunClosed


def order_subject(machine: str) -> str:
    return f"order.{machine}"


class Heartbeat(Model):
    machine: str
    offer: Offer
    runs: list[RunId]
    stopping: bool = False
    # By the worker's monotonic clock. Only the worker reads it, in the answer.
    sent_at: float = 0.0
    # The next one comes within this time.
    every_s: float = QUICKEST_HEARTBEAT_S
    # Why it takes no new runs for now.
    unfit: str | None = None
    # What changes too often to be an event: attributes such as LoadAvg, and what each run uses.
    live_attributes: dict[str, bool | int | float | str] = Field(default={})
    used: list[tuple[RunId, dict[str, float]]] = Field(default=[])


class Start(Model):
    """A committed match, with all that the worker needs to run it."""

    type: Literal["start"] = "start"
    match: JobMatched
    # Stored values, which the scheduler has checked. Checking them again would double an order's cost.
    job: dict[str, Any]
    environment: str | None = None
    accepted_before: bool = False
    # For an instance of an app.
    health: HealthCheck | None = None


class Contact(Model):
    """The answer to a heartbeat. It renews the lease and makes up for lost orders."""

    type: Literal["contact"] = "contact"
    closed: list[RunId]
    suspended: list[RunId]
    # The scheduler's own, since a joined worker's settings may say otherwise.
    lease_s: float
    # The lease counts from the heartbeat, so an answer that comes late cannot lengthen it.
    heartbeat_sent_at: float
    stop: bool = False
    # A large pool asks for fewer heartbeats.
    every_s: float = QUICKEST_HEARTBEAT_S


class Order(Model):
    epoch: int
    # Rises within an epoch. An order that was overtaken counts as lost.
    number: int
    # The scheduler's latest, so the log that holds it also holds what the order tells of.
    commit: CommitId | None = None
    body: Start | Contact | Forwarded = Field(discriminator="type")


def pack(orders: Iterable[Order]) -> Iterator[bytes]:
    """One machine's orders, a line each, in few messages."""
    message = bytearray()
    for order in orders:
        line = order.__pydantic_serializer__.to_json(order, exclude_none=True)
        if message and len(message) + len(line) > FULL_MESSAGE_BYTES:
            yield bytes(message)
            message.clear()
        message += line + b"\n"
    yield bytes(message)


def unpack(message: bytes) -> list[Order]:
    return [Order.model_validate_json(line) for line in message.splitlines()]
