"""Packing runs' scratch folders for another pool. It runs as the jobs' owner.

The archive has the paths that the spool there is to have:

    shared/DIGEST/NAME   an input at the top of a folder. Jobs that have the same one share it
    KEY/inputs/...       a job's other inputs
    KEY/state.tar        what it has made so far, and its links. It starts from this as from a checkpoint
    KEY/outputs/         its folder there, in which all that it makes lands
"""

import hashlib
import io
import os
import stat
import tarfile
import tempfile
from typing import NamedTuple

from roost.services.worker.files.local_plan import LocalPlan
from roost.services.worker.files.scratch import Scratch
from roost.services.worker.link import returning

INPUTS, STATE, OUTPUTS = "inputs", "state.tar", "outputs"


class Packed(NamedTuple):
    # The path of each shared input, by its name.
    shared: dict[str, str]
    has_inputs: bool
    has_state: bool


def pack(jobs: list[tuple[str, LocalPlan]], archive: io.BufferedIOBase) -> list[Packed]:
    written: set[str] = set()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        packed = [_pack(tar, key, plan, written) for key, plan in jobs]
    archive.flush()
    return packed


def _pack(tar: tarfile.TarFile, key: str, plan: LocalPlan, written: set[str]) -> Packed:
    scratch, shared, state, has_inputs = plan.scratch, {}, [], False
    made, stdin = scratch.made(), os.path.basename(plan.stream_path("In"))
    for name, status in scratch.contents():
        is_file, is_folder = stat.S_ISREG(status.st_mode), stat.S_ISDIR(status.st_mode)
        if name in made or not (is_file or is_folder):
            state.append(name)
        # A list of files cannot have a name with a comma, or with a space at an end.
        is_listable = name not in made and "/" not in name and "," not in name and name == name.strip()
        if is_file and (is_listable or name == stdin):
            with open(scratch / name, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            path = shared[name] = f"shared/{digest}-{status.st_mode & 0o777:o}/{name}"
            if path not in written:
                written.add(path)
                tar.add(scratch / name, path)
        elif name not in made and (is_file or is_folder):
            has_inputs = True
            tar.add(scratch / name, f"{key}/{INPUTS}/{name}", recursive=False)
    if state:
        _add_state(tar, f"{key}/{STATE}", scratch, state)
    outputs = tarfile.TarInfo(f"{key}/{OUTPUTS}")
    outputs.type, outputs.mode = tarfile.DIRTYPE, 0o700
    tar.addfile(outputs)
    return Packed(shared, has_inputs, bool(state))


def _add_state(tar: tarfile.TarFile, path: str, scratch: Scratch, names: list[str]) -> None:
    with tempfile.TemporaryFile(dir=os.path.dirname(scratch.path)) as file:
        with tarfile.open(fileobj=file, mode="w") as inner:
            for name in names:
                inner.add(scratch / name, name, recursive=False)
        member = tarfile.TarInfo(path)
        member.size, member.mode = file.tell(), 0o600
        file.seek(0)
        tar.addfile(member, file)


def unpack(scratch: Scratch, archive: io.BufferedIOBase) -> None:
    """All that is left of its state comes back, so the rest was deleted."""
    archive.seek(0)
    returning.take_in(scratch, list(scratch.made()), archive)
