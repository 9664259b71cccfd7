"""Answering for the whole pool: its problem log, traces of jobs, and every process's vitals."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import replace
from secrets import token_hex

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js.errors import NotFoundError

from roost.events.errors import NotNowError, RefusedError
from roost.protocol import operations, queries
from roost.protocol.calls import PAGE_BYTES, Caller, encode
from roost.protocol.commands import ServiceInfo
from roost.protocol.connection import Connection
from roost.protocol.home import Home
from roost.protocol.operations import Examination, Vitals, clock_ahead_s
from roost.protocol.selection import Selection
from roost.services.runtime import diagnostics, problems, tracing
from roost.services.supervisor.health import watchdog
from roost.services.supervisor.health.watchdog import Watchdog

GATHER_S = 2.0
TRACE_AGAIN_S = 2.0
FOLLOW_S = 20.0
# A problem is announced just before it is stored.
STORING_S = 0.1


class PoolDiagnostics:
    def __init__(
        self, home: Home, connection: Nats, watchdog: Watchdog, processes: Callable[[], list[ServiceInfo]]
    ) -> None:
        self._home = home
        self._connection = connection
        self._watchdog = watchdog
        self._processes = processes

    async def read_problems(self, request: operations.ReadProblems, caller: Caller) -> bytes:
        caller.require_administrator()
        try:
            if request.after is None:
                end = await self._last_problem()
                return await self._problems_after(max(0, end - request.last))
            async with self._listening(problems.SUBJECT) as (_, news):
                if await self._last_problem() == request.after:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(news.get(), FOLLOW_S)
                    await asyncio.sleep(STORING_S)
            return await self._problems_after(request.after)
        except nats.errors.Error:
            raise NotNowError("the broker cannot read the problem log now; run `roost doctor`") from None

    async def trace(self, request: operations.Trace, caller: Caller) -> AsyncGenerator[bytes, None]:
        await self._require_owner(request, caller)
        async with self._listening(diagnostics.TRACE_ANSWER_PREFIX + token_hex(12)) as (inbox, news):
            await self._connection.publish(tracing.SUBJECT, encode(request.jobs), inbox)
            arrived, asked_at = [each async for each in self._from_everyone(news)], time.monotonic()
            while True:
                # Also when empty: a client that has left takes no more pages, and that ends the trace.
                yield encode([line for each in arrived for line in json.loads(each.data)])
                if time.monotonic() - asked_at >= TRACE_AGAIN_S:
                    asked_at = time.monotonic()
                    await self._connection.publish(tracing.SUBJECT, encode(request.jobs), inbox)
                arrived = []
                with contextlib.suppress(TimeoutError):
                    arrived.append(await asyncio.wait_for(news.get(), TRACE_AGAIN_S))

    async def examine(self, request: operations.Examine, caller: Caller) -> bytes:
        return encode(await self.examination())

    async def examination(self) -> Examination:
        vitals, asked_at, roll = [], time.time(), None
        async with self._listening(diagnostics.VITALS_ANSWER_PREFIX + token_hex(12)) as (inbox, news):
            await self._connection.publish(diagnostics.VITALS_SUBJECT, b"", inbox)
            async for message in self._from_everyone(news):
                said = json.loads(message.data)
                # A newer Roost may say more.
                told = Vitals(**{key: said[key] for key in said.keys() & Vitals.__dataclass_fields__.keys()})
                vitals.append(replace(told, ahead_s=clock_ahead_s(told.at, asked_at, time.time())))
        if has_log := await watchdog.log_answers(self._connection):
            with contextlib.suppress(nats.errors.Error):
                roll, _ = await watchdog.read_roll(self._connection)
        missing = [
            name for (kind, name), is_missing in (roll or {}).items() if is_missing and kind == "machine"
        ]
        return Examination(asked_at, has_log, self._processes(), vitals, sorted(missing))

    async def _require_owner(self, request: operations.Trace, caller: Caller) -> None:
        if request.jobs.first_cluster != request.jobs.last_cluster:
            raise RefusedError("trace one job, such as 12.3, or one cluster")
        connection = Connection(self._home, caller.user)
        try:
            found = await connection.ask(queries.ListJobs(Selection((request.jobs,)), "all", "id", 1))
        finally:
            await connection.close()
        if not found:
            raise RefusedError(f"there is no job {request.jobs}")
        if (owner := json.loads(found)["owner"]) != caller.user and not caller.is_administrator:
            raise RefusedError(f"job {request.jobs} belongs to {owner}")

    async def _from_everyone(self, news: asyncio.Queue[Msg]) -> AsyncIterator[Msg]:
        """One answer from each process that has been heard lately, and any more that are already there."""
        # A broker's row stands for its supervisor.
        heard = [
            each
            for each in self._processes()
            if each.heartbeat_age_s is not None and each.heartbeat_age_s < watchdog.RECENT_S
        ]
        on_heads = {(each.head, each.pid) for each in heard if not each.name.startswith("worker")}
        awaited = len(on_heads) + self._watchdog.live_machines()
        deadline = time.monotonic() + GATHER_S
        while awaited > 0 or not news.empty():
            try:
                message = await asyncio.wait_for(news.get(), max(0.01, deadline - time.monotonic()))
            except TimeoutError:
                return
            awaited -= 1
            yield message
            if time.monotonic() > deadline + GATHER_S:
                return

    @contextlib.asynccontextmanager
    async def _listening(self, subject: str) -> AsyncIterator[tuple[str, asyncio.Queue[Msg]]]:
        news: asyncio.Queue[Msg] = asyncio.Queue(1000)
        subscription = await self._connection.subscribe(
            subject, cb=news.put, pending_bytes_limit=8 * PAGE_BYTES
        )
        try:
            yield subject, news
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _last_problem(self) -> int:
        return (await self._connection.jetstream().stream_info(problems.STREAM)).state.last_seq

    async def _problems_after(self, after: int) -> bytes:
        streams = self._connection.jetstream()
        state = (await streams.stream_info(problems.STREAM)).state
        lines, size, number = [], 0, min(max(after, state.first_seq - 1), state.last_seq)
        while number < state.last_seq and size < PAGE_BYTES:
            number += 1
            with contextlib.suppress(NotFoundError, ValueError):
                body = (await streams.get_msg(problems.STREAM, number)).data or b""
                lines.append(json.loads(body))
                size += len(body)
        return encode({"through": number, "end": state.last_seq, "lines": lines})
