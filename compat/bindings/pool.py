"""The one client that all of a process's bindings share."""

import functools
from typing import TYPE_CHECKING

from roost.client.blocking import blocking
from roost.client.pool import Client
from roost.compat.in_step import AsyncClient

if TYPE_CHECKING:
    from roost.formats.submit import Submission


class _AsyncPool(AsyncClient):
    async def reserve(self) -> int:
        from roost.client import submitting

        return await submitting.reserve(self._connection)

    async def send(self, submission: "Submission") -> list[str]:
        from roost.client import submitting

        return await submitting.send(self._connection, submission.cluster, submission)

    async def abandon(self, cluster: int, reason: str) -> None:
        from roost.client import submitting

        await submitting.abandon(self._connection, cluster, reason)


class Pool(Client):
    """The steps of a submission are apart here, since a transaction names a cluster before it commits."""

    _asynchronous = _AsyncPool

    reserve = blocking(_AsyncPool.reserve)
    send = blocking(_AsyncPool.send)
    abandon = blocking(_AsyncPool.abandon)


# Programs make a Schedd for each call and never close one, so each must not cost a thread and a connection.
shared_pool = functools.cache(Pool)
