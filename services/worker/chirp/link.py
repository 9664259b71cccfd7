"""Asking the pool's services for one run, as its owner."""

import asyncio
import json

from roost.events.errors import NoPoolError, NotNowError, RefusedError
from roost.formats.classad import Stored, from_stored, unparse
from roost.protocol import commands, queries
from roost.protocol.calls import Request
from roost.protocol.connection import Connection
from roost.protocol.selection import JobRange, Selection
from roost.services.worker.runs.run import Run

RETRY_PAUSE_S = 1.0
# What chirp answers for an attribute that the job lacks.
MISSING = "UNDEFINED"


class Link:
    def __init__(self, run: Run, connection: Connection) -> None:
        self.run, self._connection = run, connection
        cluster, proc, _ = run.id
        self._job = Selection((JobRange(cluster, cluster, proc, proc),))

    async def ask(self, request: Request) -> bytes:
        """It waits for a service that is away, unless the run is being stopped."""
        while True:
            if self.run.record.has_ended or self.run.phase in ("abandoned", "closed"):
                raise RefusedError("the run is over")
            try:
                return await self._connection.ask(request)
            except (NoPoolError, NotNowError) as error:
                if self.run.stopping:
                    raise RefusedError(str(error)) from None
            await asyncio.sleep(RETRY_PAUSE_S)

    async def attribute(self, name: str) -> str:
        lines = await self.ask(queries.ListAds(self._job, "queue", "id", None, (name,)))
        for line in lines.splitlines():
            for spelling, value in json.loads(line)["job"].items():
                if spelling.lower() == name.lower():
                    return unparse(from_stored(value))
        return MISSING

    async def edit(self, attributes: dict[str, Stored]) -> None:
        if not json.loads(await self.ask(commands.Edit(self._job, attributes)))["changed"]:
            raise RefusedError("the job has left the queue")
