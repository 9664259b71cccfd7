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
from roost.events.errors import RefusedError, RoostError
from roost.events.models import Model, ProcRanges
from roost.protocol.calls import MAX_MESSAGE_BYTES
from roost.protocol.selection import covers, merge_ranges
from roost.services.platform import forking
from roost.services.supervisor.history.archive_folder import ArchiveFolder
from roost.services.supervisor.history.archivist import Archivist

ERASURES_A_DAY, DAY_S = 3, 86400
# The catalog's summary is one message.
MAX_CATALOG_BYTES = MAX_MESSAGE_BYTES // 2


class Order(Model):
    """To prune `before` a time, or else to forget `jobs`."""

    catalog: Catalog = Catalog()
    before: float | None = None
    is_trial: bool = False
    jobs: dict[int, ProcRanges] = Field(default={})
    by: str | None = None
    """The owner who asks to forget them `at` a time. None for an administrator."""
    at: float = 0.0

    def is_done(self, catalog: Catalog) -> bool:
        return bool(self.jobs) and all(
            covers(merge_ranges(catalog.forgotten(cluster)), *procs)
            for cluster, ranges in self.jobs.items()
            for procs in ranges
        )

    def require_allowed(self, catalog: Catalog) -> None:
        recent = [each.at for each in catalog.erasures if each.by == self.by and each.at > self.at - DAY_S]
        if self.by and len(recent) >= ERASURES_A_DAY:
            hours = math.ceil((min(recent) + DAY_S - self.at) / 3600)
            raise RefusedError(
                f"forgetting restarts the pool's services, so a user may do it {ERASURES_A_DAY} times a day. "
                f"Ask an administrator, or try again in {hours} hour(s). A range of jobs counts once"
            )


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
            # Here, since requests may come at once, or twice.
            if order.is_done(old):
                return Draft()
            order.require_allowed(old)
            if old.trimmed < old.end and not order.is_trial:
                continue
            try:
                draft = await rewrite(archivist.folder, order.model_copy(update={"catalog": old}))
            except RoostError:
                # Another head may have replaced a file that it was reading.
                if set(old.files) <= set((await copies.adopt()).files):
                    raise
                continue
            if order.jobs and draft.catalog and _is_too_large(draft.catalog):
                raise RefusedError("the pool cannot note so many forgotten clusters. Name fewer, or prune")
            if draft.catalog is None or await _put_in_place(archivist, old, draft.catalog):
                return draft


def _is_too_large(catalog: Catalog) -> bool:
    return len(catalog.model_dump_json(exclude={"segments"})) > MAX_CATALOG_BYTES


async def _put_in_place(archivist: Archivist, old: Catalog, new: Catalog) -> bool:
    """False if another head has changed the segments that it was made from."""
    await archivist.copies.spread(old, [file for file in new.files if file not in old.files])

    def replaced(latest: Catalog) -> Catalog | None:
        if latest.edition != old.edition or latest.segments[: len(old.segments)] != old.segments:
            return None
        segments = new.segments + latest.segments[len(old.segments) :]
        return new.model_copy(update={"index": latest.index, "segments": segments, "trimmed": latest.trimmed})

    return await archivist.change(replaced) is not None
