"""Running a node's PRE, POST or HOLD script."""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import IO, Any

from roost.events import models as ev
from roost.formats import dag
from roost.protocol.outbox import last_words
from roost.services.access.workflows import guarding
from roost.services.access.workflows.guarding import StillLeading
from roost.services.access.workflows.manager import Manager
from roost.services.platform import processes, switch_user, syncing, tags
from roost.services.platform.accounts import Account
from roost.services.runtime.deputies import Deputies

NOT_ON_DISK = os.EX_IOERR

logger = logging.getLogger(__name__)


class Scripts:
    """Those of one workflow."""

    def __init__(self, home: str, owner: str, deputies: Deputies, still_leading: StillLeading) -> None:
        self._still_leading = still_leading
        self._home = home
        self._owner = owner
        self._deputies = deputies

    async def end_earlier(self, asked: Iterable[ev.ScriptAsked]) -> None:
        """A script that a crash left running is ended before it is run again."""
        with contextlib.suppress(OSError):
            if earlier := set(map(self._tag_of, asked)):
                await processes.kill_all(earlier)

    async def run(
        self, asked: ev.ScriptAsked, node: dag.Node, manager: Manager, interrupted: asyncio.Event
    ) -> tuple[int, str | None]:
        """What it returned, and if that is not 0, the end of what it said."""
        while (outcome := await self._run_once(asked, node, manager, interrupted)) is None:
            logger.warning("a script of workflow %d was killed, as access lost its lease", asked.cluster)
        return outcome

    async def _run_once(
        self, asked: ev.ScriptAsked, node: dag.Node, manager: Manager, interrupted: asyncio.Event
    ) -> tuple[int, str | None] | None:
        # After a pause, a standby may have run it already.
        until = await self._still_leading()
        if interrupted.is_set():
            return -signal.SIGKILL, None
        script: dag.Script = getattr(node, asked.script)
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            streams = stdout.fileno() if script.debug_file else subprocess.DEVNULL, stderr.fileno()
            try:
                account, tag = await self._deputies.account_of(self._owner), self._tag_of(asked)
                async with guarding.Guard(tag, until, self._still_leading) as guard:
                    process = _start(asked.argv, node.directory, manager, account, tag, streams)
                    returned = await _wait(process, tag, interrupted)
            except (OSError, ValueError) as error:
                path = os.path.join(node.directory, asked.argv[0])
                return switch_user.CANNOT_START, switch_user.why_it_cannot_start(path, error)
            if account or guard.has_killed:
                await processes.kill_all({tag})
                self._deputies.release_tag(tag)
            if guard.has_killed:
                return None
            if script.debug_file:
                # The script's verdict must not be lost for want of a debug file.
                with contextlib.suppress(OSError, ValueError):
                    await self._deputies.call(
                        self._owner, _append_debug, asked, node, returned, stdout, stderr
                    )
            try:
                # Nothing says which files it wrote.
                await self._deputies.call(
                    self._owner, syncing.sync_file_systems, [node.directory, manager.folder]
                )
            except OSError as error:
                if not returned:
                    return NOT_ON_DISK, f"it succeeded, but its files could not be put on disk: {error}"
            said = self._deputies.explained(self._owner, last_words(stderr)) if returned else ""
            return returned, said or None

    def _tag_of(self, asked: ev.ScriptAsked) -> int:
        """The same after a crash."""
        name = f"{self._home}\0{asked.cluster}\0{asked.step}"
        if self._deputies.are_processes:
            return self._deputies.claim_tag(name)
        return 2**50 + int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6])


def _start(
    argv: list[str],
    folder: str,
    manager: Manager,
    account: Account | None,
    tag: int,
    streams: tuple[int, int],
) -> subprocess.Popen[bytes]:
    common: dict[str, Any] = {"stdout": streams[0], "stderr": streams[1], "umask": manager.umask}
    common["start_new_session"] = True
    if account is None:
        with tags.inherited_by_children(tag):
            return subprocess.Popen(argv, cwd=folder, env=manager.environ, stdin=subprocess.DEVNULL, **common)
    # So that it can open /dev/stdout and /dev/stderr.
    for fd in set(streams) - {subprocess.DEVNULL}:
        os.fchown(fd, account.uid, account.gid)
    with tempfile.TemporaryFile("w+") as order:
        json.dump([(*account.ids, tag), folder, argv, manager.environ], order)
        order.seek(0)
        return subprocess.Popen(
            [sys.executable, "-I", "-S", switch_user.__file__], cwd="/", stdin=order, **common
        )


async def _wait(process: subprocess.Popen[bytes], tag: int, interrupted: asyncio.Event) -> int:
    ended, stop = asyncio.ensure_future(processes.wait(process)), asyncio.ensure_future(interrupted.wait())
    try:
        await asyncio.wait([ended, stop], return_when=asyncio.FIRST_COMPLETED)
        if not ended.done():
            process.kill()  # It may not have its tag yet.
            await processes.kill_all({tag})
        return await ended
    finally:
        stop.cancel()
        # Access is ending, and the next one will run the script again.
        if not ended.done():
            process.kill()
            tags.signal_all(tags.find({tag}).get(tag, []), signal.SIGKILL)


def _append_debug(
    asked: ev.ScriptAsked, node: dag.Node, returned: int, stdout: IO[bytes], stderr: IO[bytes]
) -> None:
    script: dag.Script = getattr(node, asked.script)
    banner = (
        f"*** Node={node.name} Type={asked.script.upper()} Status={returned} "
        f"Completion={int(time.time())} Cmd='{' '.join([script.argv[0], *asked.argv[1:]])}'\n"
    )
    streams = {"stdout": [stdout], "stderr": [stderr], "all": [stdout, stderr]}[script.debug_streams]
    with open(os.path.join(node.directory, script.debug_file or ""), "ab") as file:
        file.write(banner.encode())
        for stream in streams:
            stream.seek(0)
            file.writelines(stream)
