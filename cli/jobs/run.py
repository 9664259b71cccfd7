"""`roost run`."""

import os
import platform
import shutil
import signal
import sys
import time
from typing import Annotated

import typer

from roost.cli.terminal import output
from roost.client import running
from roost.client.pool import Client
from roost.events.errors import NoPoolError
from roost.formats.classad import unparse
from roost.protocol.commands import Explanation
from roost.protocol.home import Home
from roost.protocol.rows import Job

NOT_FOUND, NOT_RUNNABLE = 127, 126
EXPLAIN_AFTER_S = 1.5
# A pipe is left to the job for this long.
EXPLAIN_IN_PIPE_AFTER_S = 30


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARG]...", help="No shell reads it.")],
    cpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cpus to request.")] = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory to request, such as 2GB.")
    ] = None,
) -> None:
    """Run one command as a job, here and with your environment, and return its output and status."""
    executable = _find(command[0])
    requests = {"request_cpus": cpus, "request_memory": memory}
    writer_uid = None
    if Home().head_file.exists() or Home().login_file.exists():
        # Its output comes through pipes, which work on this host alone.
        requests["requirements"] = f"TARGET.UtsnameNodename == {unparse(platform.node())}"
        if os.geteuid() == 0:
            with Client() as client:
                writer_uid = running.uid_for_root(client.machines()) if client.user == "root" else None
    signals = _catch_signals()
    with (
        Client() as client,
        running.pipe_to(1, writer_uid) as stdout,
        running.pipe_to(2, writer_uid) as stderr,
    ):
        description = running.describe(executable, command[1:], stdout, stderr)
        description |= {name: value for name, value in requests.items() if value is not None}
        submitted = client.submit(description)
        output.warn(*submitted.warnings)
        try:
            job = _see_through(client, job_id := f"{submitted.cluster}.0", signals)
        except NoPoolError as error:
            output.fail(
                f"{error}\nJob {job_id} was submitted, and may run or have run: see `roost why {job_id}`"
            )
    if signals:
        raise typer.Exit(128 + signals[0])
    if job.status == "held":
        output.fail(f"job {job.id} was held, and has been removed: {job.hold_reason}")
    if job.status == "removed":
        output.fail(f"job {job.id} was removed: {job.remove_reason}")
    if job.status != "completed":
        output.fail(f"job {job.id} cannot run, and has been removed")
    raise typer.Exit(128 + job.exit_signal if job.exit_signal else job.exit_code or 0)


def _find(program: str) -> str:
    found = shutil.which(program)
    if found is None and os.sep in program and os.path.exists(program):
        output.fail(f"{program} is not an executable file", NOT_RUNNABLE)
    if found is None:
        output.fail(f"{program}: command not found", NOT_FOUND)
    return os.path.join(os.getcwd(), found)


def _catch_signals() -> list[int]:
    """Note a signal, to act on once the job's id is known. A second one ends this process at once."""
    caught: list[int] = []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, catch)
    signal.signal(signal.SIGTERM, catch)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, catch)
    return caught


def _see_through(client: Client, job_id: str, signals: list[int]) -> Job:
    """The job as it was when it ended or was given up. It does not stay in the queue."""
    began = time.monotonic()
    looks = [(EXPLAIN_AFTER_S, sys.stderr.isatty())]
    looks += [] if sys.stderr.isatty() else [(EXPLAIN_IN_PIPE_AFTER_S, True)]
    for progress in client.watch(job_id):
        if signals:
            break
        is_due = progress.idle and looks and time.monotonic() > began + looks[0][0]
        if is_due and not _is_worth_waiting(client.why(job_id), aloud=looks.pop(0)[1]):
            break
    [job] = client.jobs(job_id)
    if job.in_queue:
        client.remove(job_id, reason=f"`roost run` {'was interrupted' if signals else 'gave it up'}")
        client.wait(job_id)
    return job


def _is_worth_waiting(why: Explanation, aloud: bool) -> bool:
    """Also says what the job waits for, if it is to be said `aloud` or the wait is hopeless."""
    is_hopeless = why.can_run is False and bool(why.machines)
    if why.status == "idle" and (is_hopeless or aloud):
        output.note(f"roost: job {why.job} has not started. {why.reason}")
        for machine, obstacle in why.machines.items():
            output.note(f"  {machine}: {obstacle}")
        if why.suggestion:
            output.note(f"  {why.suggestion}")
    return not is_hopeless
