"""Saving a run's state as a tar file in the Object Store, and restoring it in a later run."""

import asyncio
import contextlib
import hashlib
import io
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath

from roost.events.models import Checkpoint
from roost.formats import holds, submit
from roost.services.objects import ObjectError, Objects, checkpoint_name
from roost.services.worker.plan import HOSTFILE, SCRATCH_STREAMS, Plan, RunError
from roost.services.worker.scratch import JOB_AD, MACHINE_AD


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


def unpack_first(plan: Plan) -> None:
    """Unpack the file of `start_from_checkpoint`. Unlike a stored one, it may hold anything."""
    try:
        if not stat.S_ISREG(os.stat(plan.first_checkpoint).st_mode):
            raise ValueError("it is not a file")
        with tarfile.open(plan.first_checkpoint) as tar:
            members = tar.getmembers()
            _check_end(tar)
            if sum(member.size for member in members) > shutil.disk_usage(plan.scratch.path).free:
                raise ValueError("it is larger than the free scratch space")
            for member in members:
                _extract(tar, member, Path(plan.scratch.path).resolve())
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
        problem = getattr(error, "strerror", None) or error
        if isinstance(error, tarfile.ReadError):
            problem = "it is damaged, or not a tar file"
        reason = f"Cannot start from the checkpoint {plan.first_checkpoint}: {problem}"
        raise RunError(reason, holds.TRANSFER_INPUT_ERROR, getattr(error, "errno", 0)) from None


def _check_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a missing or damaged header for the end of the archive."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise tarfile.ReadError


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """A link may point anywhere, as a virtual environment's do, but nothing is written through one."""
    target = _place(folder, member.name)
    if target == folder or target.relative_to(folder).parts[0] in (JOB_AD, MACHINE_AD, HOSTFILE):
        return
    if target.name in SCRATCH_STREAMS.values() and not member.isfile():
        raise ValueError(f"{member.name} in it is not a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_symlink() or not target.is_dir():
        target.unlink(missing_ok=True)
    if member.isdir():
        target.mkdir(exist_ok=True)
    elif member.issym():
        target.symlink_to(member.linkname)
    elif member.islnk():
        os.link(_place(folder, member.linkname), target, follow_symlinks=False)
    elif member.isfile() and (source := tar.extractfile(member)):
        with target.open("xb") as file:
            shutil.copyfileobj(source, file)
        target.chmod(member.mode & 0o777)
        with contextlib.suppress(OverflowError):
            os.utime(target, (member.mtime, member.mtime))
    elif member.isfifo():
        os.mkfifo(target)
    else:
        raise ValueError(f"{member.name} in it is a device")


def _place(folder: Path, name: str) -> Path:
    target = folder / name
    is_plain = ".." not in target.parts and Path(os.path.realpath(target.parent)) == target.parent
    if not is_plain or not target.is_relative_to(folder):
        raise ValueError(f"{name} in it leads outside the job's scratch folder, or through a link")
    return target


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
