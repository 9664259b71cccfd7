"""The scheduler's way to the roster."""

from nats.aio.client import Client as Nats

from roost.services.runtime import roster
from roost.services.runtime.roster import EMPTYING_S, HEED_EVERY_S, HEED_SUBJECT

__all__ = ["EMPTYING_S", "HEED_EVERY_S", "HEED_SUBJECT", "Registrar"]


class Registrar:
    def __init__(self, connection: Nats, *_: object) -> None:
        self._connection = connection

    async def read(self) -> tuple[roster.Roster, int]:
        return await roster.read(self._connection)
