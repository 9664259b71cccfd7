"""The part of the scheduler's shell that answers executors, and keeps their pieces in the Object Store."""

import asyncio
import base64
import hashlib
import io
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import takewhile
from weakref import WeakValueDictionary

from roost.events import models as ev
from roost.events.errors import NotNowError, RefusedError
from roost.events.retrying import wait_while
from roost.formats.lazy_dataclasses import replace
from roost.protocol import executors as requests
from roost.protocol.calls import REPLY_WITHIN_S, Caller, encode
from roost.protocol.commands import Describe
from roost.protocol.object_names import piece_name
from roost.services.model.executors import Call, Executor
from roost.services.model.matching import entitlements, fit
from roost.services.model.world import State
from roost.services.runtime.core import Command
from roost.services.runtime.decider import Decider
from roost.services.runtime.objects import ObjectError, Objects, StoreFullError
from roost.services.scheduler.core import Core
from roost.services.scheduler.executors import workers
from roost.services.scheduler.executors.dispatcher import Dispatcher

# A call that waits for news ends before its client would have to ask again.
WAIT_S = 0.8 * REPLY_WITHIN_S
# A piece is stored before any call refers to it. Its sender asks for it again well within this time.
UNCLAIMED_S = 120
MAX_CHANGES = 2000
_OF_EXECUTORS = ev.kinds(ev.ExecutorEvent)


class ExecutorCalls:
    """`require_room` refuses if the disk is full, and `sweep_soon` has garbage looked for."""

    def __init__(
        self,
        service: Decider[State, Core],
        objects: Objects,
        require_room: Callable[[Caller], Awaitable[None]],
        sweep_soon: Callable[[], None],
    ) -> None:
        self._service, self._objects = service, objects
        self._require_room, self._sweep_soon = require_room, sweep_soon
        self._news: WeakValueDictionary[int, asyncio.Event] = WeakValueDictionary()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wanted_at: dict[str, float] = {}
        self._first_swept_at: float | None = None
        service.answer(requests.OpenExecutor, self._open)
        service.answer(requests.ResizeExecutor, service.command)
        service.answer(requests.CloseExecutor, service.command)
        service.answer(requests.ReportCalls, service.command)
        service.answer(requests.DropExecutor, service.command)
        service.answer(requests.FindPieces, self._find)
        service.answer(requests.PutPiece, self._put)
        service.answer(requests.GetPiece, self._get)
        service.answer(requests.SubmitCalls, self._submit)
        service.answer(requests.CancelCalls, self._cancel)
        service.answer(requests.WatchCalls, self._watch)
        service.answer(requests.TakeCalls, self._take)
        service.answer(requests.ListExecutors, self._list)
        service.answer(requests.ReadOutcome, self._read_outcome)

    def decided(self, events: list[ev.Event]) -> None:
        for event in events:
            # The test of its type is the quicker, and most events are of jobs.
            if type(event) in _OF_EXECUTORS and isinstance(event, ev.ExecutorEvent):
                self._wake(event.executor)
                if isinstance(event, ev.ExecutorDropped | ev.CallsForgotten):
                    self._sweep_soon()

    async def sweep(self, names: set[str]) -> None:
        """Delete those of the objects that are pieces which nobody needs."""
        now = self._service.system.monotonic
        self._first_swept_at = self._first_swept_at or now()
        self._wanted_at = {name: at for name, at in self._wanted_at.items() if now() - at < UNCLAIMED_S}
        # The last scheduler may have taken pieces that are yet to be claimed.
        if now() - self._first_swept_at < UNCLAIMED_S:
            return
        live = self._dispatcher.executors.live.values()
        needed = {
            piece_name(each.owner, piece) for each in live for piece in (*each.pieces, each.opened.inherited)
        }
        unneeded = {name for name in names if name.startswith("piece/")} - needed - self._wanted_at.keys()
        await self._service.writer.flush()
        for name in unneeded:
            async with self._lock(name):
                if name not in self._wanted_at:
                    await self._objects.delete(name)

    @property
    def _dispatcher(self) -> Dispatcher:
        return self._service.core.dispatcher

    def _executor(self, request: requests.ExecutorRequest, caller: Caller) -> Executor:
        return self._dispatcher.executor_of(request, caller, self._service.now())

    def _wake(self, executor: int) -> None:
        if news := self._news.get(executor):
            news.set()
            news.clear()

    async def _wait(self, executor: Executor, has_news: Callable[[], object]) -> None:
        news, live = self._news.setdefault(executor.number, asyncio.Event()), self._dispatcher.executors.live
        await wait_while(lambda: executor.number in live and not has_news(), news.wait, WAIT_S)

    async def _open(self, request: requests.OpenExecutor, caller: Caller) -> bytes:
        service = self._service
        await self._require_room(caller)
        entitlements.check_environment(request.variables)
        if service.keeps_users_apart:
            self._check_entitled(request, caller)
        # The name is in the log, so it must not tell of the content. Nor is it one that a call can refer to,
        # or a job could fetch its owner's environment.
        piece = f"variables-{service.system.random_bytes(16).hex()}"
        await self._store(piece_name(caller.user, piece), request.variables.encode())
        service.decide(Command(replace(request, variables=piece), caller))
        if (executor := self._dispatcher.opened_by(request.client, caller.user)) is None:
            raise RefusedError("the executor has been dropped")
        return await service.once_committed(self._opened(executor))

    def _check_entitled(self, request: requests.OpenExecutor, caller: Caller) -> None:
        worker = Describe(0, 0, 1, request.job, {})
        entitlements.check_account(worker, caller.user, self._service.settings.scheduler)
        known = self._dispatcher.executors.by_name.get((caller.user, request.name or ""))
        if request.run and known and known.was_opened_by_person:
            raise RefusedError(
                f"the executor {known.name} was opened outside a job, so a job may not read its results. "
                f"Choose another name, or run `roost executor drop {known.name}`"
            )

    def _opened(self, executor: Executor) -> requests.Opened:
        verdicts = list(workers.verdicts(self._service.core.world, executor, self._service.now()))
        lasting = [each for _, each in verdicts if isinstance(each, fit.Obstacle) and not each.passing]
        warnings = []
        if lasting and len(lasting) == len(verdicts):
            warnings.append(f"no machine can run a worker yet: {lasting[0].reason}")
        cpus = sum(machine.offer.cpus for machine, _ in verdicts)
        return requests.Opened(executor.number, executor.name, executor.version, cpus, warnings)

    async def _submit(self, request: requests.SubmitCalls, caller: Caller) -> bytes:
        await self._require_room(caller)
        self._service.decide(Command(request, caller))
        by_key = self._executor(request, caller).by_key
        return await self._service.once_committed([by_key[key].number for key in request.keys])

    async def _cancel(self, request: requests.CancelCalls, caller: Caller) -> bytes:
        self._service.decide(Command(request, caller))
        known = filter(None, map(self._executor(request, caller).calls.get, request.calls))
        unrun = [call.number for call in known if call.status in ("waiting", "cancelled")]
        return await self._service.once_committed(unrun)

    async def _watch(self, request: requests.WatchCalls, caller: Caller) -> bytes:
        self._service.decide(Command(request, caller))
        executor = self._executor(request, caller)
        await self._wait(executor, lambda: executor.version > request.version)
        changed, version = executor.changed_after(request.version, MAX_CHANGES)
        endings = takewhile(lambda ending: ending[0] > request.version, reversed(executor.endings))
        changes = requests.Changes(
            version,
            [_change(call) for call in changed],
            [("{}.{}".format(*each.worker), each.reason) for at, each in endings if at <= version][::-1],
            [worker.id for job, worker in executor.workers.items() if job not in executor.idle],
        )
        return await self._service.once_committed(changes)

    async def _take(self, request: requests.TakeCalls, caller: Caller) -> bytes:
        service, dispatcher = self._service, self._dispatcher
        service.decide(Command(request, caller))
        worker = dispatcher.worker_of(request, caller)
        if worker and not worker.calls and not dispatcher.is_to_leave(worker):
            executor, run = worker.executor, service.core.pool.runs[worker.job]
            await self._wait(executor, lambda: executor.waiting and not run.eviction)
            service.decide(Command(request, caller))
            worker = dispatcher.worker_of(request, caller)
        if worker is None:
            return await service.once_committed(requests.Taken(0, [], leave=True))
        calls = [(call.number, call.pack.pieces[0], call.item) for call in worker.calls.values() if call.pack]
        return await service.once_committed(
            requests.Taken(worker.batch, calls, dispatcher.is_to_leave(worker))
        )

    async def _list(self, request: requests.ListExecutors, caller: Caller) -> bytes:
        live = self._dispatcher.executors.live.values()
        shown = (each for each in live if caller.is_administrator or each.owner == caller.user)
        return await self._service.once_committed([self._info(each) for each in shown])

    def _info(self, executor: Executor) -> dict[str, object]:
        """The fields of an `ExecutorInfo`."""
        expires_at = None
        if executor.opened.keep_s and not executor.unfinished:
            expires_at = executor.used_at + self._service.core.pool.stepped_s + executor.opened.keep_s
        return {
            "name": executor.name,
            "owner": executor.owner,
            "calls": Counter(call.status for call in executor.calls.values()),
            "workers": [worker.id for worker in executor.workers.values()],
            "stored_bytes": sum(int(piece.rpartition("-")[2]) for piece in executor.pieces),
            "expires_at": expires_at,
        }

    async def _read_outcome(self, request: requests.ReadOutcome, caller: Caller) -> bytes:
        executor = self._dispatcher.executors.live.get(request.executor)
        call = executor.calls.get(request.call) if executor and executor.owner == caller.user else None
        if call is None or call.status not in ("raised", "failed") or call.pack is None:
            return b""
        return b"%d\n" % call.item + await self._read(piece_name(caller.user, call.pack.pieces[0]))

    async def _find(self, request: requests.FindPieces, caller: Caller) -> bytes:
        self._executor(request, caller)
        if len(request.pieces) > requests.MAX_PIECES:
            raise RefusedError(f"ask for at most {requests.MAX_PIECES:,} pieces at once")
        missing = []
        for piece in request.pieces:
            async with self._lock(name := piece_name(caller.user, piece[:64])):
                self._wanted_at[name] = self._service.system.monotonic()
                if not await self._objects.has(name):
                    missing.append(piece)
        return encode(missing)

    async def _put(self, request: requests.PutPiece, caller: Caller) -> bytes:
        def decode() -> tuple[str, bytes]:
            try:
                data = base64.b64decode(request.base64)
            except ValueError as error:
                raise RefusedError(f"bad request: {error}") from None
            return f"{hashlib.sha256(data).hexdigest()[:32]}-{len(data)}", data

        self._executor(request, caller)
        await self._require_room(caller)
        piece, data = await asyncio.to_thread(decode)
        await self._store(piece_name(caller.user, piece), data)
        return b"{}"

    async def _get(self, request: requests.GetPiece, caller: Caller) -> bytes:
        if request.piece not in self._executor(request, caller).pieces:
            raise RefusedError("the executor no longer keeps that value")
        return await self._read(piece_name(caller.user, request.piece))

    async def _read(self, name: str) -> bytes:
        try:
            await self._objects.get(name, data := io.BytesIO())
        except ObjectError as error:
            raise RefusedError(f"cannot read a stored value: {error}") from None
        return data.getvalue()

    async def _store(self, name: str, data: bytes) -> None:
        async with self._lock(name):
            try:
                if not await self._objects.has(name):
                    await self._objects.put(name, io.BytesIO(data))
            except StoreFullError as error:
                self._sweep_soon()
                raise NotNowError(f"{error}, or drop results with `roost executor drop`") from None
            self._wanted_at[name] = self._service.system.monotonic()

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


def _change(call: Call) -> requests.Change:
    pack = call.pack.pieces[0] if call.pack else None
    return requests.Change(call.number, call.status, pack, call.item, call.reason)
