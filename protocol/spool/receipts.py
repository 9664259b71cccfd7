"""What a submitter notes about a spool: what was sent, where results may land, and what has come home.

It is kept on the submitter's own disk, so nothing that the pool says can widen those places.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from roost.events.errors import RoostError
from roost.formats.submit.mirror import SPOOL_ID
from roost.formats.submit.needs import Needs, Places
from roost.protocol import waiting
from roost.protocol.home import try_lock, write_private

LOCK_LOOK_S = 0.1


class Known(NamedTuple):
    """A file that is the same here and in the spool."""

    stamp: str
    """Of the one here."""
    result: str = ""
    """The stamp of the spool's, if it came from there."""


class Receipt:
    """Its fields are read from the disk by `held`, and written back by `save`."""

    def __init__(self, folder: str | os.PathLike[str], id: str | None = None) -> None:
        self.folder, self.id = Path(folder), id or os.urandom(10).hex()
        if not re.fullmatch(SPOOL_ID, self.id):
            raise RoostError(f"{self.id[:80]!r} is not the id of a spool")
        self._path = self.folder / f"{self.id}.json"
        self.sent_at_ns = time.time_ns()
        self.needs = Needs()
        self.known: dict[str, Known] = {}
        # How much of each of the spool's user logs is in the one here.
        self.log_bytes: dict[str, int] = {}

    def exists(self) -> bool:
        return self._path.exists()

    def others(self) -> Iterator["Receipt"]:
        return (each.read() for each in receipts_in(self.folder) if each.id != self.id)

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """One process at a time sends to a spool or brings from it."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(self._path.with_suffix(".lock"), "ab") as lock:
            while not try_lock(lock.fileno()):
                await waiting.sleep(LOCK_LOOK_S)
            await waiting.to_thread(self.read)
            yield

    def read(self) -> "Receipt":
        try:
            saved = json.loads(self._path.read_bytes())
            self.sent_at_ns, self.log_bytes = saved["sent_at_ns"], saved["log_bytes"]
            self.known = {path: Known(*stamps) for path, stamps in saved["known"].items()}
            places = Places(**_sets(saved["needs"].pop("places")))
            self.needs = Needs(**_sets(saved["needs"]), places=places)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError):
            raise RoostError(f"{self._path} is damaged. Delete it, and use `roost fetch --to`") from None
        return self

    def save(self) -> None:
        fields = {name: getattr(self, name) for name in ("sent_at_ns", "needs", "known", "log_bytes")}
        text = json.dumps(fields, default=lambda value: sorted(value) if type(value) is set else vars(value))
        write_private(self._path, text.encode())

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
        self._path.with_suffix(".lock").unlink(missing_ok=True)

    def age_s(self) -> float:
        return time.time() - self._path.stat().st_mtime


def receipts_in(folder: Path) -> list[Receipt]:
    """Not read yet."""
    return [Receipt(folder, path.stem) for path in folder.glob("*.json") if re.fullmatch(SPOOL_ID, path.stem)]


def _sets(lists: dict[str, list[str]]) -> dict[str, Any]:
    return {name: set(values) for name, values in lists.items()}
