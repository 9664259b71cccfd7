"""What a shell offers for an argument. With no pool to ask, or a slow one, that is nothing."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from roost.cli.terminal.output import safe
from roost.client.pool import AsyncClient
from roost.events.errors import RoostError

PATIENCE_S = 2

# Each value with a few words about it.
Offers = list[tuple[str, str]]


async def jobs(client: AsyncClient) -> Offers:
    rows = await client.summary(owner=client.user)
    return [(str(row.cluster), row.batch_name or row.command or "") for row in rows]


async def workflows(client: AsyncClient) -> Offers:
    return [(str(each.id), each.dag_file or "") for each in await client.workflows(live=True)]


async def machines(client: AsyncClient) -> Offers:
    return [(each.machine, "" if each.present else "absent") for each in await client.machines()]


def offers(find: Callable[[AsyncClient], Awaitable[Offers]], incomplete: str) -> Offers:
    async def ask() -> Offers:
        async with asyncio.timeout(PATIENCE_S), AsyncClient() as client:
            return await find(client)

    with contextlib.suppress(RoostError, OSError):
        # The shells' scripts evaluate what they are given, so only letters and the like may reach them.
        return [
            (value, "".join(char if char.isalnum() or char in "./_-" else " " for char in safe(about)))
            for value, about in dict(asyncio.run(ask())).items()
            if value.startswith(incomplete)
        ]
    return []
