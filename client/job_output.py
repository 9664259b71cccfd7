"""The end of the output of a job that is not running: as the pool kept it, or from the job's own file."""

import os
import pwd
import stat
from collections.abc import Sequence

from roost.client import answers
from roost.client.output_text import as_text
from roost.client.views import AsyncViews
from roost.events.errors import RefusedError
from roost.formats.lazy_dataclasses import dataclass, replace
from roost.protocol import waiting
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import KeptTails, ReadTails, RunId
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange
from roost.protocol.sessions import ATTACHED_ATTRIBUTE

STREAMS = {"stdout": ("Out", "output"), "stderr": ("Err", "error")}


@dataclass(frozen=True)
class OutputEnd:
    """The last bytes of one stream of a run, or of a file in its job's folder."""

    job: str
    run: int
    data: bytes
    size_bytes: int
    """Of the whole."""
    path: str | None
    """The file as it is now, which something else may have written since. None if the pool kept these."""

    @property
    def text(self) -> str:
        return as_text(self.data, is_cut=len(self.data) < self.size_bytes)


async def kept_ends(connection: Connection, runs: Sequence[RunId], stream: str) -> dict[RunId, OutputEnd]:
    """For those of the runs of which the pool has that stream, and that are the caller's to read."""
    found = {}
    for record in await answers.all_lines(connection, ReadTails(list(runs))):
        kept = KeptTails(**record)
        if stream in kept.streams:
            (cluster, proc, run), (data, size_bytes) = kept.run_id, kept.streams[stream]
            end = OutputEnd(f"{cluster}.{proc}", run, data.encode("latin-1"), size_bytes, None)
            found[cluster, proc, run] = end
    return found


async def last_output(
    connection: Connection, views: AsyncViews, named: str, file: str, run: int | None, max_bytes: int
) -> OutputEnd:
    first = JobRange.parse(named)
    for job in await views.jobs(job_id := f"{first.first_cluster}.{first.first_proc}"):
        return await of_job(connection, views, job, file, run, max_bytes)
    raise RefusedError(f"there is no job {job_id}")


async def of_job(
    connection: Connection, views: AsyncViews, job: Job, file: str, run: int | None, max_bytes: int
) -> OutputEnd:
    if not may_read(connection, job):
        raise RefusedError("only its owner or an administrator may read a job's output")
    if not job.starts:
        raise RefusedError(f"job {job.id} is {job.status}, and its program has never started")
    last = job.runs if job.started_at else max(each.run for each in await views.runs(job.id) if each.started)
    run_id = job.cluster, job.proc, last if run is None else run
    kept = (await kept_ends(connection, [run_id], file)).get(run_id) if file in STREAMS else None
    if kept is None and run_id[2] != last:
        raise RefusedError(f"the pool has no {file} of run {run} of job {job.id}, whose last is run {last}")
    if kept and (len(kept.data) >= min(max_bytes, kept.size_bytes) or run_id[2] != last):
        return replace(kept, data=kept.data[max(0, len(kept.data) - max_bytes) :])
    try:
        path = await path_of(views, job.id, file)
        data, size_bytes = await _end_of_file(connection, path, max_bytes, job)
    except RefusedError:
        if kept:
            return kept
        raise
    if kept and not (size_bytes == kept.size_bytes and data.endswith(kept.data)):
        return kept
    return OutputEnd(job.id, last, data, size_bytes, path)


def may_read(connection: Connection, job: Job) -> bool:
    """The pool checks this for what it keeps, and the kernel for a file."""
    return job.owner == connection.user or connection.address.user.startswith("admin:")


async def path_of(views: AsyncViews, job: str, file: str) -> str:
    """Where a stream, or a file of the job's folder, is once it has landed."""
    [ad] = await views.ads(job, scope="all", attributes=["Iwd", "Out", "Err", ATTACHED_ATTRIBUTE])
    if file in STREAMS:
        if ATTACHED_ATTRIBUTE in ad:
            raise RefusedError(f"the {file} of job {job} goes only to the terminal or pipe that started it")
        attribute, command = STREAMS[file]
        if not isinstance(name := ad.evaluate(attribute), str) or name in ("", os.devnull):
            raise RefusedError(f"job {job} throws its {file} away; submit it with `{command} = FILE`")
        file = name
    return os.path.join(str(ad.evaluate("Iwd")), file)


async def _end_of_file(connection: Connection, path: str, max_bytes: int, job: Job) -> tuple[bytes, int]:
    if connection.home.is_logged_in():
        from roost.client.laptop import probing, results
        from roost.formats.submit import mirror

        if mirror.root_of(path):
            return await results.read_end(connection, path, max_bytes)
        if os.path.exists(path) and not await probing.sees_folder(connection, os.path.dirname(path)):
            raise RefusedError(f"the job wrote {path} in the pool, and this computer's file is another")
    return await waiting.to_thread(lambda: _read_end(path, max_bytes, job, connection.user))


def _read_end(path: str, max_bytes: int, job: Job, user: str) -> tuple[bytes, int]:
    try:
        # To open a pipe or a device can block, or take what is meant for another reader.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise RefusedError(f"cannot read {path}: it is not a plain file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
            status = os.fstat(opened.fileno())
            # Another user's job could name any of an administrator's own files.
            if job.owner != user and not _is_account_of(job.owner, status.st_uid):
                raise RefusedError(f"{path} is not read, since it does not belong to {job.owner}")
            return os.pread(opened.fileno(), max_bytes, max(0, status.st_size - max_bytes)), status.st_size
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from None


def _is_account_of(user: str, uid: int) -> bool:
    try:
        return pwd.getpwnam(user).pw_uid == uid
    except KeyError:
        return False
