"""A worker's keepers after an upgrade. One of an earlier version keeps its runs, and is given no new ones."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from roost.events.errors import RoostError
from roost.services.platform import tags
from roost.services.worker.process import keeper
from roost.services.worker.process.keeper import Message
from roost.services.worker.process.keeper_link import KeeperLink


class Former:
    """A keeper whose socket and lock were renamed, to make way for another."""

    def __init__(self, link: KeeperLink, folder: Path) -> None:
        self.link, self._folder = link, folder
        # The last start of each of its runs, by tag.
        self.attempts: dict[int, int] = {each["tag"]: each["attempt"] for each in link.earlier_notices}

    def end_if_idle(self) -> None:
        if not self.attempts:
            self.link.send("quit")
            self.link.close()
            for name in (keeper.SOCKET_NAME, tags.KEEPER_LOCK_NAME):
                (self._folder / f"{self.link.identity}.{name}").unlink(missing_ok=True)


class Keepers:
    """Stands for one `KeeperLink`."""

    is_there = staticmethod(KeeperLink.is_there)

    def __init__(self, current: KeeperLink, formers: list[Former]) -> None:
        self._current, self._formers = current, formers
        self._links = [current, *(each.link for each in formers)]
        self.identity = current.identity
        self.earlier_notices = [notice for link in self._links for notice in link.earlier_notices]

    @classmethod
    async def connect(cls, folder: Path) -> "KeeperLink | Keepers":
        """Just the link, if there is no former keeper."""
        current = await KeeperLink.connect(folder)
        if current.version < keeper.VERSION:
            current.close()
            for name in (keeper.SOCKET_NAME, tags.KEEPER_LOCK_NAME):
                (folder / name).rename(folder / f"{current.identity}.{name}")
            current = await KeeperLink.connect(folder)
        formers = []
        for path in folder.glob(f"*.{keeper.SOCKET_NAME}"):
            if link := await KeeperLink.greet(folder, path.name):
                formers.append(former := Former(link, folder))
                former.end_if_idle()
            else:
                path.unlink()
        busy = [each for each in formers if each.attempts]
        return cls(current, busy) if busy else current

    def send(self, do: str, **details: Any) -> None:
        if (tag := details.get("tag")) is None:
            for link in self._links:
                link.send(do, **details)
            return
        former = next((each for each in self._formers if tag in each.attempts), None)
        # A run that starts again after a checkpoint moves to the current one.
        if former and (do == "forget" or (do == "spawn" and details["attempt"] > former.attempts[tag])):
            del former.attempts[tag]
            former.link.send("forget", tag=tag)
            former.end_if_idle()
            former = None
        (former.link if former else self._current).send(do, **details)

    async def notices(self) -> AsyncIterator[Message]:
        heard: asyncio.Queue[Message | RoostError] = asyncio.Queue()

        async def listen(link: KeeperLink, former: Former | None) -> None:
            with contextlib.suppress(RoostError, ConnectionError):
                async for notice in link.notices():
                    heard.put_nowait(notice)
            if former is None or former.attempts:
                heard.put_nowait(RoostError("the keeper has ended"))

        pairs = [(self._current, None), *((each.link, each) for each in self._formers)]
        listening = [asyncio.create_task(listen(*pair)) for pair in pairs]
        try:
            while not isinstance(notice := await heard.get(), RoostError):
                yield notice
            raise notice
        finally:
            for task in listening:
                task.cancel()
