"""Saving a run's state as a tar file in the Object Store, and restoring it in a later run."""

import asyncio
import hashlib
import io
import os
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from roost.events.models import Checkpoint
from roost.formats import holds, submit
from roost.services.objects import ObjectError, Objects, checkpoint_name
from roost.services.worker.plan import SCRATCH_STREAMS, Plan, RunError


class IncompleteCheckpointError(Exception):
    """The job did not write the files that it says make up a checkpoint."""


def state_files(plan: Plan) -> list[str]:
    return submit.file_list(plan.text("TransferCheckpoint")) or plan.made_names()


async def save(plan: Plan, number: int, objects: Objects) -> Checkpoint:
    """With no file transfer, the job's files are already where its next run will find them."""
    stdout_bytes, stderr_bytes = (_size(plan.stream_path(stream)) for stream in ("Out", "Err"))
    if not plan.transfers:
        return Checkpoint(stdout_bytes=stdout_bytes, stderr_bytes=stderr_bytes)
    name = checkpoint_name(*plan.match.run_id, number)
    with tempfile.TemporaryFile(dir=os.path.dirname(plan.scratch.path)) as archive:
        sha256, size_bytes = await asyncio.to_thread(_pack, plan, archive)
        await objects.put(name, archive)
    return Checkpoint(
        object=name,
        sha256=sha256,
        size_bytes=size_bytes,
        stdout_bytes=stdout_bytes,
        stderr_bytes=stderr_bytes,
    )


async def restore(plan: Plan, objects: Objects) -> None:
    checkpoint = plan.match.checkpoint
    if checkpoint is None or checkpoint.object is None:
        return
    try:
        with tempfile.TemporaryFile(dir=os.path.dirname(plan.scratch.path)) as archive:
            await objects.get(checkpoint.object, archive)
            await asyncio.to_thread(_unpack, plan, archive, checkpoint.sha256)
    except ObjectError as error:
        reason = (
            f"Cannot restore the job's checkpoint: {error}. If released, the job starts from the beginning."
        )
        raise RunError(reason, holds.TRANSFER_INPUT_ERROR, checkpoint_unusable=True) from None


def _pack(plan: Plan, archive: io.BufferedRandom) -> tuple[str, int]:
    names = state_files(plan)
    for name in names:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise IncompleteCheckpointError(f"the checkpoint file {name} is outside the job's scratch folder")
        if not os.path.lexists(plan.scratch / name):
            raise IncompleteCheckpointError(f"the checkpoint file {name} does not exist")
    streams = [name for name in SCRATCH_STREAMS.values() if os.path.exists(plan.scratch / name)]
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in names + streams:
            tar.add(plan.scratch / name, arcname=name)
    size_bytes = archive.tell()
    return _sha256(archive), size_bytes


def _unpack(plan: Plan, archive: io.BufferedRandom, sha256: str | None) -> None:
    if _sha256(archive) != sha256:
        raise ObjectError("its checksum is wrong")
    with tarfile.open(fileobj=archive) as tar:
        # The archive is our own, and the job gets its files back exactly, links and modes included.
        tar.extraction_filter = lambda member, _: member
        for member in tar:
            if not member.isdir():
                Path(plan.scratch / member.name).unlink(missing_ok=True)
        tar.extractall(plan.scratch.path)


def _sha256(archive: io.BufferedRandom) -> str:
    archive.seek(0)
    digest = hashlib.file_digest(archive, "sha256").hexdigest()
    archive.seek(0)
    return digest


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
