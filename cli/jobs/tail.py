"""`roost tail`."""

import codecs
import contextlib
import os
import sys
import time
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.terminal import output
from roost.cli.terminal.output import Styled
from roost.client.pool import Client
from roost.events.errors import NotNowError, RefusedError, RoostError
from roost.formats.submit.mirror import root_of
from roost.protocol.rows import Job

POLL_S = 0.25
CHUNK_BYTES = 512 * 1024
MAX_JOBS = 100


def tail(
    jobs: options.Jobs = None,
    owner: options.Owner = None,
    constraint: options.Constraint = None,
    every: options.All = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the jobs end.")] = False,
    file: Annotated[
        str, typer.Option(metavar="NAME", help="stdout, stderr, or a file in the job's folder.")
    ] = "stdout",
    size: Annotated[
        int, typer.Option("--bytes", min=0, max=CHUNK_BYTES, metavar="N", help="How much of the end to show.")
    ] = 4096,
    run: Annotated[
        int | None,
        typer.Option(min=1, max=2**31 - 1, metavar="N", help="What the pool kept of this earlier run."),
    ] = None,
) -> None:
    """Show the end of jobs' output, whether they run, are held or have ended."""
    if follow and run:
        raise RoostError("give --follow or --run, not both")
    with Client() as client:
        owner = options.chosen_owner(client, jobs, owner, constraint, every)
        found = (
            client.jobs(jobs, constraint=constraint)
            if jobs
            else client.queue(owner=owner, constraint=constraint)
        )
        coming = ("running", "suspended", "idle") if follow else ("running", "suspended")
        live = [job for job in found if job.status in coming and run is None]
        # Of a large cluster, those that run now are the ones that people mean.
        chosen = [job for job in found if job.starts or job.status in coming]
        chosen = live if live and (follow or len(chosen) > MAX_JOBS) else chosen
        ids = [job.id for job in chosen]
        if not found:
            raise RoostError(f"there is no job {', '.join(jobs)}" if jobs else "no job in the queue matches")
        if not ids:
            raise RoostError(f"job {found[0].id} is {found[0].status}, and its program has never started")
        if len(ids) > MAX_JOBS:
            raise RoostError(f"that names {len(ids)} jobs; at most {MAX_JOBS} can be read at once")
        screen, problems = _Screen(labelled=len(ids) > 1), []
        if follow and live:
            _follow(client, ids, file, size, screen)
            return
        for job in chosen:
            try:
                screen.show(job.id, _end_of(client, job, file, size, run))
            except RefusedError as error:
                if len(chosen) == 1:
                    raise
                problems.append(str(error))
    if problems:
        raise RoostError("\n".join(dict.fromkeys(problems)))


def _end_of(client: Client, job: Job, file: str, size: int, run: int | None) -> bytes:
    if job.status in ("running", "suspended") and run in (None, job.runs):
        try:
            return client.tail(job.id, file=file, max_bytes=size)[0]
        except NotNowError:
            if client.jobs(job.id)[0].status in ("running", "suspended"):
                raise
    end = client.last_output(job.id, file=file, run=run, max_bytes=size)
    if end.path is None and len(end.data) < min(size, end.size_bytes):
        output.note(
            f"Of job {job.id}, the pool has kept the last {len(end.data):,} of {end.size_bytes:,} bytes."
        )
    return end.data


class _Screen:
    """A pipe gets the bytes as they are, and a terminal gets them as harmless text."""

    def __init__(self, labelled: bool) -> None:
        self._labelled = labelled
        self._job: str | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def show(self, job: str, data: bytes) -> None:
        if data and self._labelled and job != self._job:
            output.write("\n" if self._job else "")
            output.say(Styled(f"==> {job} <==", "bold"))
            self._job = job
        if sys.stdout.isatty():
            text = self._decoder.decode(data).replace("\r\n", "\n").replace("\r", "\n")
            output.write(output.safe(text, keep="\n\t"))
        else:
            output.write_bytes(data)


def _follow(client: Client, ids: list[str], file: str, size: int, screen: _Screen) -> None:
    offsets: dict[str, int | None] = dict.fromkeys(ids)
    while offsets:
        is_behind = False
        for job, offset in list(offsets.items()):
            try:
                most = size if offset is None else CHUNK_BYTES
                data, offsets[job] = client.tail(job, file=file, offset=offset, max_bytes=most)
            except NotNowError:
                [now] = client.jobs(job)
                if now.status in ("idle", "running", "suspended"):
                    # It is starting, between runs, or has yet to make the file: all that it writes is new.
                    offsets[job] = offset or 0
                    continue
                del offsets[job]
                if now.status == "completed":
                    _show_landed(client, job, file, offset or 0, screen)
                else:
                    output.note(f"job {job} is {now.status}")
            else:
                screen.show(job, data)
                is_behind |= len(data) == CHUNK_BYTES
        if offsets and not is_behind:
            time.sleep(POLL_S)


def _show_landed(client: Client, job: str, file: str, offset: int, screen: _Screen) -> None:
    """What the job wrote after the last look is now in its submit folder, unless it was not kept."""
    [ad] = client.ads(job, scope="all")
    stream = {"stdout": "Out", "stderr": "Err"}.get(file)
    path = os.path.join(str(ad.evaluate("Iwd")), str(ad.evaluate(stream)) if stream else file)
    if root_of(path):
        with contextlib.suppress(RefusedError):
            size_bytes = client.last_output(job, file=file, max_bytes=0).size_bytes
            screen.show(job, client.last_output(job, file=file, max_bytes=max(0, size_bytes - offset)).data)
    elif os.path.isfile(path):
        with open(path, "rb") as landed:
            landed.seek(offset)
            while data := landed.read(CHUNK_BYTES):
                screen.show(job, data)
