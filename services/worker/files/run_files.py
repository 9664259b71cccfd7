"""Moving one run's files: in, to and from checkpoints, and out. The file work is its owner's deputy's."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Callable
from io import BufferedRandom

from roost.events.errors import RefusedError
from roost.events.models import Checkpoint
from roost.formats import holds
from roost.protocol.object_names import outputs_name
from roost.services.runtime.objects import ObjectError, StoreFullError
from roost.services.runtime.transfer.sources import TransferError
from roost.services.worker.files import checkpoints, inputs, outputs
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.relay import Relay
from roost.services.worker.plan import RunError
from roost.services.worker.runs.run import Sent
from roost.services.worker.tools import Tools

logger = logging.getLogger(__name__)


class RunFiles:
    def __init__(self, tools: Tools, plan: LocalPlan) -> None:
        self._tools, self._plan = tools, plan
        self._remote, self._call, self._owner = tools.remote, tools.deputies.call, plan.owner
        self.relay = Relay(tools, plan) if plan.is_remote else None
        self._scratch_kb = 0

    async def bring_inputs(self) -> int:
        """Returns their size."""
        plan = self._plan
        try:
            if plan.is_remote:
                sources, streams = inputs.sources_of(plan), list(plan.streams().values())
                if sources or streams:
                    return await self._remote.fetch_inputs(plan, sources, streams)
            return await self._call(self._owner, inputs.copy_in, plan, threading.Event())
        except TransferError as error:
            raise RunError(*error.args) from None

    async def restore_checkpoint(self) -> None:
        checkpoint = self._plan.match.checkpoint
        try:
            if checkpoint and checkpoint.object:
                with self._spool() as archive:
                    await self._remote.objects.get(checkpoint.object, archive)
                    await self._call(self._owner, checkpoints.unpack, self._plan, archive, checkpoint.sha256)
        except ObjectError as error:
            reason = f"Cannot restore the job's checkpoint: {error}."
            reason += " If released, the job starts from the beginning."
            raise RunError(reason, holds.TRANSFER_INPUT_ERROR, checkpoint_unusable=True) from None
        if self.relay:
            await self.relay.resume()

    async def has_state(self) -> bool:
        """For a job that wants its output kept across runs, that alone is state."""
        if not self._plan.flag("EraseOutputAndErrorOnRestart", True):
            return True
        return bool(await self._call(self._owner, checkpoints.state_files, self._plan))

    async def save_checkpoint(self, number: int, exit_status: int | None = None) -> Checkpoint | str:
        """A string says why it could not be stored. With `exit_status`, it is of the program's results."""
        try:
            pack = checkpoints.pack if exit_status is None else checkpoints.pack_results
            return (await self._save_checkpoint(number, pack)).model_copy(update={"exit_status": exit_status})
        except (ObjectError, OSError) as error:
            return f"cannot store the checkpoint: {error}"

    async def _save_checkpoint(self, number: int, pack: Callable[..., Checkpoint]) -> Checkpoint:
        plan = self._plan
        if not plan.transfers:
            await self.put_on_disk()
            return await self._call(self._owner, checkpoints.note_in_place, plan)
        await self.secure_streams()
        with self._spool() as archive:
            checkpoint = await self._call(self._owner, pack, plan, number, archive)
            assert checkpoint.object
            await self._remote.put(plan, checkpoint.object, archive, "a checkpoint", gives_up=lambda: True)
        return checkpoint

    async def secure_streams(self) -> None:
        """The next run counts on finding all the output up to the checkpoint in the user's file."""
        plan = self._plan
        if self.relay and (unwritten := await self.relay.flush()):
            raise OSError(f"{unwritten[0][1]} cannot be written")
        if not self.relay and (not plan.transfers or plan.flag("StreamOut") or plan.flag("StreamErr")):
            await self.put_on_disk()

    async def send_outputs(self, status: int, gives_up: Callable[[], bool]) -> Sent | None:
        """None if it `gives_up` waiting for room."""
        with contextlib.suppress(StoreFullError):
            return await self._send(status, False, gives_up)
        return None

    async def salvage(self, tries: tuple[str, ...]) -> Sent | None:
        """Each try is of the "outputs" or of the "streams" alone. If all fail, everything is kept."""
        for what in tries:
            with contextlib.suppress(RunError, ObjectError, RefusedError, RuntimeError):
                return await self._send(None, what == "streams", lambda: True)
        try:
            return Sent(None, await self._call(self._owner, outputs.leave_all, self._plan), self._scratch_kb)
        except (OSError, ValueError, RuntimeError) as error:
            logger.warning("cannot keep the files of run %s: %s", self._plan.match.run_id, error)
            return None

    async def _send(self, status: int | None, streams_only: bool, gives_up: Callable[[], bool]) -> Sent:
        plan = self._plan
        unstreamed = await self.relay.flush() if self.relay else []
        # Landing it whole is the second chance, unless an earlier run wrote its beginning.
        if unstreamed and plan.match.checkpoint:
            raise RunError(f"Cannot write the output {unstreamed[0][1]}", holds.TRANSFER_OUTPUT_ERROR)
        try:
            with self._spool() if self._remote.carries_outputs else contextlib.nullcontext() as bundle:
                arguments = (plan, status, streams_only, unstreamed, bundle, threading.Event())
                # A thread would cost more than a short list does.
                if bundle is None and not self._tools.deputies.are_processes and outputs.are_few(plan):
                    packed = outputs.pack(*arguments)
                else:
                    packed = await self._call(self._owner, outputs.pack, *arguments)
                has_outbox, left_behind, size_bytes = packed
                self._scratch_kb = max(self._scratch_kb, -(-size_bytes // 1024))
                if not has_outbox or bundle is None:
                    return Sent(plan.scratch.outbox if has_outbox else None, left_behind, self._scratch_kb)
                name = outputs_name(*plan.match.run_id)
                await self._remote.put(plan, name, bundle, "the outputs", gives_up)
                return Sent(name, left_behind, self._scratch_kb)
        except OSError as error:
            reason = f"Cannot collect the job's outputs: {error}"
            raise RunError(reason, holds.TRANSFER_OUTPUT_ERROR, error.errno) from None

    async def put_on_disk(self, linger_s: float = 0) -> None:
        """All that the job has written on this machine, and the notes beside its scratch folder."""
        await self._tools.group_sync.wait(self._owner, self._plan.folders_written, linger_s)

    def _spool(self) -> BufferedRandom:
        return tempfile.TemporaryFile(dir=self._tools.scratch_space.path)
