"""The workload: a few jobs, a small workflow or an app, and commands that get in their way."""

import asyncio
import math
import traceback

from roost.client import submitting
from roost.events.errors import RefusedError
from roost.formats import dag
from roost.formats.submit import Description
from roost.protocol import commands, sharing, steering
from roost.protocol.clouds import EndVms
from roost.protocol.home import Home
from roost.protocol.selection import Selection
from tests.simulator import clouds
from tests.simulator.apps import AppOwner
from tests.simulator.kernel import Process
from tests.simulator.outside import PretendedClient
from tests.simulator.programs import CHECKPOINT_EXIT
from tests.simulator.referee import FORCED

ENVIRONMENT = {"PATH": "/bin"}
COMMON = "executable = program\noutput = out.$(Cluster).$(Process)\nlog = jobs.log\n"
FLOCKS = "flock_environment = true\n"
UNDONE_BY = {"hold": "release", "suspend": "continue"}
TRAITS = {
    "plain": "",
    "urgent": "urgent = true\n",
    "brief": "allowed_job_duration = 590\n",
    "nice": "nice_user = true\n",
    "ben": "accounting_group = lab\naccounting_group_user = ben\n",
    "favoured": "+Favoured = true\n",
}


class PatientClient(PretendedClient):
    def ask(self, request, patience_s=None):
        return super().ask(request, math.inf)


class Users:
    def __init__(self, pool):
        self._pool, self._kernel, self._random = pool, pool.kernel, pool.kernel.random
        self._folder = pool.user_folder
        self._process = Process(self._kernel, pool.add_host("desk"), "ann")
        self._connection = PatientClient(pool.broker, home := Home(pool.folder / "desk"))
        home.path.mkdir()
        home.login_file.write_bytes(pool.address("admin:ann").encode())
        self._reasons = 0
        self.acknowledged = set()
        self.workflow = None
        (self._folder / "program").write_text("#!/bin/sh\n")
        (self._folder / "program").chmod(0o755)
        self._scenario = pool.scenario
        plans = [getattr(self, f"_{name}") for name in pool.workloads]
        self._tasks = [self._process.create_task(self._follow(plan)) for plan in plans]

    @property
    def are_done(self):
        return all(task.done() for task in self._tasks)

    async def _follow(self, plan):
        try:
            await plan()
        except Exception:
            self._kernel.violated(f"a sound command failed\n{traceback.format_exc()}")

    async def _submit(self, description):
        submitted = await submitting.submit(self._connection, description, self._folder, ENVIRONMENT)
        self._kernel.tell(f"ann is told that cluster {submitted.cluster} is submitted")
        self.acknowledged |= {(submitted.cluster, proc) for proc in range(submitted.count)}
        return submitted

    def _job_lines(self, habits, transfers=False, length_s=None, cpus=None):
        random = self._random
        transfers = transfers or random.random() < self._scenario.transfer_share
        length_s = (length_s or random.choice(self._scenario.job_lengths_s)) * random.uniform(0.8, 1.2)
        steps = random.choice((1, 1, 3)) if transfers and length_s < 3 else 1
        most_cpus = max(self._pool.machines.values()) if transfers else self._pool.machines["a"]
        lines = [COMMON, f"arguments = {length_s:.3f} {steps} {habits}"]
        lines += [f"should_transfer_files = {'YES' if transfers else 'NO'}"]
        lines += [f"request_cpus = {cpus or random.randint(1, most_cpus)}"]
        lines += [f"checkpoint_exit_code = {CHECKPOINT_EXIT}", "transfer_checkpoint_files = state"] * (
            steps > 1
        )
        lines += ["getenv = PATH"] * (random.random() < 0.2)
        return "\n".join([*lines, ""])

    async def _jobs(self, afar=""):
        random = self._random
        await asyncio.sleep(random.expovariate(3))
        habit, count = (
            random.choice(("", "", "flaky", "stubborn")),
            random.randint(*self._scenario.job_counts),
        )
        text = self._job_lines(habit, transfers=bool(afar)) + afar
        text += "max_retries = 2\n" * (habit == "flaky") + f"queue {count}\n"
        cluster = (await self._submit(Description.from_text(text))).cluster
        is_logged = f"000 ({cluster:03}.{count - 1:03}.000)" in (self._folder / "jobs.log").read_text()
        self._kernel.require(is_logged, f"cluster {cluster} is submitted, and not in its user log")
        for _ in range(random.choice(self._scenario.command_counts)):
            await asyncio.sleep(random.expovariate(random.choice((1, 20))))
            jobs = random.choice((str(cluster), f"{cluster}.{random.randrange(count)}"))
            action = random.choice(("hold", "hold", "vacate", "vacate", "suspend", "remove", "edit", "drain"))
            await self._interfere(action, jobs, force=random.random() < 0.3)

    async def _flock(self):
        """Some may also run at home, where a second run would soon begin."""
        await self._jobs(self._random.choice(('requirements = TARGET.LinkedPool =?= "far"\n', "\n")) + FLOCKS)

    async def _grid(self):
        await self._jobs("universe = grid\ngrid_resource = batch slurm\n")

    async def _blocked(self):
        """A folder is in the way of an output, and may still be at the first release."""
        text = self._job_lines("", transfers=True, length_s=self._random.choice((0.1, 1)))
        job = (await self._submit(Description.from_text(f"{text}queue\n"))).cluster, 0
        obstacle, queue = self._folder / "result.{}.{}".format(*job), self._pool.referee.queue
        if obstacle.exists():
            return
        obstacle.mkdir()
        self._pool.obstacles.add(job)
        for releases_left in reversed(range(self._random.randint(1, 2))):
            while not queue[job].is_held:
                await asyncio.sleep(0.25)
            await asyncio.sleep(self._random.expovariate(self._random.choice((0.3, 20))))
            if not releases_left:
                obstacle.rmdir()
            await self._interfere("release", str(job[0]), force=False)

    async def _contest(self):
        """Jobs fill the pool, and another comes that may or may not take their room."""
        random, machines = self._random, self._pool.machines
        first, second = (
            "".join(map(TRAITS.get, each.split())) for each in random.choice(self._scenario.contests)
        )
        text = self._job_lines(random.choice(("", "stubborn")), True, random.choice((2, 5)), cpus=1)
        cluster = (
            await self._submit(Description.from_text(f"{text}{first}queue {sum(machines.values())}\n"))
        ).cluster
        await asyncio.sleep(random.uniform(0, 2))
        text = self._job_lines(
            "", True, random.choice((0.1, 1)), random.choice((1, 1, max(machines.values())))
        )
        latecomer = (await self._submit(Description.from_text(f"{text}{second}queue\n"))).cluster
        if random.choice(self._scenario.command_counts) and random.random() < 0.4:
            await asyncio.sleep(random.expovariate(5))
            action, jobs = random.choice(("hold", "vacate", "remove")), random.choice((cluster, latecomer))
            await self._interfere(action, f"{jobs}.0", force=False)

    async def _app(self):
        await AppOwner(self._pool, self._connection).look_after()

    async def _cloud(self):
        """Jobs that no machine but a VM may run."""
        random = self._random
        text = self._job_lines("", True, random.choice((0.1, 2)), random.randint(1, clouds.VM_CPUS))
        text += f'requirements = TARGET.Cloud =?= "{clouds.NAME}"\nqueue {random.randint(1, 3)}\n'
        await self._submit(Description.from_text(text))
        if random.choice(self._scenario.command_counts) and random.random() < 0.5:
            while not self._pool.provider.vms:
                await asyncio.sleep(0.25)
            await asyncio.sleep(random.uniform(0, 3))
            self._kernel.tell(f"ann asks to {(how := random.choice(('retire', 'evict', 'kill')))} the VMs")
            await self._connection.ask(EndVms(clouds.NAME, how))

    async def _dag(self):
        random, lines = self._random, []
        for name in "ABC"[: random.randint(2, 3)]:
            parents = self._pool.parents[name] = {
                each for each in self._pool.parents if random.random() < 0.6
            }
            retries = random.random() < 0.3
            habit = "fails=$(RETRY)" if retries else "try=$(RETRY)"
            (self._folder / f"{name}.sub").write_text(f"{self._job_lines(f'{name} {habit}')}queue\n")
            lines += [f"JOB {name} {name}.sub", f"RETRY {name} 1"]
            lines += [f"PARENT {parent} CHILD {name}" for parent in sorted(parents)]
            for kind in (kind for kind in ("PRE", "POST") if random.random() < self._scenario.script_share):
                lines += [f"SCRIPT {kind} {name} program {kind} $NODE $RETRY"]
        (self._folder / "flow.dag").write_text("\n".join(lines))
        prepared = dag.prepare(
            dag.Options(["flow.dag"]), str(self._folder), ENVIRONMENT, check_submit_files=False
        )
        self.workflow = (
            await self._submit(Description.from_file(self._folder / prepared.submit_file))
        ).cluster
        await asyncio.sleep(random.expovariate(random.choice((1, 10))))
        if random.choice(self._scenario.command_counts) and random.random() < 0.7:
            action = random.choice(("hold", "remove", "pause", "drain"))
            await self._interfere(action, str(self.workflow), force=False)

    async def _interfere(self, action, jobs, force):
        """Whatever would keep the jobs from finishing is soon undone."""
        selection = Selection.of(jobs)
        if action == "edit":
            requests = [commands.Edit(selection, {"JobPrio": self._random.randrange(9)})]
        elif action == "pause":
            requests = [steering.Pause(int(jobs), wanted) for wanted in (True, False)]
        elif action == "drain":
            machine = self._random.choice([*self._pool.machines])
            requests = [
                sharing.ActOnMachine("drain", machine, evict=True),
                sharing.ActOnMachine("undrain", machine),
            ]
        else:
            self._reasons += 1
            force &= action not in UNDONE_BY
            reason = f"command {self._reasons} {FORCED if force else 'gently'}"
            actions = filter(None, (action, UNDONE_BY.get(action)))
            requests = [commands.Act(each, selection, reason, force=force) for each in actions]
        for request in requests:
            self._kernel.tell(f"ann asks to {getattr(request, 'action', action)} {jobs}")
            try:
                await self._connection.ask(request)
            except RefusedError as refusal:
                # The workflow may be over, or the machine yet to join.
                self._kernel.tell(f"ann is refused: {refusal}")
                self._kernel.require(action in ("pause", "drain"), f"a sound command is refused: {refusal}")
            await asyncio.sleep(self._random.expovariate(2))
