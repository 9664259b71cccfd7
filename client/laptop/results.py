"""The results of spooled jobs: bringing them home, reading them in the pool, and how long they last."""

import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from roost.client import answers
from roost.client.listings import Rows
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError, RoostError
from roost.formats.submit import mirror
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.selection import JobIds
from roost.protocol.spool import bringing
from roost.protocol.spool.receipts import Receipt, receipts_in
from roost.protocol.spool.requests import (
    MAX_PART_BYTES,
    DropSpool,
    ListSpools,
    ReadSpool,
    SpoolGoneError,
    SpoolState,
    to_wire,
)

MAX_NAMED = 10
LOG_LOOK_S = 1.0
# For a rerun, a receipt outlasts its spool.
RECEIPT_KEPT_S = 90 * 86400


@dataclass(frozen=True)
class Spool:
    """The pool's copy of a submission's files, with its results."""

    id: str
    cluster: int | None
    """The first that uses it. None if its submit was cut off."""
    folder: str | None
    """Where that was submitted."""
    size_bytes: int
    is_fetched: bool
    """Whether all its results have come home. It then goes early, if its owner needs the room."""
    until: datetime | None
    """None while its jobs are in the queue."""


class Origin(NamedTuple):
    cluster: int
    folder: str
    owner: str


def receipt(connection: Connection, spool: str | None = None) -> Receipt:
    return Receipt(_receipts_folder(connection), spool)


async def spools_of(
    views: AsyncViews, jobs: JobIds | None, constraint: str | None = None, owner: str | None = None
) -> dict[str, Origin]:
    """In the order of their clusters."""
    wanted = f"isString({SPOOL_ID_ATTRIBUTE}) && ({constraint or 'true'})"
    names = ["ClusterId", "Owner", "Iwd", SPOOL_ID_ATTRIBUTE]
    found: dict[str, Origin] = {}
    async for ads in views.stream_ads(jobs, owner=owner, constraint=wanted, scope="all", attributes=names):
        for ad in ads:
            spool, folder = str(ad[SPOOL_ID_ATTRIBUTE]), mirror.original(str(ad["Iwd"]))
            first = found.setdefault(spool, Origin(int(str(ad["ClusterId"])), folder, str(ad["Owner"])))
            if folder != first.folder:
                found[spool] = first._replace(folder=os.path.commonpath([folder, first.folder]))
    return found


async def fetch(
    connection: Connection,
    spools: Mapping[str, Origin],
    to: Path | None,
    overwrite: bool,
    is_asked_for: bool = True,
) -> list[Path]:
    """All that can come does, before any problem is raised."""
    paths, problems = list[Path](), list[str]()
    for spool, (cluster, folder, owner) in spools.items():
        own = receipt(connection, spool)
        if owner != connection.user:
            problems.append(f"cluster {cluster} belongs to {owner}, who alone can fetch its results")
        elif not (to or own.exists()):
            problems.append(f"cluster {cluster} was sent from another computer. Name a folder with --to")
        else:
            target = None if to is None else str(to if len(spools) == 1 else to / str(cluster))
            try:
                brought = await bringing.bring(connection, own, None, target, overwrite, folder)
            except SpoolGoneError:
                gone = f"the pool no longer keeps the files of cluster {cluster}"
                if is_asked_for:
                    problems.append(gone)
                else:
                    answers.warn(gone)
            else:
                answers.warn(*brought.notes)
                paths += map(Path, brought.paths)
                problems += brought.problems
    if problems:
        more = [f"... and {len(problems) - MAX_NAMED} more"] if len(problems) > MAX_NAMED else []
        came = f"{len(paths)} file(s) came home, but not all:" if paths else ""
        raise RoostError("\n".join(filter(None, [came, *problems[:MAX_NAMED], *more])))
    return paths


async def after_wait(connection: Connection, jobs: JobIds | None) -> None:
    """Bring home what these jobs, or all the caller's, have made, if they were sent from this computer."""
    if not (own := {each.id: each for each in receipts_in(_receipts_folder(connection))}):
        return
    spools = await spools_of(AsyncViews(connection), jobs, None if jobs else "ProcId == 0", connection.user)
    if not jobs:
        states = {each.id: each for each in await _states(connection)}
        for spool in own.keys() - states.keys():
            with suppress(FileNotFoundError):
                if own[spool].age_s() > RECEIPT_KEPT_S:
                    own[spool].delete()
        spools = {
            spool: each for spool, each in spools.items() if spool in states and not states[spool].is_fetched
        }
    await fetch(
        connection,
        {spool: each for spool, each in spools.items() if spool in own},
        None,
        False,
        is_asked_for=False,
    )


async def bring_logs(connection: Connection, spool: str) -> None:
    """After a submit, for the programs that read the log at once. A failure must not fail the submit."""
    with suppress(RoostError, OSError):
        own = receipt(connection, spool).read()
        for path in sorted(own.needs.logs)[:MAX_NAMED]:
            await bringing.bring(connection, own, under=path)


class LogKeeper:
    """Brings a user log home again and again, with the results that it tells of."""

    def __init__(self, log: str) -> None:
        self._connection, self._looked_at = Connection(Home(), tell=answers.tell), -math.inf
        found = (each.read() for each in receipts_in(_receipts_folder(self._connection)))
        self._receipts = [each for each in found if os.path.abspath(log) in each.needs.logs]
        self._in_place = waiting.InPlace()

    def catch_up(self) -> None:
        if time.monotonic() - self._looked_at > LOG_LOOK_S:
            self._receipts = [each for each in self._receipts if self._in_place.run(self._bring(each))]
            self._looked_at = time.monotonic()

    async def _bring(self, own: Receipt) -> bool:
        """Returns whether more may come."""
        try:
            brought = await bringing.bring(self._connection, own)
        except SpoolGoneError:
            return False
        answers.warn(*brought.notes, *([] if brought.is_in_use else brought.problems))
        return brought.is_in_use


async def read_end(connection: Connection, path: str, most_bytes: int) -> tuple[bytes, int]:
    """The end of a result, by its path in the mirror, and its whole size."""
    spool, name = mirror.id_of(mirror.root_of(path)), mirror.original(mirror.resolved(path))
    for entry in (await bringing.results(connection, spool, name))[1]:
        if (entry.kind, entry.path) == ("file", name):
            data = bytearray()
            for offset in range(max(0, entry.size_bytes - most_bytes), entry.size_bytes, MAX_PART_BYTES):
                part = to_wire(name), entry.stamp, offset, min(MAX_PART_BYTES, entry.size_bytes - offset)
                data += await connection.ask(ReadSpool(spool, [part]))
            return bytes(data), entry.size_bytes
    raise RefusedError(f"the job has made no {name}")


async def listing(connection: Connection) -> Rows[Spool]:
    states = await _states(connection)
    origins = await spools_of(AsyncViews(connection), None, "ProcId == 0", connection.user) if states else {}
    rows = []
    for each in states:
        cluster, folder, _ = origins.get(each.id) or (None, None, None)
        until = None if each.until is None else datetime.fromtimestamp(each.until, UTC)
        rows.append(Spool(each.id, cluster, folder, each.size_bytes, each.is_fetched, until))
    return Rows(sorted(rows, key=lambda row: row.cluster or 0), Spool)


async def drop(connection: Connection, jobs: JobIds) -> int:
    spools = await spools_of(AsyncViews(connection), jobs, owner=connection.user)
    for spool in spools:
        await connection.ask(DropSpool(spool))
    return len(spools)


async def notes_for_why(connection: Connection, job: str) -> list[str]:
    for spool in await spools_of(AsyncViews(connection), job, owner=connection.user):
        if not (found := await _states(connection, spool)):
            return ["Its files were sent to the pool, which no longer keeps them or its results."]
        if found[0].until is not None and not found[0].is_fetched:
            until = f"{datetime.fromtimestamp(found[0].until):%Y-%m-%d %H:%M}"
            return [f"The pool keeps its results until {until}: `roost fetch {job}` brings them home."]
    return []


async def _states(connection: Connection, only: str | None = None) -> list[SpoolState]:
    return [SpoolState(**each) for each in json.loads(await connection.ask(ListSpools(only)))["spools"]]


def _receipts_folder(connection: Connection) -> Path:
    return connection.home.path / "receipts"
