"""A job's way to the pool: a socket on its machine, through which it can use executors and nothing else.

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
        self._folder = Path(f"{scratch_space}{RELAY_SUFFIX}")
        self._scheduler_for = functools.cache(lambda user: host.make_client(host.home, user, host.address))
        self._server: asyncio.AbstractServer | None = None
        # Set once the worker has taken up the runs of the last one.
        self.has_runs = asyncio.Event()
        self._turns: WeakKeyDictionary[Run, asyncio.Semaphore] = WeakKeyDictionary()

    async def open(self, live_runs: Callable[[], Iterable[Run]]) -> None:
        self._live_runs = live_runs
        self._server = await self._system.listen(self._folder, SOCKET_NAME, self._serve, MAX_LINE_BYTES)
        if self._server:
            if not self._secret_file.exists():
                write_private(self._secret_file, os.urandom(32))
            self._secret = self._secret_file.read_bytes()

    def close(self) -> None:
        if self._server:
            self._server.close()
            with contextlib.suppress(OSError):
                (self._folder / SOCKET_NAME).unlink()
                self._folder.rmdir()

    def variables(self, run: Run) -> dict[str, str]:
        if self._server is None:
            return {}
        return {
            executors.RELAY_VARIABLE: f"{self._folder}/{SOCKET_NAME}",
            executors.RUN_KEY_VARIABLE: self._key(run),
        }

    def _key(self, run: Run) -> str:
        name = "{}.{}.{}".format(*run.id)
        return f"{name}:{hmac.digest(self._secret, f'{name} {run.owner}'.encode(), 'sha256').hex()[:32]}"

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
        await self.has_runs.wait()
        run_id = tuple(map(int, key.partition(":")[0].split(".")))
        run = next((each for each in self._live_runs() if each.id == run_id), None)
        if run is None or not hmac.compare_digest(key, self._key(run)):
            raise RefusedError("that is not the key of a run that is live on this machine")
        if word not in executors.RELAYED or not 0 <= int(size) <= MAX_MESSAGE_BYTES:
            raise RefusedError("a job may only use executors, in requests that the broker would take")
        turns = self._turns.setdefault(run, asyncio.Semaphore(MAX_LARGE_AT_ONCE))
        async with turns if int(size) > LARGE_BYTES else contextlib.nullcontext():
            fields = json.loads(await reader.readexactly(int(size)))
            request = executors.RELAYED[word](**{**fields, "run": run.id})
            return await self._scheduler_for(run.owner).ask(request)
