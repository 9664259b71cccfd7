"""Running a node's PRE, POST or HOLD script."""

import asyncio
import contextlib
import hashlib
import os
import signal
import subprocess
import tempfile
import time
from typing import IO

from roost.events import models as ev
from roost.formats import dag
from roost.services import processes, tags
from roost.services.access.landing import last_words
from roost.services.access.workflows.manager import Manager

CANNOT_START = 127


def tag_of(home: str, asked: ev.ScriptAsked) -> int:
    """The same after a crash, so that a script which was left running is ended before it is run again."""
    name = f"{home}\0{asked.cluster}\0{asked.step}".encode(errors="surrogateescape")
    return 2**50 + int.from_bytes(hashlib.sha256(name).digest()[:6])


async def run(
    asked: ev.ScriptAsked, node: dag.Node, manager: Manager, tag: int, interrupted: asyncio.Event
) -> tuple[int, str | None]:
    """What it returned, and if that is not 0, the end of what it said."""
    if interrupted.is_set():
        return -signal.SIGKILL, None
    script: dag.Script = getattr(node, asked.script)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            with tags.inherited_by_children(tag):
                process = subprocess.Popen(
                    asked.argv,
                    cwd=node.directory,
                    env=manager.environ,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout if script.debug_file else subprocess.DEVNULL,
                    stderr=stderr,
                    umask=manager.umask,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            return CANNOT_START, _why_it_cannot_start(os.path.join(node.directory, asked.argv[0]), error)
        returned = await _wait(process, tag, interrupted)
        if script.debug_file:
            await asyncio.to_thread(_append_debug, asked, node, script, returned, stdout, stderr)
        return returned, (last_words(stderr) or None) if returned else None


async def _wait(process: subprocess.Popen[bytes], tag: int, interrupted: asyncio.Event) -> int:
    ended, stop = asyncio.ensure_future(processes.wait(process)), asyncio.ensure_future(interrupted.wait())
    try:
        await asyncio.wait([ended, stop], return_when=asyncio.FIRST_COMPLETED)
        if not ended.done():
            await processes.kill_all({tag})
        return await ended
    finally:
        stop.cancel()
        # Access is ending, and the next one will run the script again.
        if not ended.done():
            tags.signal_all(tags.find({tag}).get(tag, []), signal.SIGKILL)


def _why_it_cannot_start(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and os.path.isfile(path):
        return f"cannot start {path}: the interpreter after #! does not exist, or that line ends in CRLF"
    return f"cannot start {path}: {getattr(error, 'strerror', None) or error}"


def _append_debug(
    asked: ev.ScriptAsked,
    node: dag.Node,
    script: dag.Script,
    returned: int,
    stdout: IO[bytes],
    stderr: IO[bytes],
) -> None:
    banner = (
        f"*** Node={node.name} Type={asked.script.upper()} Status={returned} "
        f"Completion={int(time.time())} Cmd='{' '.join([script.argv[0], *asked.argv[1:]])}'\n"
    )
    streams = {"stdout": [stdout], "stderr": [stderr], "all": [stdout, stderr]}[script.debug_streams]
    # The script's verdict must not be lost for want of a debug file.
    with (
        contextlib.suppress(OSError),
        open(os.path.join(node.directory, script.debug_file or ""), "ab") as file,
    ):
        file.write(banner.encode())
        for stream in streams:
            stream.seek(0)
            file.writelines(stream)
