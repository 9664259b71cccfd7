"""Moving one run's files: in, to and from checkpoints, and out. The file work is its owner's deputy's."""

import contextlib
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from io import BufferedRandom
from typing import NamedTuple

from roost.events.models import Checkpoint
from roost.formats import holds
from roost.services.runtime import objects
from roost.services.runtime.objects import ObjectError
from roost.services.runtime.transfer.sources import TransferError
from roost.services.worker.files import checkpoints, inputs, outputs
from roost.services.worker.files.relay import Relay
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.live_run import LiveRun
from roost.services.worker.plan import RunError


class Sent(NamedTuple):
    outbox: str | None
    """Where the outputs wait for access."""
    left_behind: outputs.LeftBehind


class Carrier:
    def __init__(self, run: LiveRun) -> None:
        self._run, self._plan = run, run.plan
        self._courier, self._call, self._owner = run.host.courier, run.host.deputies.call, run.owner
        self._relay = Relay(run) if run.plan.is_remote else None

    @contextlib.asynccontextmanager
    async def streaming(self) -> AsyncIterator[None]:
        async with self._relay.running() if self._relay else contextlib.nullcontext():
            yield

    async def bring_inputs(self) -> int:
        """Returns their size."""
        plan = self._plan
        try:
            if plan.is_remote:
                sources, streams = inputs.sources_of(plan), list(plan.streams().values())
                if sources or streams:
                    await self._courier.fetch_inputs(plan, sources, streams)
            return await self._call(self._owner, inputs.copy_in, plan, threading.Event())
        except TransferError as error:
            raise RunError(*error.args) from None

    async def restore_checkpoint(self) -> None:
        checkpoint = self._plan.match.checkpoint
        try:
            if checkpoint and checkpoint.object:
                with self._spool() as archive:
                    await self._courier.objects.get(checkpoint.object, archive)
                    await self._call(self._owner, checkpoints.unpack, self._plan, archive, checkpoint.sha256)
        except ObjectError as error:
            reason = f"Cannot restore the job's checkpoint: {error}."
            reason += " If released, the job starts from the beginning."
            raise RunError(reason, holds.TRANSFER_INPUT_ERROR, checkpoint_unusable=True) from None
        if self._relay:
            await self._relay.resume()

    async def save_checkpoint(self, number: int) -> Checkpoint:
        plan = self._plan
        if not plan.transfers:
            await self.put_on_disk()
            return await self._call(self._owner, checkpoints.note_in_place, plan)
        # The next run counts on finding all the output up to the checkpoint in the user's file.
        if self._relay and (unwritten := await self._relay.flush()):
            raise OSError(f"{unwritten[0][1]} cannot be written")
        if not self._relay and (plan.flag("StreamOut") or plan.flag("StreamErr")):
            await self.put_on_disk()
        with self._spool() as archive:
            checkpoint = await self._call(self._owner, checkpoints.pack, plan, number, archive)
            assert checkpoint.object
            await self._courier.put(plan, checkpoint.object, archive, "a checkpoint", gives_up=lambda: True)
        return checkpoint

    async def send_outputs(
        self, status: int | None, streams_only: bool, gives_up: Callable[[], bool]
    ) -> Sent:
        """Raises `StoreFullError` if it `gives_up` waiting for room."""
        plan, meter = self._plan, self._run.meter
        unstreamed = await self._relay.flush() if self._relay else []
        # Landing it whole is the second chance, unless an earlier run wrote its beginning.
        if unstreamed and plan.match.checkpoint:
            raise RunError(f"Cannot write the output {unstreamed[0][1]}", holds.TRANSFER_OUTPUT_ERROR)
        try:
            size_bytes = await self._call(self._owner, Scratch.size_bytes, plan.scratch)
            meter.disk_kb = max(meter.disk_kb, -(-size_bytes // 1024))
            with self._spool() if self._courier.carries_outputs else contextlib.nullcontext() as bundle:
                arguments = (plan, status, streams_only, unstreamed, bundle, threading.Event())
                has_outbox, left_behind = await self._call(self._owner, outputs.pack, *arguments)
                if not has_outbox or bundle is None:
                    return Sent(plan.scratch.outbox if has_outbox else None, left_behind)
                name = objects.outputs_name(*plan.match.run_id)
                await self._courier.put(plan, name, bundle, "the outputs", gives_up)
                return Sent(name, left_behind)
        except OSError as error:
            reason = f"Cannot collect the job's outputs: {error}"
            raise RunError(reason, holds.TRANSFER_OUTPUT_ERROR, error.errno) from None

    async def keep_all(self) -> Sent:
        return Sent(None, await self._call(self._owner, outputs.leave_all, self._plan))

    async def put_on_disk(self, linger_s: float = 0) -> None:
        """All that the job has written on this machine, and the notes beside its scratch folder."""
        await self._run.host.group_sync.wait(self._owner, self._plan.folders_written, linger_s)

    def _spool(self) -> BufferedRandom:
        return tempfile.TemporaryFile(dir=self._run.host.scratch_space.path)
