"""A link's far end: a pretended pool, which has leases, or a pretended Slurm, which has none.

A call may be lost on its way there or back, or arrive long after its caller has given up or died.
"""

import asyncio
import itertools
import math
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

from roost.events import models as ev
from roost.protocol.addresses import make_token
from roost.services.worker.link.far_end import FarEnd, Survey, UnreachableError
from roost.services.worker.link.far_jobs import Pace, State
from tests.simulator import programs
from tests.simulator.kernel import Process

NAMES = {"flock": "far", "grid": "slurm"}
CPUS, OUTLIVES_S, PATIENCE_S = 4, 4.0, 1.0
_TOKEN = make_token("user", {"url": "nats://far", "user": "guest", "password": ""})
SETTINGS = {
    "flock": {"far": {"token": _TOKEN, "after": 0.5, "recall_after": 4, "cpus": CPUS}},
    "slurm": {"cpus": CPUS},
}
_ATTRIBUTES = {"Arch": "X86_64", "OpSys": "LINUX", "HasFileTransfer": True, "LinkedPool": "far"}
_AMOUNTS = {"Cpus": CPUS, "Memory": 1024, "Disk": 2**20}
MACHINE = ev.Capacity(cpus=CPUS, memory_mb=1024, disk_kb=2**20, attributes=_ATTRIBUTES | _AMOUNTS)


@dataclass
class Queued:
    key: str
    folder: Path
    order: dict
    lease_ends: float
    state: State
    program: programs.Job | None = None


class FarSystem:
    """To the referee it is the link's machine, since that is where the link's programs run."""

    def __init__(self, pool, name):
        self.name, self.machine, self.has_leases = name, f"link.{name}", name != "slurm"
        self._pool, self._kernel, self._random = pool, pool.kernel, pool.kernel.random
        self.host = pool.add_host(self.machine)
        self._process = Process(self._kernel, self.host, "system")
        self.jobs, self._numbers = {}, itertools.count(1)
        # The keys that the link has discarded. What a late call adds for one is never released.
        self.discarded = set()

    def awake_for(self, length_s, since):
        return True

    @property
    def has_leftovers(self):
        return any(job.key not in self.discarded for job in self.jobs.values())

    async def call(self, work, *arguments):
        kernel, random, answer = self._kernel, self._random, asyncio.get_running_loop().create_future()
        fails = kernel.now < 30 and random.random() < self._pool.scenario.link_failure_share
        fault = random.choice(self._pool.scenario.link_failures) if fails else None
        if fault:
            self._pool.referee.counts[f"link {fault}"] += 1
            kernel.tell(f"FAULT {fault} at {work.__name__} of {self.machine}")
        if fault == "outage":
            self.host.cut_until = kernel.now + random.choice((2, 8, 16))
        is_cut = kernel.now < max(self.host.cut_until, kernel.current.host.cut_until)

        def arrive():
            result = work(*arguments)
            if fault != "lost answer" and not answer.done():
                answer.set_result(result)

        if fault == "late" or not (is_cut or fault == "lost request"):
            self._process.call_later(
                random.uniform(2, 12) if fault == "late" else random.expovariate(50), arrive
            )
        try:
            return await asyncio.wait_for(answer, PATIENCE_S)
        except TimeoutError:
            raise UnreachableError(f"{self.name} cannot be reached") from None

    def add(self, key, folder, order, lease_ends):
        number = str(next(self._numbers))
        self.jobs[number] = job = Queued(key, folder, order, 0.0, State(kind="held"))
        self.renew([number], lease_ends if self.has_leases else math.inf)
        self._kernel.tell(f"{self.machine} has {job.key} as {number}")
        return number

    def renew(self, numbers, lease_ends):
        for job in map(self.jobs.get, numbers):
            job.lease_ends = lease_ends
            if lease_ends < math.inf:
                # Its scheduler may be away, and then only its machine's lease ends it.
                late_s = self._random.uniform(0, OUTLIVES_S - 0.01)
                self._process.call_later(lease_ends - self._kernel.now + late_s, self._expire, job)

    def _expire(self, job):
        if self._kernel.now >= job.lease_ends:
            self._end(job, State(kind="lost", reason="its lease ran out"))

    def release(self, numbers):
        for job in map(self.jobs.get, numbers):
            if job.state.kind == "held":
                job.state = State(kind="waiting", reason="it is full")
                self._process.call_later(self._random.choice((0, 0, 0, 0.5, 0.5, 6)), self._start, job)

    def _start(self, job):
        if job.state.kind == "waiting" and self._kernel.now < job.lease_ends:
            job.program, job.state = programs.Job(self._kernel, job.order), State(kind="running", ran_s=0.0)
            job.program.on_exit = lambda: self._end(job, State(kind="exited", status=job.program.returncode))
            self._pool.referee.job_started(job.program)
            if self._random.random() < 0.1:
                self._process.call_later(
                    0.3, self._end, job, State(kind="evicted", reason="it was preempted")
                )

    def _end(self, job, state):
        if not job.state.is_over:
            job.state = state.model_copy(update={"ran_s": job.state.ran_s})
            if job.program:
                job.program.kill()

    def look(self, numbers):
        return {self.jobs[number].key: self.jobs[number].state for number in numbers}

    def signal(self, numbers, number):
        for job in map(self.jobs.get, numbers):
            if job.state.kind == "running":
                job.program.signal(number)

    def cancel(self, numbers, only_waiting):
        for job in map(self.jobs.get, numbers):
            if not (only_waiting and job.program):
                self._end(job, State(kind="evicted", reason="it was removed"))

    def folders(self, numbers):
        return [self.jobs[number].folder for number in numbers]

    def discard(self, keys):
        self.discarded.update(keys)
        self.cancel([number for number, job in self.jobs.items() if job.key in keys], False)


class PretendedEnd(FarEnd):
    pace = Pace(jobs_per_transfer=2, transfers_at_once=2, least_look_s=0.25, most_look_s=1.0)

    def __init__(self, pool, name, tools):
        self._pool, self._far, self._system = pool, pool.far, tools.system

    def _by_its_clock(self, moment):
        return self._pool.kernel.now + moment - self._system.monotonic()

    async def survey(self):
        if not self._far.has_leases:
            return Survey(ev.Link(name=self._far.name), 0, CPUS)
        await self._far.call(self._far.look, [])
        link = ev.Link(
            name=self._far.name, machines={"node": MACHINE}, after_s=0.5, outlives_lease_s=OUTLIVES_S
        )
        return Survey(link, 0, CPUS)

    async def send(self, route, cargoes, lease_ends):
        found, lease_ends = {}, self._by_its_clock(lease_ends)
        for job, plan, _, inherited in cargoes:
            if not Path(plan.scratch.path).exists():
                found[job.key] = State(kind="evicted", reason="its run is over")
                continue
            folder = self._pool.folder / "far" / self._system.random_bytes(8).hex()
            shutil.copytree(plan.scratch.path, folder)
            order = plan.spawn_order(inherited, job.attempt == 1) | {"tag": None, "attempt": job.attempt}
            order |= {"cwd": folder, "stdout": folder / Path(order["stdout"]).name}
            found[job.key] = await self._far.call(self._far.add, job.key, folder, order, lease_ends)
        return found

    async def release(self, route, jobs):
        await self._far.call(self._far.release, _numbers(jobs))

    async def look(self, route, jobs):
        return await self._far.call(self._far.look, _numbers(jobs))

    async def signal(self, route, jobs, number):
        # A SIGSTOP that came late would freeze a job until its owner suspended and continued it again.
        if number not in (signal.SIGSTOP, signal.SIGCONT):
            await self._far.call(self._far.signal, _numbers(jobs), number)

    async def cancel(self, route, jobs, only_waiting):
        await self._far.call(self._far.cancel, _numbers(jobs), only_waiting)

    async def renew(self, route, jobs, lease_ends):
        await self._far.call(self._far.renew, _numbers(jobs), self._by_its_clock(lease_ends))

    async def fetch(self, route, cargoes):
        folders = await self._far.call(self._far.folders, _numbers(each.job for each in cargoes))
        for folder, cargo in zip(folders, cargoes, strict=True):
            for name in ("state", "_condor_stdout", "result.{}.{}".format(*cargo.plan.match.run_id)):
                if (folder / name).exists() and Path(cargo.plan.scratch.path).exists():
                    shutil.copy(folder / name, cargo.plan.scratch.path)
        return {}

    async def discard(self, route, jobs, others):
        await self._far.call(self._far.discard, {job.key for job in jobs})


def _numbers(jobs):
    return [job.id for job in jobs]
