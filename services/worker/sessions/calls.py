"""The worker's part in sessions. It remembers nothing of them: it names the caller, and asks the keeper."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from roost.events.errors import NotNowError, RefusedError
from roost.protocol import sessions
from roost.protocol.calls import REPLY_WITHIN_S, Caller
from roost.protocol.orders import RunId
from roost.protocol.sessions import AboutSession, EnterRun, ReadSession, SteerSession, WriteSession
from roost.services.worker.process.keeper_link import connect_in
from roost.services.worker.run_work import RunWork
from roost.services.worker.runs.run import Run
from roost.services.worker.sessions import orders, server

# A call that waits for news ends before its client would have to ask again.
WAIT_S = 0.8 * REPLY_WITHIN_S
# For each user. Each takes one of the keeper's descriptors.
MAX_CALLS_AT_ONCE = 256
MAX_NAME_CHARS = 64
MAX_PATIENCE_S = 7 * 86400
# These keep the keeper's one thread free for all the jobs.
MAX_SIGNALS = 16
MAX_MESSAGE_BYTES = 2 * 1024 * 1024


class SessionCalls:
    """`record` commits the event of an entry."""

    def __init__(
        self,
        folder: Path,
        live_runs: Callable[[], Iterable[Run]],
        work_of: Callable[[Run], RunWork],
        record: Callable[[Run, str, bool], Awaitable[None]],
    ) -> None:
        self._folder, self._live_runs, self._work_of, self._record = folder, live_runs, work_of, record
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(MAX_CALLS_AT_ONCE))

    async def enter(self, request: EnterRun, caller: Caller) -> bytes:
        if not request.command or not 0 < len(request.name) <= MAX_NAME_CHARS:
            raise RefusedError(f"a session needs a command, and a name of 1 to {MAX_NAME_CHARS} characters")
        with contextlib.suppress(NotNowError):
            return await self._ask("find", request, caller)
        run = self._run_to_enter(request.run_id, caller)
        variables = {"_CONDOR_JOB_PIDS": str(run.pid)}
        if request.terminal_type:
            variables["TERM"] = request.terminal_type
        order = await self._work_of(run).entry_order(request.command, variables, request.size is not None)
        order |= {"tag": run.tag, "session": orders.session(run.id, request.name, run.owner, request.size)}
        self._run_to_enter(run.id, caller)
        await self._record(run, caller.user, request.size is not None)
        self._run_to_enter(run.id, caller)
        return await self._ask("enter", request, caller, order=order)

    async def read(self, request: ReadSession, caller: Caller) -> bytes:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(self._ask("read", request, caller), WAIT_S)
        return b""

    async def write(self, request: WriteSession, caller: Caller) -> bytes:
        waits_for_room = not request.base64 and not request.is_last
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(
                self._ask("write", request, caller), WAIT_S if waits_for_room else None
            )
        return json.dumps(sessions.Receipt(request.offset, 0, False)).encode()

    async def steer(self, request: SteerSession, caller: Caller) -> bytes:
        if not 0 <= request.patience_s <= MAX_PATIENCE_S:
            raise RefusedError(f"a session waits for its client for at most {MAX_PATIENCE_S} s")
        if len(request.signals) > MAX_SIGNALS:
            raise RefusedError(f"a session takes at most {MAX_SIGNALS} signals")
        return await self._ask("steer", request, caller)

    def _run_to_enter(self, run_id: RunId, caller: Caller) -> Run:
        job = "job {}.{}".format(*run_id)
        run = next((each for each in self._live_runs() if each.id == run_id), None)
        if run and caller.user != run.owner and not caller.is_administrator:
            raise RefusedError("only its owner or an administrator may enter a job")
        if run is None or not run.is_executing or run.pid is None:
            raise NotNowError(f"the program of {job} is not running")
        if run.is_frozen:
            raise RefusedError(f"{job} is suspended, and a command in it would be too")
        return run

    async def _ask(self, do: str, request: AboutSession, caller: Caller, **more: Any) -> bytes:
        who = {"user": caller.user, "is_administrator": caller.is_administrator}
        message = {**vars(request), **who, **more, "do": do, "key": orders.key(request.run_id, request.name)}
        if len(line := json.dumps(message).encode() + b"\n") > MAX_MESSAGE_BYTES:
            raise RefusedError(f"the request has {len(line):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
        try:
            async with self._turns[caller.user]:
                reader, writer = await connect_in(self._folder, server.SOCKET_NAME)
                try:
                    writer.write(line)
                    answer = await reader.read()
                finally:
                    writer.transport.abort()
        except (FileNotFoundError, ConnectionError):
            answer = b""
        outcome, body = answer[:1], answer[1:]
        if outcome == server.DONE:
            return body
        raise (RefusedError if outcome == server.REFUSED else NotNowError)(
            body.decode() or "the keeper has ended"
        )
