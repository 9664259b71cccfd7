"""The calls of a link to Slurm. Each is one script, which the jobs' owner runs."""

import os
import re
import signal
from collections.abc import Collection

from roost.events.models import Link
from roost.formats import holds
from roost.protocol.links import SLURM
from roost.services.worker.link.far_end import Cargo, FarEnd, Survey, UnreachableError, trouble
from roost.services.worker.link.far_jobs import Delay, Pace, Record, Results, Route, State
from roost.services.worker.link.slurm import running, scripts, states
from roost.services.worker.link.slurm.running import UNREACHED, Reply, Shell
from roost.services.worker.link.slurm.scripts import Place
from roost.services.worker.tools import Tools

# An sshd turns connections away once ten are logging in.
TRANSFERS_AT_ONCE = 3
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15")
_PASSING = re.compile(
    r"(?i)unable to contact|socket timed out|temporarily|zero bytes were|submit limit|submitjob"
    r"|in standby mode|no space left|disk quota"
)
_LOGIN_REFUSED = re.compile(r"Permission denied|Host key verification failed")
_ID = re.compile(r"\d+ try\.\w+", re.ASCII)


class SlurmEnd(FarEnd):
    def __init__(self, tools: Tools) -> None:
        self._call, self._settings = tools.deputies.call, tools.settings.slurm
        self._folder = self._settings.folder.removeprefix("~/")
        self.pace = Pace(1, TRANSFERS_AT_ONCE, min(1.0, self._settings.look_every), self._settings.look_every)

    async def survey(self) -> Survey:
        return Survey(Link(name=SLURM), 0, self._settings.cpus)

    async def send(self, route: Route, cargoes: list[Cargo], lease_ends: float) -> Results:
        return {cargo.job.key: await self._send(route, cargo) for cargo in cargoes}

    async def _send(self, route: Route, cargo: Cargo) -> str | State | Delay:
        inherited = {
            name: value for name, value in cargo.inherited.items() if not (route[1] and name == "HOME")
        }
        given = self._shell(route), cargo.job.key, cargo.plan, inherited, cargo.job.attempt == 1
        try:
            reply = await self._call(route[0], running.send, *given)
        except Exception as error:
            return trouble("Cannot send the job to Slurm", holds.TRANSFER_INPUT_ERROR, error)
        if reply.status == 0 and _ID.fullmatch(found := reply.text.strip()):
            return found
        if reply.status == UNREACHED and not _LOGIN_REFUSED.search(reply.problem):
            raise _unreachable(route, reply.problem)
        if _PASSING.search(reply.problem):
            return Delay(reply.problem)
        reason = f"Cannot submit the job to {_name(route)}: {reply.problem or reply.text[:200]}"
        return State(kind="failed", reason=reason, code=holds.FAILED_TO_CREATE_PROCESS)

    async def release(self, route: Route, jobs: list[Record]) -> None:
        await self._ask(route, scripts.release(self._folder, map(_place, jobs)))

    async def look(self, route: Route, jobs: list[Record]) -> dict[str, State]:
        places = list(map(_place, jobs))
        try:
            return states.read(await self._ask(route, scripts.look(self._folder, places)), places)
        except ValueError as error:
            raise _unreachable(route, str(error)) from None

    async def signal(self, route: Route, jobs: list[Record], number: int) -> None:
        # The batch script can pass on any but these.
        whom = "--full" if number in (signal.SIGSTOP, signal.SIGCONT) else "--batch"
        options = f"--state=RUNNING {whom} --signal={number} || :"
        await self._ask(route, scripts.scancel(self._folder, (job.key for job in jobs), options))

    async def cancel(self, route: Route, jobs: list[Record], only_waiting: bool) -> None:
        """A running one has had its grace. A plain `scancel` would give it Slurm's too."""
        keys = [job.key for job in jobs]
        options = "--state=PENDING" if only_waiting else "--full --signal=KILL || :"
        await self._ask(route, scripts.scancel(self._folder, keys, options))

    async def renew(self, route: Route, jobs: list[Record], lease_ends: float) -> None:
        """Slurm's jobs have no lease."""

    async def fetch(self, route: Route, cargoes: list[Cargo]) -> dict[str, State | Delay]:
        found = {cargo.job.key: await self._fetch(route, cargo) for cargo in cargoes if cargo.plan.transfers}
        return {key: problem for key, problem in found.items() if problem}

    async def _fetch(self, route: Route, cargo: Cargo) -> State | Delay | None:
        try:
            reply = await self._call(
                route[0], running.fetch, self._shell(route), _place(cargo.job), cargo.plan
            )
        except Exception as error:
            return trouble("Cannot bring the job's files back from Slurm", holds.TRANSFER_OUTPUT_ERROR, error)
        if reply.status == scripts.GONE:
            return State(kind="lost", reason=f"its files in {_name(route)} were deleted")
        if reply.status == UNREACHED:
            raise _unreachable(route, reply.problem)
        return Delay(reply.problem) if reply.status else None

    async def discard(self, route: Route, jobs: list[Record], others: Collection[Record]) -> None:
        try:
            await self._ask(route, scripts.discard(self._folder, [job.key for job in jobs]))
        except UnreachableError:
            # A login that has never worked must not be tried for ever.
            if any(job.id for job in jobs):
                raise

    async def _ask(self, route: Route, script: str) -> str:
        try:
            reply = await self._call(route[0], running.ask, self._shell(route), script)
        except (OSError, RuntimeError) as error:
            reply = Reply(UNREACHED, str(error))
        if reply.status:
            raise _unreachable(route, reply.problem)
        return reply.text

    def _shell(self, route: Route) -> Shell:
        """No word of a job's is in the command but its login, which cannot pass for an option."""
        variables = {name: os.environ[name] for name in ("PATH", "SLURM_CONF") if name in os.environ}
        if not route[1]:
            return Shell(["bash", "-s"], variables, self._folder)
        login, _, port = route[1].partition(":")
        options = ["-T", *(f"-o{each}" for each in _SSH_OPTIONS), *(["-p", port] if port else [])]
        return Shell([*self._settings.ssh, *options, "--", login, "bash --login -s"], variables, self._folder)


def _place(job: Record) -> Place:
    assert job.id
    return Place(job.key, *job.id.split())


def _name(route: Route) -> str:
    return f"Slurm at {route[1]}" if route[1] else "Slurm"


def _unreachable(route: Route, problem: str) -> UnreachableError:
    return UnreachableError(f"{_name(route)} cannot be reached: {problem}")
