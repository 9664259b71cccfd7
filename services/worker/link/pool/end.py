"""The calls of a link to another pool, in which it is an ordinary user."""

import contextlib
import hashlib
import json
import math
import signal
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from io import BufferedRandom
from typing import Any

from roost.events.errors import RefusedError, RoostError
from roost.events.models import Link
from roost.formats import holds
from roost.formats.submit.paths import SPOOL_ID_ATTRIBUTE
from roost.formats.submit.submission import JobGroup, Submission, merge_small
from roost.protocol import commands, links, parts, queries
from roost.protocol.addresses import address_in_token
from roost.protocol.calls import Request
from roost.protocol.connection import Connection
from roost.protocol.diagnosis import Explanation, Why
from roost.protocol.selection import JobRange, Selection, merge_ranges
from roost.protocol.spool import bringing
from roost.protocol.spool.requests import DropSpool, Entry, SpoolGoneError
from roost.services.worker.link.far_end import Cargo, FarEnd, Survey, UnreachableError, trouble
from roost.services.worker.link.far_jobs import Delay, Pace, Record, Results, Route, State
from roost.services.worker.link.pool import ads, capacities, packing, states, transfers
from roost.services.worker.tools import Tools

PATIENCE_S = 10
MAX_NUMBER = 1e11
# Beyond the other pool's own lease: for its scheduler's tick, its order, and the kill.
MARGIN_S = 15
# So many cpus' worth of jobs wait in a full pool, where they earn the link its share.
LEAST_QUEUED_CPUS = 16
# A job that has waited this long is asked about, and again as often.
EXPLAIN_EVERY_S = 3.0
MAX_EXPLAINED = 4


class PoolEnd(FarEnd):
    pace = Pace(jobs_per_transfer=128, transfers_at_once=2, least_look_s=0.25, most_look_s=2.0)

    def __init__(self, tools: Tools, name: str) -> None:
        self._tools, self._name, self._now = tools, name, tools.system.monotonic
        address = address_in_token("user", tools.settings.flock[name].token)
        self._connection = Connection(tools.home, address=address)
        # That pool's clock is at least this far ahead of the monotonic one here.
        self._clock_ahead_s: float | None = None
        # For each job that waits there: when it was last asked about, and the answer.
        self._reasons: dict[Route, dict[str, tuple[float, str | None]]] = {}

    async def survey(self) -> Survey:
        with self._reaching():
            terms = links.Terms(**await self._ask(links.ReadTerms()))
            if not all(0 <= each < MAX_NUMBER for each in (terms.now, terms.lease_s, terms.free_cpus)):
                raise ValueError("a number in its answer is out of range")
            self._clock_ahead_s = terms.now - self._now()
            machines = capacities.checked(terms.machines, self._name)
            after_s = self._tools.settings.flock[self._name].after
            link = Link(
                name=self._name, machines=machines, after_s=after_s, outlives_lease_s=terms.lease_s + MARGIN_S
            )
        return Survey(
            link, terms.free_cpus, max([LEAST_QUEUED_CPUS, *(each.cpus for each in machines.values())])
        )

    async def send(self, route: Route, cargoes: list[Cargo], lease_ends: float) -> Results:
        """A batch shares a spool and a cluster. One that fails is halved, until the job at fault is alone."""
        spool, deadline = _new_spool(cargoes[0].job), await self._by_its_clock(lease_ends)
        problem: State | Delay
        try:
            cluster = await self._send(route[0], spool, cargoes, deadline)
            return {each.job.key: f"{cluster}.{proc} {spool}" for proc, each in enumerate(cargoes)}
        except UnreachableError:
            raise
        except RefusedError as error:
            problem = Delay(f"Pool {self._name} refuses it: {error}")
        except Exception as error:
            problem = trouble(f"Cannot send the job to pool {self._name}", holds.TRANSFER_INPUT_ERROR, error)
        await self._drop(spool)
        if not (half := len(cargoes) // 2):
            return {cargoes[0].job.key: problem}
        return await self.send(route, cargoes[:half], lease_ends) | await self.send(
            route, cargoes[half:], lease_ends
        )

    async def _send(self, owner: str, spool: str, cargoes: list[Cargo], deadline: int) -> int:
        with self._archive() as archive:
            plans = [(each.job.key, each.plan) for each in cargoes]
            packed = await self._tools.deputies.call(owner, packing.pack, plans, archive)
            with self._reaching(passing=RefusedError):
                root = await transfers.put(self._connection, spool, archive)
        groups = [
            JobGroup(proc, 1, ads.far_ad(cargo, its_files, root, deadline), {}, True, cargo.inherited)
            for proc, (cargo, its_files) in enumerate(zip(cargoes, packed, strict=True))
        ]
        submission = Submission(0, merge_small(groups), [], None, None)
        reserve = commands.Reserve(self._tools.address.domain)
        with self._reaching(passing=RefusedError):
            if small := parts.small_submission(reserve, submission):
                return int(
                    json.loads(await self._connection.ask(commands.BulkSubmit([small])))["clusters"][0]
                )
            cluster = int(json.loads(await self._connection.ask(reserve))["cluster"])
            for request in parts.requests(cluster, submission):
                await self._connection.ask(request)
            return cluster

    async def release(self, route: Route, jobs: list[Record]) -> None:
        await self._ask(commands.Act("release", _selection(jobs, states.MAY_BE_RELEASED)))

    async def look(self, route: Route, jobs: list[Record]) -> dict[str, State]:
        request = queries.ListJobs(Selection(_selection(jobs).ranges), "all", "id", None)
        with self._reaching():
            lines = (await self._connection.ask(request, PATIENCE_S)).splitlines()
            listed = {
                (f"{row['cluster']}.{row['proc']}", row["batch_name"]): row for row in map(json.loads, lines)
            }
            rows = {job.key: listed.get((_number(job), ads.batch_name(_spool(job)))) for job in jobs}
            now = self._now() + await self._clock_ahead()
            found = {key: states.state(row, self._name, now) for key, row in rows.items()}
        if spent := [job for job in jobs if (row := rows[job.key]) and states.is_spent(row)]:
            await self._ask(commands.Act("remove", _selection(spent, "JobStatus == 1 || JobStatus == 5")))
        reasons = await self._explain(route, [job for job in jobs if found[job.key].kind == "waiting"])
        return found | {key: State(kind="waiting", reason=reason) for key, reason in reasons.items()}

    async def _explain(self, route: Route, waiting: list[Record]) -> dict[str, str | None]:
        """Those are asked about first that have gone longest without."""
        earlier, now = self._reasons.get(route, {}), self._now()
        known = self._reasons[route] = {job.key: earlier.get(job.key, (now, None)) for job in waiting}
        for job in sorted(waiting, key=lambda job: known[job.key][0])[:MAX_EXPLAINED]:
            if now - known[job.key][0] >= EXPLAIN_EVERY_S:
                answer = await self._ask(Why(JobRange.parse(_number(job))))
                is_idle = answer and answer["status"] == "idle"
                known[job.key] = now, states.in_words(Explanation(**answer), self._name) if is_idle else None
        return {key: reason for key, (_, reason) in known.items()}

    async def signal(self, route: Route, jobs: list[Record], number: int) -> None:
        if number in (signal.SIGSTOP, signal.SIGCONT):
            await self._ask(
                commands.Act("suspend" if number == signal.SIGSTOP else "continue", _selection(jobs))
            )
        else:
            await self._ask(commands.Signal(_selection(jobs), number))

    async def cancel(self, route: Route, jobs: list[Record], only_waiting: bool) -> None:
        await self._ask(
            commands.Act("remove", _selection(jobs, "JobStatus == 1" if only_waiting else "true"))
        )

    async def renew(self, route: Route, jobs: list[Record], lease_ends: float) -> None:
        await self._ask(
            commands.Edit(_selection(jobs), {ads.LEASE_ATTRIBUTE: await self._by_its_clock(lease_ends)})
        )

    async def fetch(self, route: Route, cargoes: list[Cargo]) -> dict[str, State | Delay]:
        by_spool: dict[str, list[Cargo]] = defaultdict(list)
        for cargo in cargoes:
            by_spool[_spool(cargo.job)].append(cargo)
        problems: dict[str, State | Delay] = {}
        for spool, alike in by_spool.items():
            try:
                problems |= await self._fetch(route[0], spool, alike)
            except SpoolGoneError:
                gone = State(kind="lost", reason=f"pool {self._name} no longer has its files")
                problems |= {each.job.key: gone for each in alike}
            except (RefusedError, OSError) as error:
                problems |= {each.job.key: Delay(f"Cannot fetch its files: {error}") for each in alike}
        return problems

    async def _fetch(self, owner: str, spool: str, cargoes: list[Cargo]) -> dict[str, State | Delay]:
        made: dict[str, dict[str, Entry]] = defaultdict(dict)
        problems: dict[str, State | Delay] = {}
        with contextlib.ExitStack() as opened:
            archives = {each.job.key: opened.enter_context(self._archive()) for each in cargoes}
            with self._reaching(passing=RefusedError):
                for entry in (await bringing.results(self._connection, spool, "/"))[1]:
                    key, _, name = entry.path.removeprefix("/").partition(f"/{packing.OUTPUTS}/")
                    made[key][name] = entry
                await transfers.get(
                    self._connection, spool, [(file, made[key]) for key, file in archives.items()]
                )
            for job, plan, *_ in cargoes:
                try:
                    await self._tools.deputies.call(owner, packing.unpack, plan.scratch, archives[job.key])
                except Exception as error:
                    what = f"Cannot bring the job's files back from pool {self._name}"
                    problems[job.key] = trouble(what, holds.TRANSFER_OUTPUT_ERROR, error)
        return problems

    async def discard(self, route: Route, jobs: list[Record], others: Collection[Record]) -> None:
        """A job with no id may have been the first of a batch whose answer was lost."""
        spools = {_spool(job) if job.id else _new_spool(job) for job in jobs}
        for spool in sorted(spools - {_spool(job) for job in others if job.id}):
            await self._drop(spool)

    async def _drop(self, spool: str) -> None:
        left = Selection(owner=self._connection.user, constraint=f'{SPOOL_ID_ATTRIBUTE} == "{spool}"')
        with contextlib.suppress(RefusedError), self._reaching(passing=RefusedError):
            try:
                await self._connection.ask(DropSpool(spool), PATIENCE_S)
            except RefusedError:
                await self._connection.ask(commands.Act("remove", left), PATIENCE_S)
                await self._connection.ask(DropSpool(spool), PATIENCE_S)

    async def _by_its_clock(self, moment: float) -> int:
        """Never later than it truly is."""
        return math.floor(moment + await self._clock_ahead())

    async def _clock_ahead(self) -> float:
        while self._clock_ahead_s is None:
            await self.survey()
        return self._clock_ahead_s

    async def _ask(self, request: Request) -> Any:
        with self._reaching():
            return json.loads(await self._connection.ask(request, PATIENCE_S))

    @contextlib.contextmanager
    def _reaching(self, passing: type[RoostError] = UnreachableError) -> Iterator[None]:
        """An answer that makes no sense is as good as none."""
        try:
            yield
        except (passing, UnreachableError):
            raise
        except (RoostError, ValueError, KeyError, TypeError) as error:
            problem = str(error).partition("; run `roost doctor`")[0].partition(". The command was sent")[0]
            raise UnreachableError(f"pool {self._name} cannot be reached ({problem})") from None

    def _archive(self) -> BufferedRandom:
        return tempfile.TemporaryFile(dir=self._tools.scratch_space.path)


def _new_spool(first: Record) -> str:
    return hashlib.sha256(first.key.encode()).hexdigest()[:24]


def _number(job: Record) -> str:
    return str(job.id).split()[0]


def _spool(job: Record) -> str:
    return str(job.id).split()[1]


def _selection(jobs: list[Record], condition: str = "true") -> Selection:
    """With their spools, since a pool that was restored gives out the same numbers again."""
    procs: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for job in jobs:
        cluster, proc = map(int, _number(job).split("."))
        procs[cluster].append((proc, proc))
    ranges = tuple(
        JobRange(cluster, cluster, *each) for cluster in procs for each in merge_ranges(procs[cluster])
    )
    spools = ",".join(sorted(set(map(_spool, jobs))))
    return Selection(
        ranges, constraint=f'stringListMember({SPOOL_ID_ATTRIBUTE}, "{spools}") && ({condition})'
    )
