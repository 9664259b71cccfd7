"""Doing many small pieces of work in one go, where handing each to a thread costs more than the piece."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Key, Item, Result]):
    """Items with one key that come in the same turn of the event loop make a batch. None waits for more.

    `work` gives a result for each item, in order. If it raises, so does each `do` of the batch.
    """

    def __init__(self, work: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._work = work
        self._gathering: dict[Key, tuple[list[Item], asyncio.Task[Sequence[Result]]]] = {}

    async def do(self, key: Key, item: Item) -> Result:
        """The batch goes on if this is cancelled."""
        if key not in self._gathering:
            self._gathering[key] = [], asyncio.create_task(self._run(key))
        items, running = self._gathering[key]
        number = len(items)
        items.append(item)
        return (await asyncio.shield(running))[number]

    async def _run(self, key: Key) -> Sequence[Result]:
        return await self._work(key, self._gathering.pop(key)[0])
