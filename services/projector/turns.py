"""Sharing the projector: one user's queries take only some of its threads and children at a time."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator

from roost.events.errors import RoostError
from roost.services.projector.children import MAX_CHILDREN

MAX_AT_ONCE_EACH = MAX_CHILDREN // 2


class Turns:
    def __init__(self) -> None:
        self._room: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_AT_ONCE_EACH))

    async def taken_by(
        self, user: str, pages: AsyncGenerator[bytes], most_s: float | None
    ) -> AsyncGenerator[bytes]:
        """A turn lasts for the making of one page, so that an answer left in a pager holds none."""
        async with contextlib.aclosing(pages):
            while True:
                try:
                    async with self._room[user], asyncio.timeout(most_s):
                        page = await anext(pages, None)
                except TimeoutError:
                    problem = f"the query was stopped after {most_s:g} s, the limit that `sql_timeout` sets"
                    raise RoostError(problem) from None
                if page is None:
                    return
                yield page
