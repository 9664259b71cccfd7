"""Saving a run's state as a tar file in the Object Store, and restoring it. It runs as the job's owner."""

import contextlib
import io
import lzma
import os
import shutil
import stat
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from roost.events.models import Checkpoint
from roost.formats import holds, submit
from roost.protocol.object_names import checkpoint_name
from roost.services.runtime.objects import ObjectError, sha256_of
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.plan import (
    HOSTFILE,
    JOB_AD,
    MACHINE_AD,
    SCRATCH_STREAMS,
    IncompleteCheckpointError,
    RunError,
)


def state_files(plan: LocalPlan) -> list[str]:
    return submit.file_list(plan.text("TransferCheckpoint")) or plan.made_names()


def is_inside(name: str) -> bool:
    return not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts


def note_in_place(plan: LocalPlan) -> Checkpoint:
    """With no file transfer, the job's files are already where its next run will find them."""
    return Checkpoint(stdout_bytes=plan.stream_bytes("Out"), stderr_bytes=plan.stream_bytes("Err"))


def pack(plan: LocalPlan, number: int, archive: io.BufferedIOBase) -> Checkpoint:
    names = state_files(plan)
    for name in names:
        if not is_inside(name):
            raise IncompleteCheckpointError(f"the checkpoint file {name} is outside the job's scratch folder")
        if not os.path.lexists(plan.scratch / name):
            raise IncompleteCheckpointError(f"the checkpoint file {name} does not exist")
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in names + _streams(plan):
            tar.add(plan.scratch / name, arcname=name)
    return _described(plan, number, archive)


def pack_results(plan: LocalPlan, number: int, archive: io.BufferedIOBase) -> Checkpoint:
    """All that a program has made by its exit. A link out of the folder becomes the file that it reaches."""
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in [*plan.made(), *_streams(plan)]:
            if not _leads_out(plan, name):
                tar.add(plan.scratch / name, name, recursive=False)
            elif os.path.isfile(plan.scratch / name):
                tar.add(os.path.realpath(plan.scratch / name), name)
    return _described(plan, number, archive)


def _leads_out(plan: LocalPlan, name: str) -> bool:
    path = Path(plan.scratch / name)
    return path.is_symlink() and (
        path.readlink().is_absolute()
        or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(plan.scratch.path))
    )


def _streams(plan: LocalPlan) -> list[str]:
    paths = {plan.stream_path(each) for each in ("Out", "Err") if plan.is_transferred(each)}
    return [os.path.basename(path) for path in sorted(paths) if os.path.exists(path)]


def _described(plan: LocalPlan, number: int, archive: io.BufferedIOBase) -> Checkpoint:
    stored = {"object": checkpoint_name(*plan.match.run_id, number), "size_bytes": archive.tell()}
    return note_in_place(plan).model_copy(update={**stored, "sha256": sha256_of(archive).hex()})


def unpack(plan: LocalPlan, archive: io.BufferedIOBase, sha256: str | None) -> None:
    if sha256_of(archive).hex() != sha256:
        raise ObjectError("its checksum is wrong")
    archive.seek(0)
    with plan.scratch.filling(), tarfile.open(fileobj=archive) as tar:
        tar.extraction_filter = _make_way
        tar.extractall(os.path.realpath(plan.scratch.path))
        # An upload follows links, so another machine could have this one send its owner's files.
        is_of_results = plan.match.checkpoint and plan.match.checkpoint.exit_status is not None
        if is_of_results and any(_leads_out(plan, name) for name in tar.getnames()):
            raise ObjectError("a link in it leads outside the job's scratch folder")


def _make_way(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """The job gets its files back exactly, links and modes included. But another machine made the archive."""
    target = Path(folder, member.name)
    reached = [target if member.isdir() else target.parent]
    if member.islnk():
        reached.append(Path(folder, member.linkname))
    is_outside = not all(Path(os.path.realpath(path)).is_relative_to(folder) for path in reached)
    if is_outside or not is_inside(member.name) or member.ischr() or member.isblk():
        raise ObjectError(f"{member.name} in it is a device, or leads outside the job's scratch folder")
    if not member.isdir():
        target.unlink(missing_ok=True)
    # A folder's mode is set last, when a link in its place may lead elsewhere.
    return None if target.is_symlink() else member


def unpack_first(plan: LocalPlan, path: str) -> None:
    """Unpack the file of `start_from_checkpoint`. Unlike a stored one, it may hold anything."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError("it is not a file")
        with tarfile.open(path) as tar:
            members = tar.getmembers()
            _check_end(tar)
            if sum(member.size for member in members) > shutil.disk_usage(plan.scratch.path).free:
                raise ValueError("it is larger than the free scratch space")
            for member in members:
                extract(tar, member, Path(plan.scratch.path).resolve())
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
        problem = getattr(error, "strerror", None) or error
        if isinstance(error, tarfile.ReadError):
            problem = "it is damaged, or not a tar file. A process checkpoint serves only its own job"
        reason = f"Cannot start from the checkpoint {plan.first_checkpoint}: {problem}"
        raise RunError(reason, holds.TRANSFER_INPUT_ERROR, getattr(error, "errno", 0)) from None


def _check_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a missing or damaged header for the end of the archive."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise tarfile.ReadError


def extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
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
