"""Running a node's PRE, POST or HOLD script."""

import asyncio
import contextlib
import hashlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from roost.events import models as ev
from roost.formats.submit import mirror
from roost.protocol.outbox import last_words
from roost.services.access.effects import KillScript, RunScript
from roost.services.access.workflows import files, watchdog
from roost.services.platform import switch_user
from roost.services.platform.accounts import Account
from roost.services.runtime.deputies import Deputies
from roost.services.runtime.service import Service

NOT_ON_DISK = os.EX_IOERR
TELL_EVERY_S = 0.2


class Scripts:
    def __init__(self, service: Service, deputies: Deputies) -> None:
        self._service, self._system, self._deputies = service, service.system, deputies
        # By workflow and step, from before its start until it ends or is killed.
        self._running: dict[tuple[int, int], subprocess.Popen[bytes] | None] = {}

    async def end_earlier(self, asked: list[ev.ScriptAsked]) -> None:
        """A script that a crash left running is ended before it is run again."""
        with contextlib.suppress(OSError):
            if earlier := set(map(self._tag_of, asked)):
                await self._system.kill_all(earlier)

    def kill(self, kill: KillScript) -> None:
        if process := self._running.pop((kill.asked.cluster, kill.asked.step), None):
            process.kill()

    async def run(self, run: RunScript) -> tuple[int, str | None] | None:
        system, deputies, asked, node = self._system, self._deputies, run.asked, run.node
        self._running[key := (asked.cluster, asked.step)] = None
        # After a pause, a standby may have run it already.
        until, debug_file = await self._service.still_leading(), getattr(node, asked.script).debug_file
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            streams = stdout.fileno() if debug_file else subprocess.DEVNULL, stderr.fileno()
            try:
                account = await deputies.account_of(run.user)
                if key not in self._running:
                    return -signal.SIGKILL, None
                tag = self._tag_of(asked)
                script = partial(self._start_and_wait, run, account, tag, streams)
                # With one head the lease has no end.
                returned = await (script() if until == math.inf else self._watched(script, tag, until))
            except (OSError, ValueError) as error:
                path = os.path.join(node.directory, asked.argv[0])
                return switch_user.CANNOT_START, switch_user.why_it_cannot_start(path, error)
            finally:
                was_killed = self._running.pop(key, None) is None
            if account or was_killed or returned is None:
                await system.kill_all({tag})
                deputies.release_tag(tag)
            if returned is None:
                return None
            if debug_file:
                # The script's verdict must not be lost for want of a debug file.
                with contextlib.suppress(OSError, ValueError):
                    await deputies.call(
                        run.user, files.append_debug, asked, node, returned, system.time(), stdout, stderr
                    )
            try:
                # Nothing says which files it wrote.
                await deputies.call(run.user, system.sync_file_systems, [node.directory, run.manager.folder])
            except OSError as error:
                if not returned:
                    return NOT_ON_DISK, f"it succeeded, but its files could not be put on disk: {error}"
            said = deputies.explained(run.user, last_words(stderr)) if returned else ""
            return returned, said or None

    def _tag_of(self, asked: ev.ScriptAsked) -> int:
        """The same after a crash."""
        name = f"{self._service.home.path}\0{asked.cluster}\0{asked.step}"
        if self._deputies.are_processes:
            return self._deputies.claim_tag(name)
        return 2**50 + int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6])

    async def _watched(self, script: Callable[[], Awaitable[int]], tag: int, until: float) -> int | None:
        """A watchdog ends it before another head may run it, even if access is dead, paused or cut off."""
        command, pipe = [sys.executable, "-P", "-m", watchdog.__name__, str(tag), str(until)], subprocess.PIPE
        with self._system.start(command, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True) as dog:
            assert dog.stdin and dog.stdout
            telling = asyncio.create_task(self._tell_of_renewals(dog.stdin.fileno()))
            try:
                returned = await script()
            finally:
                telling.cancel()
                dog.kill()
                await self._system.wait(dog)
            return None if dog.stdout.read() else returned

    async def _tell_of_renewals(self, fd: int) -> None:
        os.set_blocking(fd, False)
        with contextlib.suppress(OSError):
            while True:
                os.write(fd, watchdog.TIME.pack(await self._service.still_leading()))
                await asyncio.sleep(TELL_EVERY_S)

    async def _start_and_wait(
        self, run: RunScript, account: Account | None, tag: int, streams: tuple[int, int]
    ) -> int:
        system, folder, environ = self._system, run.node.directory, run.manager.environ
        argv = mirror.script_words(run.asked.argv, folder)
        common: dict[str, Any] = {"stdout": streams[0], "stderr": streams[1], "umask": run.manager.umask}
        common["start_new_session"] = True
        if account is None:
            process = system.start(argv, tag, cwd=folder, env=environ, stdin=subprocess.DEVNULL, **common)
        else:
            # So that it can open /dev/stdout and /dev/stderr.
            for fd in set(streams) - {subprocess.DEVNULL}:
                os.fchown(fd, account.uid, account.gid)
            with tempfile.TemporaryFile("w+") as order:
                json.dump([(*account.ids, tag), folder, argv, environ], order)
                order.seek(0)
                command = [sys.executable, "-I", "-S", switch_user.__file__]
                process = system.start(command, cwd="/", stdin=order, **common)
        self._running[run.asked.cluster, run.asked.step] = process
        try:
            return await system.wait(process)
        except BaseException:
            # Access is ending, and the next one will run the script again.
            process.kill()
            system.signal(system.find({tag}).get(tag, []), signal.SIGKILL)
            raise
