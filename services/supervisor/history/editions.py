"""Making a new edition of the archive: one that is pruned, or has forgotten some jobs.

The commits concerned are archived and trimmed first, so that the archive alone has them. The new files then
go to most heads, and one change of the catalog puts them in place of the old, which each head then deletes.
"""

import asyncio
import math
import subprocess
import sys
from collections.abc import Awaitable, Callable

from pydantic import Field

from roost.events import log
from roost.events.archive.catalog import Catalog
from roost.events.commits import Cursor
from roost.events.errors import RoostError
from roost.events.models import Model, ProcRanges
from roost.services.platform import forking
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.archivist import Archivist


class Order(Model):
    """To prune `before` a time, or else to forget `jobs`."""

    catalog: Catalog = Catalog()
    before: float | None = None
    is_trial: bool = False
    jobs: dict[int, ProcRanges] = Field(default={})


class Draft(Model):
    """What comes of an order. With no `catalog`, nothing is to change."""

    catalog: Catalog | None = None
    cut: Cursor = Cursor()
    events: int = 0
    jobs: int = 0
    workflows: int = 0
    kept_jobs: int = 0
    served_clusters: list[int] = Field(default=[])


Rewrite = Callable[[ArchiveFolder, Order], Awaitable[Draft]]


async def rewrite_apart(folder: ArchiveFolder, order: Order) -> Draft:
    command = [
        sys.executable,
        "-P",
        "-m",
        "roost.services.supervisor.history.rewriting",
        str(folder.home.path),
    ]
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, preexec_fn=forking.die_with_parent
    )
    try:
        written, said = await asyncio.to_thread(process.communicate, order.model_dump_json().encode())
    finally:
        process.kill()
    if process.returncode:
        # Only its last line: the rest of a traceback would go to a user.
        cause = said.decode(errors="replace").strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise RoostError(f"the archive could not be rewritten, and is as it was: {cause}")
    return Draft.model_validate_json(written)


async def issue(archivist: Archivist, order: Order, rewrite: Rewrite) -> Draft:
    """Returns once the catalog has changed, if it is to."""
    copies, before = archivist.copies, math.inf if order.before is None else order.before
    while True:
        end = (await archivist.seal(before, await log.last_sequence(archivist.connection))).end
        if not order.is_trial and not await archivist.trim_through(end, copies.most):
            raise RoostError("too few heads have the archive, so nothing has changed; see `roost problems`")
        async with archivist.sealing:
            old = await copies.adopt()
            if old.trimmed < old.end and not order.is_trial:
                continue
            try:
                draft = await rewrite(archivist.folder, order.model_copy(update={"catalog": old}))
            except RoostError:
                # Another head may have replaced a file that it was reading.
                if set(old.files) <= set((await copies.adopt()).files):
                    raise
                continue
            if draft.catalog is None or await _put_in_place(archivist, old, draft.catalog):
                return draft


async def _put_in_place(archivist: Archivist, old: Catalog, new: Catalog) -> bool:
    """False if another head has changed the segments that it was made from."""
    await archivist.copies.spread(old, [file for file in new.files if file not in old.files])

    def replaced(latest: Catalog) -> Catalog | None:
        if latest.edition != old.edition or latest.segments[: len(old.segments)] != old.segments:
            return None
        segments = new.segments + latest.segments[len(old.segments) :]
        return new.model_copy(update={"segments": segments, "trimmed": latest.trimmed})

    return await archivist.change(replaced) is not None
