"""The messages that are neither calls nor commits. Each is repeated, or asked for again, if it is lost."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import to_json

from roost.protocol import orders
from roost.protocol.commands import ServiceInfo
from roost.services.runtime import roster

T = TypeVar("T")


def _as_json(message: Any) -> list[bytes]:
    return [to_json(message)]


@dataclass(frozen=True)
class Topic(Generic[T]):
    name: str
    subject: str
    kind: type[T]
    description: str
    encode: Callable[[T], Iterable[bytes]] = _as_json
    decode: Callable[[bytes], T] | None = None
    is_acknowledged: bool = False
    """Whether its sender waits for an empty reply. Such messages are handled side by side."""


@dataclass(frozen=True)
class Beat:
    name: str
    pid: int
    standby: bool


BEATS = Topic("Beat", "heartbeat.service.{supervisor}", Beat, "A service tells its supervisor that it lives.")
HEADS = Topic("Head", "heartbeat.head", list[ServiceInfo], "A supervisor tells the others of its processes.")
EDITIONS = Topic(
    "Edition",
    "archive.edition",
    int,
    "A supervisor tells the projectors that history was pruned or forgotten.",
)
HEARTBEATS = Topic(
    "Heartbeat", orders.HEARTBEAT_SUBJECT, orders.Heartbeat, "A worker tells the scheduler of its runs."
)
ORDERS = Topic(
    "Orders",
    orders.order_subject("{machine}"),
    list[orders.Order],
    "The scheduler's orders for one machine, as a line of JSON each.",
    orders.pack,
    orders.unpack,
)
ROLL_CALLS = Topic(
    "RollCall",
    orders.ROLL_CALL_SUBJECT,
    bytes,
    "A new scheduler asks for heartbeats.",
    lambda _: [b""],
    bytes,
)
SLURM_NEEDED = Topic(
    "SlurmNeeded",
    "link.needed",
    bytes,
    "The scheduler has jobs for Slurm, so the first head's supervisor is to keep that link running.",
    lambda _: [b""],
    bytes,
)
ROSTER_CHANGES = Topic(
    "RosterChange",
    roster.HEED_SUBJECT,
    str,
    "A supervisor asks the scheduler to act on the roster, and to empty the machine that it names, if any.",
    decode=bytes.decode,
    is_acknowledged=True,
)
