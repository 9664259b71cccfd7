"""Checking the heartbeats of joined machines, whose offers go into the log and are replayed for ever."""

import logging
from collections.abc import Awaitable, Callable

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from pydantic import ValidationError

from roost.events.commits import first_fault
from roost.events.errors import RefusedError
from roost.events.models import Offer
from roost.formats.classad import Stored
from roost.protocol import attributes
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.orders import Heartbeat
from roost.services.runtime.machine_subjects import HEARTBEAT_PREFIX, machine_of

MAX_HEARTBEAT_BYTES = 2**20
MAX_OFFER_BYTES = 256 * 1024
MAX_AMOUNT, MAX_DISK_KB = 2**31, 2**50
MAX_ID_CHARS = 200
MAX_PAUSE_S = 3600
MAX_REMEMBERED = 20_000
_ALWAYS_MEASURED = {"cpus", "memory_mb"}
_NAMING = ("machine", "name")

logger = logging.getLogger(__name__)


class JoinedHeartbeats:
    def __init__(self) -> None:
        # Each machine's last offer, as it was sent and as it counts.
        self._offers: dict[str, tuple[Offer, Offer]] = {}

    async def listen(self, connection: Nats, take: Callable[[Heartbeat], Awaitable[None]]) -> None:
        async def arrived(message: Msg) -> None:
            machine = machine_of(message.subject.removeprefix(HEARTBEAT_PREFIX))
            try:
                await take(self.read(machine, message.data))
            except (RefusedError, ValueError) as error:
                fault = first_fault(error) if isinstance(error, ValidationError) else str(error)
                logger.warning("a heartbeat of %s was refused: %.300s", machine, fault)

        await connection.subscribe(f"{HEARTBEAT_PREFIX}*", cb=arrived)

    def read(self, machine: str, body: bytes) -> Heartbeat:
        """`machine` is the broker's word on who sent it."""
        if len(body) > MAX_HEARTBEAT_BYTES:
            raise RefusedError(f"it has {len(body):,} bytes; the limit is {MAX_HEARTBEAT_BYTES:,}")
        beat = Heartbeat.model_validate_json(body)
        if beat.machine != machine:
            raise RefusedError(f"it speaks for {beat.machine[:80]!r}")
        amounts = [beat.sent_at, *(amount for _, used in beat.used for amount in used.values())]
        if not 0 < beat.every_s <= MAX_PAUSE_S or not all(abs(each) < MAX_DISK_KB for each in amounts):
            raise RefusedError("a number in it is out of range")
        if not all(used.keys() >= _ALWAYS_MEASURED for _, used in beat.used):
            raise RefusedError("it must say what each run uses of cpus and memory")
        live = {name: value for name, value in beat.live_attributes.items() if name.lower() not in _NAMING}
        _check_attributes({**live})
        if machine not in self._offers or self._offers[machine][0] != beat.offer:
            if len(self._offers) > MAX_REMEMBERED:
                self._offers.clear()
            self._offers[machine] = beat.offer, _checked(beat.offer, machine)
        unfit = beat.unfit and beat.unfit[:MAX_REASON_CHARS]
        return beat.model_copy(
            update={"offer": self._offers[machine][1], "live_attributes": live, "unfit": unfit}
        )


def _checked(offer: Offer, machine: str) -> Offer:
    """With the machine's true name, so that it is given no job that asks for another."""
    if (size := len(offer.model_dump_json().encode())) > MAX_OFFER_BYTES:
        raise RefusedError(f"its offer has {size:,} bytes; the limit is {MAX_OFFER_BYTES:,}")
    amounts = offer.cpus, offer.memory_mb, *offer.resources.values()
    first_port, last_port = offer.ports or (1, 1)
    if not (
        all(0 <= amount < MAX_AMOUNT for amount in amounts)
        and 0 <= offer.disk_kb < MAX_DISK_KB
        and 0 < first_port <= last_port < 2**16
    ):
        raise RefusedError("an amount in its offer is out of range")
    attributes.check_names(offer.resources, frozenset(["cpus", "memory_mb", "disk_kb", "gpus", "ports"]))
    for each in (offer.attributes, *offer.gpus):
        _check_attributes(each)
    ids = [gpu.get("Id") for gpu in offer.gpus]
    are_short = all(isinstance(each, str) and len(each) <= MAX_ID_CHARS for each in ids)
    if not are_short or len(set(ids)) < len(ids):
        raise RefusedError("each of its GPUs needs a short Id of its own")
    others = {name: value for name, value in offer.attributes.items() if name.lower() not in _NAMING}
    named = {"Machine": machine, "Name": f"slot1@{machine}", **others}
    return offer.model_copy(update={"attributes": named, "link": None})


def _check_attributes(named: dict[str, Stored]) -> None:
    attributes.check_names(named, frozenset())
    for name, value in named.items():
        attributes.check_values(name, [value])
