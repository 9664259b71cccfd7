"""Where jobs reach chirp: a socket beside the relay's, and a port on loopback for HTCondor's own clients.

A job is known by its run's key, as at the relay. The port is opened only once a job asks for chirp, and is
the same after a restart of the worker, since running jobs have it in a file.
"""

import asyncio
import contextlib
import logging
import shlex
import shutil
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from roost.protocol import chirp
from roost.protocol.chirp import wire
from roost.protocol.home import write_private
from roost.services.platform.system import System
from roost.services.worker.chirp.conversation import MAX_LINE_BYTES, Conversation, read_line
from roost.services.worker.chirp.delayed import Delayed
from roost.services.worker.chirp.link import Link
from roost.services.worker.plan import CHIRP_PROGRAMS
from roost.services.worker.relay import GREETING_PATIENCE_S, Relay
from roost.services.worker.runs.run import Run

HOST, PORT_NAME = "127.0.0.1", "chirp-port"
MAX_CONNECTIONS_OF_A_RUN = 64

_CHIRP = """\
#!/bin/sh
python={python}
[ -x "$python" ] || python=python3
exec "$python" -ISBc 'import sys; sys.path.append(sys.argv[1]); from roost_chirp.command import main
sys.exit(main(sys.argv[2:]))' {folder} "$@"
"""
# Scripts find condor_chirp with this.
_CONFIG_VAL = """\
#!/bin/sh
case $1 in [Ll][Ii][Bb][Ee][Xx][Ee][Cc]) echo {folder} ;; *) echo "Not defined: $1" >&2; exit 1 ;; esac
"""

logger = logging.getLogger(__name__)


@dataclass
class _Caller:
    link: Link
    delayed: Delayed
    lines: set[asyncio.StreamWriter]


class ChirpServer:
    def __init__(self, system: System, relay: Relay, worker_folder: Path) -> None:
        self._system, self._relay, self._port_file = system, relay, worker_folder / PORT_NAME
        self._servers: list[asyncio.AbstractServer] = []
        self._port: asyncio.Task[int] | None = None
        self.callers: dict[Run, _Caller] = {}

    async def open(self) -> None:
        if server := await self._system.listen(
            self._relay.folder, wire.SOCKET_NAME, self._serve, MAX_LINE_BYTES
        ):
            self._servers.append(server)
            try:
                _install(self._relay.folder / CHIRP_PROGRAMS)
            except OSError as error:
                logger.warning("jobs have no condor_chirp on this machine: %s", error)

    async def resume(self, runs: Iterable[Run]) -> None:
        """Those that outlived the last worker may call its port."""
        if self._port_file.exists() and (run := next(iter(runs), None)):
            await self.config(run)

    async def config(self, run: Run) -> str | None:
        """The text of the job's `.chirp.config`. A simulation has none."""
        if not self._servers:
            return None
        if self._port is None or (self._port.done() and self._port.exception()):
            self._port = asyncio.create_task(self._open_port())
        return f"{HOST} {await asyncio.shield(self._port)} {self._relay.key(run)}\n"

    def forget(self, run: Run) -> None:
        if caller := self.callers.pop(run, None):
            caller.delayed.close()
            for line in caller.lines:
                line.close()

    def close(self) -> None:
        for run in list(self.callers):
            self.forget(run)
        for server in self._servers:
            server.close()
        if self._servers:
            self._port_file.unlink(missing_ok=True)
            (self._relay.folder / wire.SOCKET_NAME).unlink(missing_ok=True)
            shutil.rmtree(self._relay.folder / CHIRP_PROGRAMS, ignore_errors=True)

    async def _open_port(self) -> int:
        try:
            listener = socket.create_server((HOST, int(self._port_file.read_text())))
        except (OSError, ValueError) as error:
            if not isinstance(error, FileNotFoundError):
                logger.warning("chirp has a new port, which running jobs do not know: %s", error)
            listener = socket.create_server((HOST, 0))
        port: int = listener.getsockname()[1]
        write_private(self._port_file, b"%d" % port)
        self._servers.append(await asyncio.start_server(self._serve, sock=listener, limit=MAX_LINE_BYTES))
        return port

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, ValueError):
            try:
                await self._admit(reader, writer)
            except asyncio.LimitOverrunError:
                writer.write(b"%d\n" % wire.TOO_BIG)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        word, key = wire.split(await asyncio.wait_for(read_line(reader), GREETING_PATIENCE_S))
        if word != "cookie" or (run := await self._relay.run_with(key)) is None:
            return writer.write(b"%d\n" % wire.NOT_AUTHENTICATED)
        if run not in self.callers:
            link = Link(run, self._relay.connection_of(run.owner))
            self.callers[run] = _Caller(link, Delayed(link, self._system.monotonic), set())
        caller = self.callers[run]
        if len(caller.lines) >= MAX_CONNECTIONS_OF_A_RUN:
            return writer.write(b"%d\n" % wire.TOO_MANY_OPEN)
        caller.lines.add(writer)
        try:
            writer.write(b"0\n")
            await Conversation(caller.link, caller.delayed, reader, writer).hold()
        finally:
            caller.lines.discard(writer)


def _install(folder: Path) -> None:
    """A job's account may be unable to read Roost's own files, and a container does not see them."""
    package, quoted = folder / "roost_chirp", shlex.quote(str(folder))
    files = {package / each.name: each.read_text() for each in Path(chirp.__file__).parent.glob("*.py")}
    files[folder / "condor_chirp"] = _CHIRP.format(python=shlex.quote(sys.executable), folder=quoted)
    files[folder / "condor_config_val"] = _CONFIG_VAL.format(folder=quoted)
    for each in (folder, package):
        each.mkdir(exist_ok=True)
        each.chmod(0o755)
    for path, text in files.items():
        # A job that outlived the last worker may be running it.
        (fresh := path.with_name(f".{path.name}")).write_text(text, errors="surrogateescape")
        fresh.chmod(0o755)
        fresh.replace(path)
