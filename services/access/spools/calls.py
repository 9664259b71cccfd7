"""Answering users about their spools, holding each user to the limit, and deleting what has had its time."""

import asyncio
import hashlib
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import Any

from roost.events.errors import RefusedError
from roost.formats.submit import mirror
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.protocol import calls
from roost.protocol.calls import Caller
from roost.protocol.selection import MAX_NUMBER
from roost.protocol.spool import requests
from roost.protocol.spool.requests import ENTRY_BYTES, MAX_PART_BYTES, Listed, SpoolState, Stored
from roost.services.access.spools import folders
from roost.services.model.cluster import Cluster
from roost.services.model.pool import Pool
from roost.services.platform import syncing
from roost.services.platform.accounts import Account
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.following import FollowingService

# Not in the pool's folder, which jobs cannot enter.
DEFAULT_FOLDER = Path("/var/lib/roost-spool")
SWEEP_S = 600
# An upload that has been silent for so long was cut off.
UNFINISHED_S = 600
LINES_A_PAGE = 2000

logger = logging.getLogger(__name__)


def declare(service: FollowingService, spools: "Callable[[], Spools]") -> None:
    service.answer(requests.Probe, lambda *call: spools().probe(*call))
    service.answer(requests.PutInSpool, lambda *call: spools().put(*call))
    service.answer(requests.ListResults, lambda *call: spools().results(*call))
    service.answer(requests.ReadSpool, lambda *call: spools().read(*call))
    service.answer(requests.MarkFetched, lambda *call: spools().mark_fetched(*call))
    service.answer(requests.DropSpool, lambda *call: spools().drop(*call))
    service.answer(requests.ListSpools, lambda *call: spools().list_all(*call))


class Spools:
    def __init__(
        self,
        service: FollowingService,
        pool: Pool,
        deputies: Deputies,
        sync_user_logs: Callable[[str], Awaitable[object]],
    ) -> None:
        self._sync_user_logs = sync_user_logs
        self._service, self._pool, self._deputies = service, pool, deputies
        self._settings = service.settings.spool
        self._sweep_s = min(SWEEP_S, self._settings.keep / 4)
        # As last measured, plus what has been sent since.
        self._used_bytes: dict[str, int] = {}
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def probe(self, request: requests.Probe, caller: Caller) -> bytes:
        path = requests.from_wire(request.path)
        return calls.encode(await self._call(caller.user, folders.is_same_file, path, request.stamp))

    async def put(self, request: requests.PutInSpool, caller: Caller) -> bytes:
        user, folder = caller.user, await self._folder(caller.user, request.spool)
        size_bytes = sum(len(data) * 3 // 4 + (0 if at else ENTRY_BYTES) for _, at, data in request.parts)
        async with self._turns[user]:
            await self._require_room(user, request.spool, max(size_bytes, request.left_bytes))
            self._used_bytes[user] += size_bytes
        is_new, passed_over = await self._call(user, folders.put, folder, request.parts, request.is_last)
        return calls.encode(Stored(f"{folder}/{mirror.ROOT_NAME}", self._settings.keep, is_new, passed_over))

    async def results(self, request: requests.ListResults, caller: Caller) -> AsyncGenerator[bytes, None]:
        folder = await self._folder(caller.user, request.spool)
        # Asked first, so that whatever its jobs made is in the list if they have ended.
        is_in_use = request.spool in await self._in_use(caller.user)
        if not is_in_use:
            await self._sync_user_logs(caller.user)
        found = await self._call(caller.user, folders.results, folder, request.under)
        listed = Listed(found is not None, is_in_use, folders.digest_of(found or []))
        lines = [calls.encode(listed), *(json.dumps(entry).encode() for entry in found or ())]
        for first in range(0, len(lines), LINES_A_PAGE):
            yield b"\n".join(lines[first : first + LINES_A_PAGE]) + b"\n"

    async def read(self, request: requests.ReadSpool, caller: Caller) -> bytes:
        lengths = [length for *_, length in request.parts]
        if min(lengths, default=0) < 0 or sum(lengths) > MAX_PART_BYTES:
            raise RefusedError(f"one request may read {MAX_PART_BYTES:,} bytes")
        folder = await self._folder(caller.user, request.spool)
        return bytes(await self._call(caller.user, folders.read, folder, request.parts))

    async def mark_fetched(self, request: requests.MarkFetched, caller: Caller) -> bytes:
        folder = await self._folder(caller.user, request.spool)
        await self._call(caller.user, folders.mark_fetched, folder, request.digest[:64])
        return b"{}"

    async def drop(self, request: requests.DropSpool, caller: Caller) -> bytes:
        if (user := request.owner or caller.user) != caller.user:
            caller.require_administrator()
        folder = await self._folder(user, request.spool)
        if request.spool in await self._in_use(user):
            raise RefusedError("jobs in the queue still need those files. Wait for them, or remove them")
        await self._call(user, folders.delete, folder)
        return b"{}"

    async def list_all(self, request: requests.ListSpools, caller: Caller) -> bytes:
        top, in_use = await self._top(caller.user), await self._in_use(caller.user)
        states = [
            SpoolState(
                each.id, each.size_bytes, each.is_fetched, None if each.id in in_use else self._until(each)
            )
            for each in await self._call(caller.user, folders.survey, top, request.only)
        ]
        return calls.encode({"spools": states})

    async def sweep(self) -> None:
        while self._service.address.authority:
            await asyncio.sleep(self._sweep_s)
            await self._service.still_leading()
            # A deputy is started only for a user who has a spool.
            users = await asyncio.to_thread(lambda: {path.parent.name for path in self._base.glob("*/*")})
            await asyncio.gather(*map(self._tidy, users))

    async def _tidy(self, user: str) -> None:
        try:
            top, in_use = await self._top(user), [*await self._in_use(user)]
            await self._call(
                user, folders.tidy, top, in_use, self._settings.keep + self._sweep_s, UNFINISHED_S
            )
        except (RefusedError, RuntimeError) as error:
            logger.warning("cannot tidy the spools of %s: %s", user, error)
        # Its jobs' outputs count too.
        self._used_bytes.pop(user, None)

    def _until(self, spool: folders.Survey) -> float:
        return spool.changed_at + (UNFINISHED_S if spool.is_unfinished else self._settings.keep)

    async def _require_room(self, user: str, spool: str, size_bytes: int) -> None:
        limit_bytes, service = self._settings.limit * 2**20, self._service
        if user not in self._used_bytes or self._used_bytes[user] + size_bytes > limit_bytes:
            self._used_bytes[user] = await self._make_room(user, spool, limit_bytes - size_bytes)
        if size_bytes and (used_bytes := self._used_bytes[user]) + size_bytes > limit_bytes:
            raise RefusedError(
                f"these files take {size_bytes / 2**20:,.1f} MB, and {user} has {used_bytes / 2**20:,.1f} MB "
                f"spooled of the {self._settings.limit:,} MB that the pool's `spool.limit` allows. "
                "`roost spool list` shows them; fetching a submission's results frees its room"
            )
        if size_bytes > (service.system.free_mb(self._base) - service.settings.disk_reserve) * 2**20:
            raise RefusedError(
                f"the head's disk has no room for these files, of {size_bytes / 2**20:,.1f} MB"
            )

    async def _make_room(self, user: str, wanted: str, most_bytes: int) -> int:
        """Delete spools that nobody waits for, the oldest first. Returns the size of what is left."""
        top = await self._top(user)
        found: list[folders.Survey] = await self._call(user, folders.survey, top, None)
        needed, now = {wanted, *await self._in_use(user)}, self._service.system.time()
        used_bytes = sum(each.size_bytes for each in found)
        for each in sorted(found, key=lambda each: each.changed_at):
            is_spare = each.id not in needed and (each.is_fetched or self._until(each) < now)
            if is_spare and 0 <= most_bytes < used_bytes:
                await self._call(user, folders.delete, f"{top}/{each.id}")
                used_bytes -= each.size_bytes
        return used_bytes

    async def _in_use(self, user: str) -> set[str]:
        await self._service.reach_end_of_log()
        own = (cluster for cluster in self._pool.clusters.values() if cluster.owner == user)
        return {spool for cluster in own for spool in _spools_of(cluster)}

    async def _folder(self, user: str, spool: str) -> str:
        if not re.fullmatch(mirror.SPOOL_ID, spool):
            raise RefusedError(f"{spool[:80]!r} is not the id of a spool")
        return f"{await self._top(user)}/{spool}"

    async def _top(self, user: str) -> str:
        address = self._service.address
        if not address.authority:
            raise RefusedError("only a shared pool has spools")
        if address.other_urls and not self._settings.folder:
            raise RefusedError(
                "the pool does not see your files, and has nowhere to keep copies that all its heads see. "
                "Its administrator can name such a place in the setting `spool.folder`"
            )
        try:
            await asyncio.to_thread(_make_top, self._base / user, await self._deputies.account_of(user))
        except OSError as error:
            raise RefusedError(f"the pool cannot keep spools in {self._base}: {error}") from None
        return str(self._base / user)

    @property
    def _base(self) -> Path:
        home = self._service.home.path
        # Several pools may have their head on one host.
        apart = DEFAULT_FOLDER / hashlib.sha256(os.fsencode(home)).hexdigest()[:12]
        return (
            self._settings.folder or (apart if self._deputies.are_processes else home / "spools")
        ).resolve()

    async def _call(self, user: str, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await self._deputies.call(user, function, *arguments)
        except (OSError, ValueError) as error:
            raise RefusedError(f"the pool cannot use your spooled files: {error}") from None


def _spools_of(cluster: Cluster) -> set[str]:
    """Those that its jobs may still read or write. A removed job leaves the queue once it has stopped."""
    if cluster.records and not (cluster.has_unended(0, MAX_NUMBER) or cluster.count("removed")):
        return set()
    name = SPOOL_ID_ATTRIBUTE
    named = [part.shared.get(name) for part in cluster.parts]
    # A rerun may gather the jobs of several.
    for part in (part for part in cluster.parts if name in part.columns):
        named += [part.columns[name][row] for row in range(part.last_proc - part.first_proc + 1)]
    return {each for each in named if isinstance(each, str)}


def _make_top(top: Path, account: Account | None) -> None:
    """Root makes a user's folder, in one that only root can write."""
    for folder in reversed([top, *top.parents]):
        if not folder.exists():
            folder.mkdir(0o700, exist_ok=True)
            folder.chmod(0o711 if account and folder != top else 0o700)
            syncing.sync([str(folder.parent)])
    if not account:
        return
    if (above := top.parent.stat()).st_uid != 0 or above.st_mode & 0o022:
        raise OSError("users other than root can change that folder")
    # A user who had a spare uid may have got another, or an account.
    if (former := top.lstat().st_uid) != account.uid:
        for _, inner, files, fd in os.fwalk(top):
            for name in (*inner, *files):
                if os.stat(name, dir_fd=fd, follow_symlinks=False).st_uid == former:
                    os.chown(name, account.uid, account.gid, dir_fd=fd, follow_symlinks=False)
        os.chown(top, account.uid, account.gid)
