"""A job's way to the pool: a socket on its machine, through which it can use executors.

A job has no credentials. It has a key that names its run, which the worker checks. The worker then asks the
scheduler as the run's owner, and says which run asks. So the key is of no use elsewhere, or after the run.

A request is a line with the key, a word and a size, and then that much JSON. The answer is a line with
a status and a size, and then the body.
"""

import asyncio
import contextlib
import functools
import hmac
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from roost.events.errors import NotNowError, RefusedError, RoostError
from roost.protocol import executors
from roost.protocol.calls import MAX_MESSAGE_BYTES, Status
from roost.protocol.home import write_private
from roost.services.runtime.host import Host
from roost.services.worker.plan import RELAY_SUFFIX
from roost.services.worker.runs.run import Run

SOCKET_NAME, SECRET_NAME = "socket", "relay-secret"
MAX_LINE_BYTES = 64 * 1024
GREETING_PATIENCE_S = 5
MAX_LARGE_AT_ONCE = 4
LARGE_BYTES = 64 * 1024


class Relay:
    def __init__(self, host: Host, worker_folder: Path, scratch_space: Path) -> None:
        self._system, self._secret_file = host.system, worker_folder / SECRET_NAME
        # A container is shown the folder, since the socket is made anew when the worker restarts.
        self.folder = Path(f"{scratch_space}{RELAY_SUFFIX}")
        self.connection_of = functools.cache(lambda user: host.make_client(host.home, user, host.address))
        self._server: asyncio.AbstractServer | None = None
        # Set once the worker has taken up the runs of the last one.
        self.has_runs = asyncio.Event()
        self._turns: WeakKeyDictionary[Run, asyncio.Semaphore] = WeakKeyDictionary()

    async def open(self, live_runs: Callable[[], Iterable[Run]]) -> None:
        self._live_runs = live_runs
        self._server = await self._system.listen(self.folder, SOCKET_NAME, self._serve, MAX_LINE_BYTES)
        if self._server:
            if not self._secret_file.exists():
                write_private(self._secret_file, os.urandom(32))
            # Setting one up costs more than signing with a copy of it.
            self._signer = hmac.new(self._secret_file.read_bytes(), digestmod="sha256")

    def close(self) -> None:
        if self._server:
            self._server.close()
            with contextlib.suppress(OSError):
                (self.folder / SOCKET_NAME).unlink()
                self.folder.rmdir()

    def variables(self, run: Run) -> dict[str, str]:
        if self._server is None:
            return {}
        return {
            executors.RELAY_VARIABLE: f"{self.folder}/{SOCKET_NAME}",
            executors.RUN_KEY_VARIABLE: self.key(run),
        }

    def key(self, run: Run) -> str:
        name = "{}.{}.{}".format(*run.id)
        signer = self._signer.copy()
        signer.update(f"{name} {run.owner}".encode())
        return f"{name}:{signer.hexdigest()[:32]}"

    async def run_with(self, key: str) -> Run | None:
        await self.has_runs.wait()
        name = key.partition(":")[0]
        run = next((each for each in self._live_runs() if "{}.{}.{}".format(*each.id) == name), None)
        return run if run and hmac.compare_digest(key.encode(), self.key(run).encode()) else None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            try:
                status, body = Status.LAST, await self._pass_on(reader)
            except RefusedError as error:
                status = Status.NOT_NOW if isinstance(error, NotNowError) else Status.REFUSED
                body = str(error).encode()
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                status, body = Status.REFUSED, f"bad request: {error!r}"[:1000].encode()
            except RoostError:
                return  # The job asks again, as it does when the worker restarts.
            writer.writelines([f"{status} {len(body)}\n".encode(), body])
            await writer.drain()

    async def _pass_on(self, reader: asyncio.StreamReader) -> bytes:
        key, word, size = (await asyncio.wait_for(reader.readuntil(), GREETING_PATIENCE_S)).decode().split()
        if (run := await self.run_with(key)) is None:
            raise RefusedError("that is not the key of a run that is live on this machine")
        if word not in executors.RELAYED or not 0 <= int(size) <= MAX_MESSAGE_BYTES:
            raise RefusedError("a job may only use executors, in requests that the broker would take")
        turns = self._turns.setdefault(run, asyncio.Semaphore(MAX_LARGE_AT_ONCE))
        async with turns if int(size) > LARGE_BYTES else contextlib.nullcontext():
            fields = json.loads(await reader.readexactly(int(size)))
            request = executors.RELAYED[word](**{**fields, "run": run.id})
            return await self.connection_of(run.owner).ask(request)
