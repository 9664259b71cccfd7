"""Access's side of file transfer. Whatever a worker asks or sends, it is done as the owner of the run."""

import base64
import errno
import io
import logging
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from roost.events import models as ev
from roost.events.errors import RefusedError
from roost.formats import holds
from roost.formats.submit import dataflow
from roost.protocol import calls
from roost.protocol.calls import Caller
from roost.protocol.commands import MAX_REASON_CHARS
from roost.protocol.job_requests import UseFile
from roost.protocol.object_names import outputs_name, sources_name
from roost.protocol.orders import SMALL_SCRATCH_KB
from roost.protocol.transfers import (
    AboutRun,
    MakeRoom,
    Source,
    StoredInputs,
    StoreInputs,
    Stream,
    WriteStream,
)
from roost.services.access.effects import DiscardOutbox, Land, Landed, NotLanded
from roost.services.access.matched_runs import MatchedRuns
from roost.services.access.transfers import landing
from roost.services.access.transfers.deliveries import about
from roost.services.access.transfers.input_store import InputStore, prefix_for
from roost.services.access.transfers.job_file_calls import JobFileCalls
from roost.services.access.transfers.job_paths import JobPaths
from roost.services.access.transfers.temporary_files import FULL, TemporaryFiles
from roost.services.model.run import Run
from roost.services.runtime import tracing
from roost.services.runtime.batching import Batcher
from roost.services.runtime.deputies import Deputies, DeputyLostError
from roost.services.runtime.following import FollowingService
from roost.services.runtime.objects import ObjectError, Objects
from roost.services.runtime.roster import broker_user
from roost.services.runtime.transfer import streams
from roost.services.runtime.transfer.bundles import Bundle
from roost.services.runtime.transfer.sources import TransferError

logger = logging.getLogger(__name__)


class Transfers:
    def __init__(
        self, service: FollowingService, matched: MatchedRuns, deputies: Deputies, objects: Objects
    ) -> None:
        self._matched, pool = matched, matched.pool
        self._service, self._pool, self._deputies, self._objects = service, pool, deputies, objects
        self._system = system = service.system
        self._files = TemporaryFiles(system, service.home.path, service.settings.disk_reserve)
        self.inputs = InputStore(pool, objects, deputies, self._files, system.monotonic)
        self._job_files = JobFileCalls(pool, deputies)
        self._landings = Batcher(self._land_batch)

    async def store_inputs(self, request: StoreInputs, caller: Caller) -> bytes:
        run = await self._run_of(request, caller)
        try:
            if request.only_checks_dataflow:
                files = dataflow.files_of(self._pool.clusters[run.match.cluster].ad(run.match.proc))
                is_current = files is not None and await self._deputies.call(
                    run.owner, dataflow.is_up_to_date, files
                )
                return calls.encode(StoredInputs(is_up_to_date=is_current))
            for name in request.damaged:
                if name.startswith(prefix_for(run.owner)):
                    await self.inputs.discard_if_damaged(name)
            sources = await self._stored_sources(run) if request.sources is None else request.sources
            if not caller.is_service:
                self._check_named(run, sources, request.streams)
            # A live stream is cut back, which must wait until it is sure that the run still goes on.
            is_live = any(each.is_live for each in request.streams)
            parcels = await self._deputies.call(
                run.owner,
                streams.survey_and_begin,
                sources,
                [] if is_live else request.streams,
                threading.Event(),
            )
            on_delay = partial(self._note_delay, run)
            async with self.inputs.stored(run.owner, sources, parcels, request.cached, on_delay) as names:
                if is_live:
                    await self._run_of(request, caller)
                    await self._deputies.call(run.owner, streams.begin, request.streams)
                # The event keeps them in the store, which a worker that has them all does not need.
                if run.delay or not set(names) <= set(request.cached):
                    self._report(ev.InputsStored, run, objects=names)
                    await self._settle()
            return calls.encode(StoredInputs(names))
        except TransferError as error:
            reason, code, subcode = error.args
        except (ObjectError, OSError) as error:
            reason = f"Cannot transfer the inputs: {getattr(error, 'strerror', None) or error}"
            code, subcode = holds.TRANSFER_INPUT_ERROR, getattr(error, "errno", None) or 0
        return calls.encode(StoredInputs(hold=(self._deputies.explained(run.owner, reason), code, subcode)))

    async def write_stream(self, request: WriteStream, caller: Caller) -> bytes:
        run, data = await self._run_of(request, caller), base64.b64decode(request.base64)
        if not caller.is_service:
            JobPaths(self._matched, run).check_streams([request.stream])
        try:
            await self._deputies.call(run.owner, streams.write, request.stream, request.offset, data)
        except OSError as error:
            raise RefusedError(f"cannot write {request.stream.path}: {error.strerror}") from None
        return b"{}"

    async def use_file(self, request: UseFile, caller: Caller) -> bytes:
        run = await self._run_of(request, caller)
        if not caller.is_service:
            JobPaths(self._matched, run).check_chirp(request)
        return await self._job_files.answer(request, run)

    async def make_room(self, request: MakeRoom, caller: Caller) -> bytes:
        run = await self._run_of(request, caller)
        if not await self.inputs.make_room() and request.delay:
            self._note_delay(run, request.delay)
        return b"{}"

    async def land(self, asked: Land) -> Landed | NotLanded:
        cluster, proc, run = asked.run_id
        tracing.current_job.set((cluster, proc))
        tracing.note(cluster, proc, "lands the outputs of run %d", run)
        try:
            outcome = await self._land(asked)
        except ObjectError as error:
            outcome = NotLanded(f"Cannot fetch the job's outputs: {error}", errno.EIO, "gone")
        except RefusedError as error:
            outcome = NotLanded(f"Cannot land the outputs: {error}", errno.EPERM, "incomplete")
        except DeputyLostError as error:
            return NotLanded(f"Cannot land the outputs: {error.strerror}", error.errno, "kept", "deputy lost")
        except Exception as error:
            number = getattr(error, "errno", None)
            if number in (errno.ENOSPC, errno.EDQUOT) and asked.outbox == outputs_name(*asked.run_id):
                return NotLanded(f"Cannot land the outputs yet: {FULL}", number, "kept", "disk full")
            logger.exception("cannot land the outputs of run %s", asked.run_id)
            outcome = landing.unforeseen(error)
        if isinstance(outcome, Landed):
            return outcome
        return NotLanded(self._deputies.explained(asked.user, outcome.reason), *outcome[1:3])

    async def discard(self, asked: DiscardOutbox) -> None:
        await self._settle()
        await self._deputies.call(asked.user, landing.discard, asked.outbox)

    async def _land(self, asked: Land) -> Landed | NotLanded:
        if asked.outbox != outputs_name(*asked.run_id):
            return await self._landings.do(self._batch_of(asked), (asked, None))
        with self._files.for_download() as bundle:
            await self._objects.get(asked.outbox, bundle)
            await self._service.still_leading()
            if (run := self._pool.run_with_outputs(*asked.run_id)) is None:
                return NotLanded("The run was closed first", errno.ECANCELED, "gone")
            if run.final_report and run.final_report.joined:
                asked = replace(asked, places=JobPaths(self._matched, run).output_places())
            return await self._landings.do(self._batch_of(asked), (asked, bundle))

    def _batch_of(self, asked: Land) -> tuple[str, object]:
        """Small outputs for one folder land together. Any others might hold each other up."""
        run, (cluster, proc, _) = self._pool.run_with_outputs(*asked.run_id), asked.run_id
        if run and run.usage.disk_kb <= SMALL_SCRATCH_KB:
            return asked.user, str(self._pool.clusters[cluster].value(proc, "Iwd"))
        return asked.user, asked.run_id

    async def _land_batch(
        self, key: tuple[str, object], asked: list[tuple[Land, Bundle | None]]
    ) -> list[Landed | NotLanded]:
        unique = self._system.random_bytes(4).hex()
        return await self._deputies.call(key[0], landing.land, asked, unique, threading.Event())

    async def _run_of(self, request: AboutRun, caller: Caller) -> Run:
        """A worker that is not one of the services is a joined machine's, and the broker has named it."""
        if not caller.is_service and not caller.user.startswith(broker_user("machine", "")):
            raise RefusedError("only a worker may ask that")
        cluster, proc, number = request.run_id
        for is_last_look in (False, True):
            await self._service.still_leading()
            if (run := self._pool.runs.get((cluster, proc))) and run.match.run == number:
                if caller.is_service:
                    return run
                return self._matched.live(caller.user.partition(":")[2], request.run_id)
            if not is_last_look:
                await self._settle()
        raise RefusedError("the run is closed")

    def _check_named(self, run: Run, sources: list[Source], its_streams: list[Stream]) -> None:
        try:
            paths = JobPaths(self._matched, run)
            paths.check_inputs(sources)
            paths.check_streams(its_streams)
        except RefusedError as error:
            reason = f"Cannot transfer the inputs to {run.match.machine}: {error}"
            raise TransferError(reason, holds.TRANSFER_INPUT_ERROR, errno.EPERM) from None

    async def _stored_sources(self, run: Run) -> list[Source]:
        await self._objects.get(sources_name(*run.match.run_id), text := io.BytesIO())
        return TypeAdapter(list[Source]).validate_json(text.getvalue())

    def _note_delay(self, run: Run, reason: str) -> None:
        if run.delay is None:
            self._report(ev.TransferDelayed, run, reason=reason[:MAX_REASON_CHARS])

    def _report(self, kind: type[ev.RunEvent], run: Run, **fields: Any) -> None:
        self._service.writer.append([kind(occurred_at=self._system.time(), **about(run), **fields)])

    async def _settle(self) -> None:
        """Wait until the state has all that was reported, and all else that is in the log."""
        await self._service.writer.flush()
        await self._service.reach_end_of_log()
