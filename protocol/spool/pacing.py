"""Sizing the parts of a transfer to the link, so that each is answered before it would be sent again."""

from roost.protocol import waiting
from roost.protocol.calls import Request
from roost.protocol.connection import Connection
from roost.protocol.spool.requests import MAX_PART_BYTES

FIRST_BYTES, LEAST_BYTES = 128 * 1024, 16 * 1024
QUICK_S, SLOW_S = 0.5, 1.5


class Pace:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.part_bytes = FIRST_BYTES

    async def ask(self, request: Request) -> bytes:
        began = waiting.now()
        answer = await self._connection.ask(request)
        if (took_s := waiting.now() - began) < QUICK_S:
            self.part_bytes = min(2 * self.part_bytes, MAX_PART_BYTES)
        elif took_s > SLOW_S:
            self.part_bytes = max(self.part_bytes // 2, LEAST_BYTES)
        return answer
