"""A job's image and its scratch folder as one tar file, streamed through zstd. It runs as the job's owner."""

import contextlib
import io
import json
import os
import shutil
import stat
import subprocess
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from roost.events.models import Checkpoint, ProcessImage
from roost.protocol.object_names import checkpoint_name
from roost.services.platform.criu import control
from roost.services.platform.criu.control import IMAGES, CriuError
from roost.services.runtime.objects import sha256_of
from roost.services.worker.files import checkpoints
from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.scratch import WORKERS_FILES, Scratch
from roost.services.worker.process_checkpoints import outside_files
from roost.services.worker.process_checkpoints.outside_files import Written

# An input of this size that the job has not changed is left out, since each run brings it anyway.
LARGE_INPUT_BYTES = 64 * 2**20
BLOCK_BYTES = 2**20
_CONTENTS, _SCRATCH = "contents.json", "scratch"


class Contents(NamedTuple):
    made: list[str]
    """What the job had made or changed in its scratch folder, and so may have to send back."""
    large_inputs: dict[str, list[int]]
    written: list[Written]
    last_run: int | None
    """The run that saved it, if the job did nothing more in that run."""


def folder_of(plan: LocalPlan) -> Path:
    """Such a job has no container, so the folder for that kind of image is free."""
    return Path(plan.scratch.unpacked_image)


def pack(
    plan: LocalPlan, number: int, is_last: bool, archive: io.BufferedIOBase, cancelled: threading.Event
) -> Checkpoint:
    """The job stands still only until its files are in. After its last checkpoint it stays so."""
    folder = folder_of(plan)

    def unless_cancelled(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if cancelled.is_set():
            raise InterruptedError("the run has ended")
        return member

    def if_needed(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        name = member.name.removeprefix(f"{_SCRATCH}/")
        return None if name in WORKERS_FILES or name in contents.large_inputs else unless_cancelled(member)

    try:
        with _compressing(archive) as tar:
            with control.frozen(folder, for_good=is_last) as notes:
                lengths = checkpoints.note_in_place(plan)
                contents = _contents(plan, notes.written, is_last)
                (folder / _CONTENTS).write_text(json.dumps(contents))
                tar.add(folder / _CONTENTS, _CONTENTS)
                tar.add(plan.scratch.path, _SCRATCH, filter=if_needed)
            tar.add(folder / IMAGES, IMAGES, filter=unless_cancelled)
    except CriuError:
        shutil.rmtree(folder / IMAGES, ignore_errors=True)
        raise
    finally:
        # A worker that restarts asks for the last one again.
        if not is_last:
            shutil.rmtree(folder / IMAGES, ignore_errors=True)
    sent = [plan.is_transferred(each) or plan.destination(each) == os.devnull for each in ("Out", "Err")]
    stored = {
        "object": checkpoint_name(*plan.match.run_id, number),
        "size_bytes": archive.seek(0, os.SEEK_END),
        "sha256": sha256_of(archive).hex(),
        "process": ProcessImage(platform=str(plan.slot["CheckpointPlatform"]), has_streams=all(sent)),
    }
    return lengths.model_copy(update=stored)


def unpack(plan: LocalPlan, archive: io.BufferedIOBase, sha256: str | None) -> None:
    """Put the files back as they were, and the image where the job's first process will look for it."""
    if sha256_of(archive).hex() != sha256:
        raise CriuError("its checksum is wrong")
    folder = folder_of(plan)
    with plan.scratch.filling():
        folder.mkdir(0o700, exist_ok=True)
        _extract(archive, folder)
        contents = Contents(*json.loads((folder / _CONTENTS).read_text()))
        for name, version in contents.large_inputs.items():
            if _version(os.lstat(plan.scratch / name)) != version:
                raise CriuError(f"the input {name} has changed since")
        for name in (*contents.large_inputs, *WORKERS_FILES):
            with contextlib.suppress(FileNotFoundError):
                os.rename(plan.scratch / name, folder / _SCRATCH / name)
        os.rename(plan.scratch.path, folder / "staged")
        os.rename(folder / _SCRATCH, plan.scratch.path)
        Scratch(str(folder / "staged")).delete()
        if plan.transfers:
            plan.scratch.note_baseline(but_for=set(contents.made))
    # Otherwise the job has not run since, and whatever has changed was changed by someone else.
    if contents.last_run != plan.match.run - 1:
        outside_files.roll_back([Written(*each) for each in contents.written], plan.match.run_id)


def _contents(plan: LocalPlan, written: dict[str, bool], is_last: bool) -> Contents:
    made, large = plan.scratch.made() if plan.transfers else {}, {}
    # What comes from a URL has no version by which to know it again.
    if plan.transfers and "://" not in plan.text("TransferInput"):
        for name, status in plan.scratch.contents():
            is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            if is_plain and status.st_size >= LARGE_INPUT_BYTES and name not in made:
                large[name] = _version(status)
    outside = [outside_files.note(path, appends) for path, appends in written.items()]
    return Contents(list(made), large, outside, plan.match.run if is_last else None)


def _version(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]


@contextlib.contextmanager
def _compressing(archive: io.BufferedIOBase) -> Iterator[tarfile.TarFile]:
    with (
        _zstd("-1", stdin=subprocess.PIPE, stdout=archive.fileno()) as zstd,
        tarfile.open(fileobj=zstd.stdin, mode="w|", bufsize=BLOCK_BYTES) as tar,
    ):
        tar.copybufsize = BLOCK_BYTES  # type: ignore[attr-defined]
        yield tar


def _extract(archive: io.BufferedIOBase, folder: Path) -> None:
    def as_our_own(member: tarfile.TarInfo, _: str) -> tarfile.TarInfo:
        return member.replace(uid=os.geteuid(), gid=os.getegid(), uname="", gname="", deep=False)

    os.lseek(archive.fileno(), 0, os.SEEK_SET)
    try:
        with (
            _zstd("--decompress", stdin=archive.fileno(), stdout=subprocess.PIPE) as zstd,
            tarfile.open(fileobj=zstd.stdout, mode="r|", bufsize=BLOCK_BYTES) as tar,
        ):
            tar.copybufsize = BLOCK_BYTES  # type: ignore[attr-defined]
            # The job gets its files back exactly. The archive can do nothing that the image could not.
            tar.extractall(folder, filter=as_our_own)
    except tarfile.TarError as error:
        raise CriuError(f"it is damaged: {error}") from None


@contextlib.contextmanager
def _zstd(option: str, stdin: int, stdout: int) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        ["zstd", "-qc", option], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE
    ) as zstd:
        # If it has died, as on a full disk, its own words say more.
        with contextlib.suppress(BrokenPipeError):
            yield zstd
        problem = zstd.communicate()[1].decode(errors="replace").strip()
    if zstd.returncode:
        raise OSError(problem or f"zstd ended with status {zstd.returncode}")
