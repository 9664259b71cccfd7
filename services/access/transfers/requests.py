"""Access's side of file transfer. Whatever a worker asks or sends, it is done as the owner of the run."""

import asyncio
import base64
import contextlib
import errno
import io
import logging
import os
import random
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from pydantic import TypeAdapter

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.protocol import calls
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.home import Home
from roost.protocol.transfers import AboutRun, MakeRoom, Source, StoredInputs, StoreInputs, WriteStream
from roost.services.access.state import State
from roost.services.access.transfers import landing
from roost.services.access.transfers.depot import Depot, prefix_for
from roost.services.access.transfers.spooling import FULL, Spool
from roost.services.model.run import Run
from roost.services.model.settings import Settings
from roost.services.runtime import objects, tracing
from roost.services.runtime.answering import Caller
from roost.services.runtime.deputies import Deputies, DeputyLostError
from roost.services.runtime.objects import ObjectError, Objects
from roost.services.runtime.transfer import streams
from roost.services.runtime.transfer.sources import TransferError

MAX_LANDINGS_FOR_EACH_OWNER = 16
LANDING_TRIES = 3
DISK_LOOK_S = 5.0

logger = logging.getLogger(__name__)


class Host(Protocol):
    home: Home
    settings: Settings
    state: State
    objects: Objects
    deputies: Deputies

    def report(self, events: Sequence[ev.Event]) -> None: ...
    async def settle(self) -> None: ...
    async def still_leading(self) -> float: ...


class Transfers:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._spool = Spool(host.home.path, host.settings.disk_reserve)
        self.depot = Depot(host.state.pool, host.objects, host.deputies, self._spool)
        self._landings: dict[str, asyncio.Semaphore] = {}

    async def store_inputs(self, request: StoreInputs, caller: Caller) -> bytes:
        host, run = self._host, await self._run_of(request, caller)
        try:
            for name in request.damaged:
                if name.startswith(prefix_for(run.owner)):
                    await self.depot.discard_if_damaged(name)
            sources = await self._stored_sources(run) if request.sources is None else request.sources
            on_delay = partial(self._note_delay, run)
            async with self.depot.stored(run.owner, sources, request.cached, on_delay) as names:
                if request.streams:
                    await self._run_of(request, caller)
                    await host.deputies.call(run.owner, streams.begin, request.streams)
                host.report([ev.InputsStored(**_about(run), objects=names)])
                await host.settle()
            return calls.encode(StoredInputs(names))
        except TransferError as error:
            reason, code, subcode = error.args
        except (ObjectError, OSError) as error:
            reason = f"Cannot transfer the inputs: {getattr(error, 'strerror', None) or error}"
            code, subcode = holds.TRANSFER_INPUT_ERROR, getattr(error, "errno", None) or 0
        return calls.encode(StoredInputs(hold=(host.deputies.explained(run.owner, reason), code, subcode)))

    async def write_stream(self, request: WriteStream, caller: Caller) -> bytes:
        owner, data = (await self._run_of(request, caller)).owner, base64.b64decode(request.base64)
        try:
            await self._host.deputies.call(owner, streams.write, request.stream, request.offset, data)
        except OSError as error:
            raise RefusedError(f"cannot write {request.stream.path}: {error.strerror}") from None
        return b"{}"

    async def make_room(self, request: MakeRoom, caller: Caller) -> bytes:
        run = await self._run_of(request, caller)
        if not await self.depot.make_room() and request.delay:
            self._note_delay(run, request.delay)
        return b"{}"

    async def land(self, run: Run, again: bool) -> None:
        """`again` says that an earlier access may have begun to."""
        assert run.outbox
        exit_status = (run.exit.exit_code, run.exit.exit_signal) if run.exit else (None, None)
        host, delivery = self._host, landing.Delivery(run.match.run_id, run.outbox, *exit_status)
        is_retry = run.is_closed
        tracing.current_job.set(run.job)
        tracing.note(*run.job, "lands the outputs of run %d", run.match.run)
        async with self._landings.setdefault(run.owner, asyncio.Semaphore(MAX_LANDINGS_FOR_EACH_OWNER)):
            for tried in range(LANDING_TRIES):
                try:
                    outcome = await self._land(run, delivery, again or tried > 0)
                    break
                except DeputyLostError as error:
                    reason = f"Cannot land the outputs: {error.strerror}"
                    outcome = landing.failed(delivery, reason, error.errno, "kept")
                except Exception as error:
                    # Access would meet the same outbox again after every restart.
                    logger.exception("cannot land the outputs of run %s", run.match.run_id)
                    number = getattr(error, "errno", None)
                    outcome = landing.failed(delivery, f"Cannot land the outputs: {error}", number, "kept")
                    break
        if isinstance(outcome, ev.OutputsFailed):
            reason = host.deputies.explained(run.owner, outcome.reason)
            outcome = landing.failed(delivery, reason, outcome.errno, outcome.outputs)
        host.report([outcome])
        if is_retry and isinstance(outcome, ev.OutputsLanded) and os.path.isabs(delivery.outbox):
            # This tells the worker that it may drop its copy when it needs the room.
            await host.settle()
            with contextlib.suppress(OSError):
                await host.deputies.call(run.owner, landing.discard, delivery.outbox)

    async def _land(self, run: Run, delivery: landing.Delivery, again: bool) -> landing.Outcome:
        host, name, cancelled = self._host, objects.outputs_name(*delivery.run_id), threading.Event()
        if delivery.outbox != name:
            return await host.deputies.call(run.owner, landing.land, delivery, None, again, cancelled)
        while True:
            try:
                with self._spool.for_download() as bundle:
                    await host.objects.get(name, bundle)
                    await host.still_leading()
                    if host.state.pool.run_with_outputs(*delivery.run_id) is None:
                        return landing.failed(delivery, "The run was closed first", errno.ECANCELED, "gone")
                    return await host.deputies.call(
                        run.owner, landing.land, delivery, bundle, again, cancelled
                    )
            except ObjectError as error:
                return landing.failed(delivery, f"Cannot fetch the job's outputs: {error}", errno.EIO, "gone")
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self._note_delay(run, f"Cannot land the outputs yet: {FULL}")
                await asyncio.sleep(DISK_LOOK_S * random.uniform(0.5, 2))

    async def _run_of(self, request: AboutRun, caller: Caller) -> Run:
        if not caller.is_service:
            raise RefusedError("only a worker may ask that")
        cluster, proc, number = request.run_id
        for is_last_look in (False, True):
            await self._host.still_leading()
            if (run := self._host.state.pool.runs.get((cluster, proc))) and run.match.run == number:
                return run
            if not is_last_look:
                await self._host.settle()
        raise RefusedError("the run is closed")

    async def _stored_sources(self, run: Run) -> list[Source]:
        await self._host.objects.get(objects.sources_name(*run.match.run_id), text := io.BytesIO())
        return TypeAdapter(list[Source]).validate_json(text.getvalue())

    def _note_delay(self, run: Run, reason: str) -> None:
        if run.delay is None:
            self._host.report([ev.TransferDelayed(**_about(run), reason=reason[:MAX_REASON_CHARS])])


def _about(run: Run) -> dict[str, Any]:
    return {
        "occurred_at": time.time(),
        **dict(zip(("cluster", "proc", "run"), run.match.run_id, strict=True)),
    }
