"""Finding out whether the head sees the caller's files. A path of the same name proves nothing."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from roost.formats.submit import Submission, mirror
from roost.formats.submit.needs import Needs, rows
from roost.formats.submit.submission import JobGroup
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.spool.requests import PROBE_PREFIX, Probe, stamp_of, to_wire

MAX_JOBS_SEEN = 2000


async def sees_folder(connection: Connection, folder: str) -> bool:
    """The head is asked for a file that did not exist a moment ago, under a name that nobody can guess."""
    probe = os.path.join(folder, PROBE_PREFIX + os.urandom(16).hex())
    try:
        os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError:
        return await _sees_as_it_is(connection, folder)
    try:
        return bool(json.loads(await connection.ask(Probe(to_wire(probe)))))
    finally:
        with suppress(OSError):
            os.unlink(probe)


async def sees_files(connection: Connection, submission: Submission, cwd: str | None) -> bool:
    """One folder stands for each file system that the jobs use."""
    folders = await waiting.to_thread(_folders, submission)
    if any(group.is_spooled for group in submission.groups):
        # Where the pool sees it, their copies are made here.
        folders.append(connection.home.folder)
    chosen = await waiting.to_thread(_one_for_each_device, folders)
    for device, folder in _one_for_each_device([cwd] if cwd else []).items():
        if device in chosen:
            chosen[device] = folder
    for folder in chosen.values():
        if not await sees_folder(connection, folder):
            return False
    return True


async def _sees_as_it_is(connection: Connection, folder: str) -> bool:
    """Where nothing can be written, the inode and the times must agree."""
    try:
        stamp = stamp_of(os.stat(folder))
    except OSError:
        return False
    return bool(json.loads(await connection.ask(Probe(to_wire(folder), stamp))))


def _folders(submission: Submission) -> list[str]:
    """The jobs' own first. A path that the caller lacks, or that is the system's, may well be the pool's."""
    needs, samples = Needs(), [*map(_sample, submission.groups)]
    for group in samples:
        needs.add(group)
    own = [folder for group in samples for (folder,) in rows(group, "Iwd")]
    inputs = (path for path in needs.inputs if not mirror.is_of_system(path) and os.path.exists(path))
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in inputs}
    return [*own, *sorted(folders | needs.empty_folders)]


def _sample(group: JobGroup) -> JobGroup:
    every = -(-group.count // MAX_JOBS_SEEN)
    return replace(group, columns={name: values[::every] for name, values in group.columns.items()})


def _one_for_each_device(folders: Iterable[str]) -> dict[int, str]:
    found: dict[int, str] = {}
    for folder in folders:
        with suppress(OSError):
            found.setdefault(os.stat(folder).st_dev, folder)
    return found
