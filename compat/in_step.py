"""The client of HTCondor's commands and bindings, whose users read the queue and the user log together."""

import os
import time
from collections.abc import AsyncIterator

from roost.client import answers, pool
from roost.protocol import commands, queries
from roost.protocol.calls import Request
from roost.protocol.connection import Connection

PATIENCE_S = 2.5
# A command asks several things, and must not wait for a silent service at each.
LEAVE_ALONE_S = 5.0


class _InStepWithUserLogs:
    """Holds each query's answer back until the user logs have caught up with it. It writes nothing."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ask_from = 0.0

    async def ask(self, request: Request) -> bytes:
        return b"".join([page async for page in self.pages(request)])

    async def pages(self, request: Request) -> AsyncIterator[bytes]:
        pages = self._connection.pages(request)
        first = await anext(pages, None)
        if isinstance(request, queries.Query) and time.monotonic() >= self._ask_from:
            warnings = await answers.user_logs_caught_up(
                self._connection, commands.SyncUserLogs(), PATIENCE_S
            )
            self._ask_from = time.monotonic() + LEAVE_ALONE_S * bool(warnings)
            answers.warn(*warnings)
        if first is not None:
            yield first
        async for page in pages:
            yield page


class AsyncClient(pool.AsyncClient):
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        super().__init__(home)
        self._source = _InStepWithUserLogs(self._connection)


class Client(pool.Client):
    _asynchronous = AsyncClient
