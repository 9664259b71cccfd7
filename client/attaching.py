"""Entering a running job, and seeing an attached one through, on this process's standard streams."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from roost.client import console
from roost.client.console import Console
from roost.client.pool import AsyncClient
from roost.client.sessions import Session
from roost.client.watching import PROGRESS_EVERY_S, progress_of
from roost.events.errors import NoPoolError, NotNowError, RefusedError, RoostError
from roost.protocol import commands, sessions
from roost.protocol.rows import Job
from roost.protocol.selection import JobRange, Selection
from roost.protocol.sessions import Ending

FIRST_PAUSE_S = 0.01
EXPLAIN_AFTER_S = 1.5
# A pipe is left to the job for this long.
EXPLAIN_IN_PIPE_AFTER_S = 30

Note = Callable[[str], None]


def shell_command(shells: Sequence[str] = (), arguments: Sequence[str] = (), first: str = "") -> list[str]:
    """The first of the shells that the job can find. It is no login shell, which would reset the job's PATH.

    `first` is shell code to run before it.
    """
    names = shlex.join(filter(None, shells or (os.environ.get("SHELL"), "bash")))
    choice = f'for shell in {names} /bin/sh; do command -v "$shell" >/dev/null && exec "$shell" "$@"; done'
    return ["/bin/sh", "-c", first + choice, "sh", *arguments]


def attachment(has_terminal: bool) -> dict[str, str]:
    """The submit commands that give a job a session in place of its files."""
    streams = "{}x{}".format(*console.terminal_size()) if has_terminal else sessions.PIPES
    # A shell on a terminal ignores SIGTERM.
    stopping = {"kill_sig": "SIGHUP"} if has_terminal else {}
    return {f"+{sessions.ATTACHED_ATTRIBUTE}": f'"{streams}"', **stopping}


def attach(work: Callable[["AttachingClient"], Coroutine[Any, Any, int]], note: Note) -> int:
    """Run a command's work to its exit status. `note` prints a line on standard error."""

    async def main() -> int:
        async with AttachingClient(note) as client:
            return await work(client)

    # A stream that was closed would otherwise be the number of the next socket.
    while (fd := os.open(os.devnull, os.O_RDWR)) < 3:
        pass
    os.close(fd)
    return asyncio.run(main())


class AttachingClient(AsyncClient):
    """Its own methods return an exit status, as a shell would give it."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note

    async def enter(self, job_id: str, command: list[str], terminal: Console, waits: bool = False) -> int:
        """A cluster's number stands for its first job. `waits` is for a job that is not running yet."""
        opening = asyncio.create_task(self._open(job_id, command, terminal, waits))
        if not await _unless_interrupted(opening, terminal):
            return _status(terminal)
        job, session = opening.result()
        relaying = asyncio.create_task(self._relay(terminal, session, job))
        # A command on pipes is sent the signal, and has its last words shown.
        if terminal.has_terminal and not await _unless_interrupted(relaying, terminal):
            await console.hang_up(session)
            return _status(terminal)
        try:
            status, problem = await relaying
        except NotNowError as error:
            raise RoostError(f"the session in job {job.id} was lost: {error}") from None
        if problem:
            raise RoostError(f"the session in job {job.id} is over: {problem}")
        _raise_fault(terminal)
        return 128 - status if status < 0 else status

    async def see_through(self, job_id: str, terminal: Console, by: str) -> int:
        """Relay each run of an attached job. The job does not stay in the queue."""
        following = asyncio.create_task(self._follow(job_id, terminal))
        try:
            if not await _unless_interrupted(following, terminal, cancels=False):
                await self.remove(job_id, reason=f"{by} was interrupted")
            job, problem = await following
            if job.in_queue and job.status != "completed":
                await self.remove(job_id, reason=f"{by} gave it up")
                await self.wait(job_id, progress=False)
        except NoPoolError as error:
            fate = f"Job {job_id} was submitted, and may run or have run: see `roost why {job_id}`"
            raise NoPoolError(f"{error}\n{fate}") from None
        if terminal.signals or terminal.faults:
            return _status(terminal)
        if job.status == "held":
            raise RoostError(f"job {job.id} was held, and has been removed: {job.hold_reason}")
        if job.status == "removed":
            raise RoostError(f"job {job.id} was removed: {job.remove_reason}")
        if problem:
            raise RoostError(f"job {job.id} {problem}")
        return 128 + job.exit_signal if job.exit_signal else job.exit_code or 0

    async def _open(
        self, job_id: str, command: list[str], terminal: Console, waits: bool
    ) -> tuple[Job, Session]:
        named = JobRange.parse(job_id)
        if named.first_cluster != named.last_cluster or not (named.whole_clusters or named[2] == named[3]):
            raise RoostError(f"{job_id} names several jobs; name one, as 12.3")
        job_id, name, has_told = f"{named.first_cluster}.{named.first_proc}", os.urandom(16).hex(), False
        began, terminal_type = time.monotonic(), os.environ.get("TERM") if terminal.has_terminal else None
        while True:
            job = await self._job(job_id)
            if job.status in ("running", "suspended"):
                if not job.machine:
                    raise RefusedError(
                        f"job {job_id} manages a workflow and has no process; enter a node's job"
                    )
                # Its inputs may still be on their way, or it is between a checkpoint and its next start.
                with contextlib.suppress(NotNowError):
                    session = Session(self._connection, job, name)
                    await session.enter(command, terminal.size, terminal_type)
                    return job, session
            elif not (waits and job.status == "idle"):
                raise NotNowError(f"job {job_id} is {job.status}; only a running job can be entered")
            if not has_told and time.monotonic() > began + EXPLAIN_AFTER_S:
                has_told = True
                self._note(f"roost: waiting for the program of job {job_id} to start")
            await asyncio.sleep(PROGRESS_EVERY_S)

    async def _relay(self, terminal: Console, session: Session, job: Job) -> Ending:
        """A machine that is silent is waited for as long as the pool waits for it."""
        while True:
            try:
                return await terminal.relay(session)
            except NoPoolError:
                now = await self._job(job.id)
                if now.runs != job.runs or now.status not in ("running", "suspended"):
                    raise NotNowError(f"{job.machine} does not answer") from None

    async def _follow(self, job_id: str, terminal: Console) -> tuple[Job, str | None]:
        """The job as it ended or was given up, and what is wrong if its own status does not say."""
        selection, pause_s, began = Selection.of(job_id), FIRST_PAUSE_S, time.monotonic()
        looks = [(EXPLAIN_AFTER_S, sys.stderr.isatty())]
        if not sys.stderr.isatty():
            looks.append((EXPLAIN_IN_PIPE_AFTER_S, True))
        session: Session | None = None
        while True:
            progress, _ = await progress_of(self._connection, commands.Wait(selection, pause_s))
            pause_s = min(1.5 * pause_s, PROGRESS_EVERY_S)
            if progress.idle and not terminal.has_sent_input:
                is_due = looks and time.monotonic() > began + looks[0][0]
                if is_due and not await self._is_worth_waiting(job_id, aloud=looks.pop(0)[1]):
                    return await self._job(job_id), "cannot run, and has been removed"
                continue
            job = await self._job(job_id)
            is_new_run = job.runs > (session.run if session else 0)
            if terminal.has_sent_input and (is_new_run or job.status == "idle"):
                return (
                    job,
                    "was stopped and has been removed, as another run would miss the input that it had",
                )
            if is_new_run and job.machine:
                session = Session(self._connection, job)
            if session and not session.ending and (job.starts or not progress.settled):
                with contextlib.suppress(NotNowError):
                    await self._relay(terminal, session, job)
                    pause_s = PROGRESS_EVERY_S
            if progress.settled:
                is_whole = session and session.ending
                return (
                    job,
                    None if is_whole else f"has ended, but {job.machine} no longer has all of its output",
                )

    async def _is_worth_waiting(self, job_id: str, aloud: bool) -> bool:
        """Also says what the job waits for, if it is to be said `aloud` or the wait is hopeless."""
        why = await self.why(job_id)
        is_hopeless = why.can_run is False and bool(why.machines)
        if why.status == "idle" and (is_hopeless or aloud):
            self._note(f"roost: job {why.job} has not started. {why.reason}")
            for machine, obstacle in why.machines.items():
                self._note(f"  {machine}: {obstacle}")
            if why.suggestion:
                self._note(f"  {why.suggestion}")
        return not is_hopeless

    async def _job(self, job_id: str) -> Job:
        if not (found := await self.jobs(job_id)):
            raise RefusedError(f"there is no job {job_id}")
        return found[0]


async def _unless_interrupted(task: asyncio.Task[Any], terminal: Console, cancels: bool = True) -> bool:
    """Wait for the task or a signal. Returns whether the task came first."""
    interruption = asyncio.create_task(terminal.is_interrupted.wait())
    await asyncio.wait([task, interruption], return_when=asyncio.FIRST_COMPLETED)
    interruption.cancel()
    if not (is_done := task.done()) and cancels:
        task.cancel()
    return is_done


def _raise_fault(terminal: Console) -> None:
    for fault in terminal.faults.values():
        raise fault


def _status(terminal: Console) -> int:
    """Of a command that a signal or a fault of its own streams has cut short."""
    if signal.SIGHUP not in terminal.signals or 0 in terminal.faults:
        _raise_fault(terminal)
    return 128 + terminal.signals[0]
