"""A pool of real services on pretended hosts."""

import contextlib
import functools
import itertools
import logging
import shutil
import signal
import traceback
import warnings

import nats.errors

from roost.events.errors import PrunedError, RoostError
from roost.events.lifecycle import IllegalMove
from roost.events.writer import FencedError
from roost.protocol.addresses import Address
from roost.protocol.home import Home
from roost.services.access.shell import Access
from roost.services.apps.shell import Apps
from roost.services.model.settings import Settings
from roost.services.runtime import heads
from roost.services.runtime.host import Host as ServiceHost
from roost.services.scheduler.shell import Scheduler
from roost.services.worker.link.shell import Link
from roost.services.worker.shell import Worker
from roost.services.workflow.shell import Workflow
from tests.simulator import clouds, links, preemption, programs
from tests.simulator.broker import Broker, ObjectStore
from tests.simulator.kernel import Host, Process
from tests.simulator.outside import PretendedBroker, PretendedClient, PretendedSystem
from tests.simulator.referee import Referee
from tests.simulator.scenario import SHORT_LEASE_S

KINDS = {"scheduler": Scheduler, "access": Access, "workflow": Workflow, "apps": Apps}
MACHINE = {"memory": 1024, "disk": 1024, "gpus": 0, "limits": "sampling", "machine": "none"}
MACHINE |= {"kill_grace": 1, "checkpoint_grace": 2, "shutdown_grace": 2}
MACHINE |= {"console_devices": [], "terminal_devices": []}
DOMAIN = "pool"


class Supervised:
    """A process that hosts some services, and is started again whenever it ends."""

    def __init__(self, pool, names, host, home, settings, address):
        self.names, self.host, self.home = names, host, home
        self._pool, self._kernel, self._settings, self._address = pool, pool.kernel, settings, address
        self.down_for_s, self.is_gone = 0.0, False
        self.on_exit = lambda: None
        self._start()

    def leads(self, name):
        return any(each.name == name and not each.standing_by for each in self.services)

    def awake_for(self, length_s, since):
        is_awake = self.process.alive and self.process.parked is None
        return is_awake and self._kernel.now - max(since, self.process.awake_since) > length_s

    def stop(self):
        if handler := self.process.signal_handlers.get(signal.SIGTERM):
            self.process.call_soon(handler)

    def _start(self):
        if self.is_gone:
            return
        name = "+".join(self.names)
        self.services, self.process = [], Process(self._kernel, self.host, name)
        self.process.supervised = self
        self.process.on_death.append(self._died)
        self.process.create_task(self._serve())

    def _died(self):
        self._kernel.after(self.down_for_s + 0.1, self._start)
        self.down_for_s = 0.0

    async def _serve(self):
        process = self.process
        try:
            host = ServiceHost(self.home, self._settings, self._address, **self._pool.outside)
            self.services = [self._pool.kinds[name](host) for name in self.names]
            await host.serve()
            self._kernel.tell(f"{process.name} has stopped")
            self.on_exit()
        except Exception as error:
            self._kernel.tell(f"{process.name} exits: {error}")
            is_foreseen = isinstance(error, FencedError | PrunedError | nats.errors.Error)
            if not is_foreseen and not (isinstance(error, RoostError) and "keeper" in str(error)):
                self._kernel.violated(f"{process.name} failed\n{traceback.format_exc()}")
        process.kill()


class Pool:
    def __init__(self, kernel, folder, scenario):
        self.scenario = scenario
        self.kernel, self.folder, random = kernel, folder, kernel.random
        self.user_folder = folder / "user"
        self.user_folder.mkdir()
        self.workloads = random.choice(scenario.workloads).split()
        self.parents, self.obstacles, self.faults_so_far = {}, set(), 0
        self.provider = clouds.Provider(self)
        system = PretendedSystem(self)
        self.keepers = programs.Keepers(kernel, system, lambda job: self.referee.job_started(job))
        cloud = functools.partial(clouds.PretendedCloud, provider=self.provider)
        worker = functools.partial(Worker, keepers=self.keepers)
        link = functools.partial(
            Link, make_end=functools.partial(scenario.far_end or links.PretendedEnd, self)
        )
        self.kinds = KINDS | {"cloud": cloud, "worker": worker, "link": link, **scenario.services}
        self.broker, self.referee = Broker(kernel, scenario.fences), Referee(kernel, self)
        self.broker.network.on_answer = self.referee.answered
        self.services, self.workers, self.hosts = [], {}, []
        self.far = None
        self.has_standbys = random.choice(scenario.standbys)
        self.lease_s = random.choice(scenario.leases_s)
        self.is_together = random.choice(scenario.together)
        self.outside = {
            "system": system,
            "make_broker": functools.partial(PretendedBroker, self.broker),
            "make_client": functools.partial(PretendedClient, self.broker),
            "make_objects": functools.partial(ObjectStore, self.broker),
            "snapshot_after_s": random.choice((0.5, 5.0, 100_000)),
            # This only saves time.
            "lease_look_s": 1.0,
        }
        self.machines = {
            name: random.randint(1, 3) for name in "ab"[: random.choice(scenario.machine_counts)]
        }
        # The second machine may have joined from afar, and see no user's files.
        self.remote = {"b"} if random.random() < 0.5 else set()
        kernel.after_thread = self._after_thread

    def start(self):
        self.kernel.tell(f"cpus {self.machines}, remote {self.remote & self.machines.keys() or None}")
        self.kernel.tell(f"lease {self.lease_s} s, standbys {self.has_standbys}, together {self.is_together}")
        scheduler = {"quick_failure": self.kernel.random.choice((0, 10)), "probe_every": 3}
        scheduler |= {
            "preempt": self.kernel.random.random() < 0.8,
            "preempt_after": preemption.PREEMPT_AFTER_S,
        }
        cloud = {clouds.NAME: clouds.SETTINGS} if "cloud" in self.workloads else {}
        rank = preemption.RANK if "contest" in self.workloads else None
        settings = self.settings = Settings(
            lease=self.lease_s, scheduler=scheduler, clouds=cloud, rank=rank, **MACHINE, **links.SETTINGS
        )
        # The services of apps and clouds are left out where they have no work, to save time.
        processes = [["scheduler"], ["access"], ["workflow"] + ["apps"] * ("app" in self.workloads)]
        processes = [[*itertools.chain(*processes)]] if self.is_together else processes
        for number in (1, 2) if self.has_standbys else (1,):
            self._add(f"head{number}", processes + [["cloud"]] * bool(cloud), settings, number)
        for name, cpus in self.machines.items():
            own = {"machine": name, "cpus": cpus, "shared_files": name not in self.remote}
            self._add_worker(name, settings.model_copy(update=own))
        for name in filter(None, map(links.NAMES.get, self.workloads)):
            self._add_link(name, settings)

    def _add_link(self, name, settings):
        self.far = self.workers[f"link.{name}"] = links.FarSystem(self, name)
        self._add("gateway", [["link"]], settings.for_link(self.far.machine))
        if self.far.has_leases and self.lease_s == SHORT_LEASE_S:
            self.referee.may_lose_runs.add(self.far.machine)

    def add_vm(self, name, settings, on_exit):
        self.remote.add(name)
        self._add_worker(name, Settings(**MACHINE | settings | {"machine": name, "lease": self.lease_s}))
        self.workers[name].on_exit = on_exit

    def remove_vm(self, name):
        self.services.remove(worker := self.workers[name])
        worker.is_gone = True
        worker.process.kill()
        self.end_programs(worker.host)
        shutil.rmtree(worker.home.path)

    def end_keeper(self, host):
        self.referee.may_lose_runs.add(host.name)
        self.keepers.kill(host)

    def end_programs(self, host):
        self.end_keeper(host)
        for program in [*host.programs.values()]:
            program.signal(signal.SIGKILL)

    def _add_worker(self, name, settings):
        self._add(name, [["worker"]], settings)
        self.workers[name] = self.services[-1]
        self.referee.may_lose_runs |= {name} if self.lease_s == SHORT_LEASE_S else set()

    def add_host(self, name):
        self.hosts.append(Host(self.kernel, name))
        return self.hosts[-1]

    def address(self, user):
        return Address("nats://one", user, "", DOMAIN, ["nats://two"] if self.has_standbys else ())

    def _add(self, name, processes, settings, head=None):
        host, home = self.add_host(name), Home(self.folder / name)
        address = self.address(f"machine:{name}" if name in self.remote else heads.SERVICE_USER)
        home.run.mkdir(parents=True)
        for file in (home.service_address_file, home.login_file):
            file.write_bytes(address.encode())
        if head:
            home.head_file.write_text(heads.Head(number=head, administrator="root").model_dump_json())
        self.services += [Supervised(self, names, host, home, settings, address) for names in processes]

    def _after_thread(self):
        if (supervised := getattr(self.kernel.current, "supervised", None)) and "access" in supervised.names:
            self.referee.replay.check_user_logs()

    @contextlib.contextmanager
    def listening(self):
        """What the services log goes into the story, and an illegal move of a job or a run is an error."""
        logger, storyteller = logging.getLogger("roost"), _Storyteller(self.kernel)
        logger.addHandler(storyteller)
        logger.propagate = False
        try:
            with warnings.catch_warnings(action="error", category=IllegalMove):
                yield
        finally:
            logger.removeHandler(storyteller)
            logger.propagate = True


class _Storyteller(logging.Handler):
    def __init__(self, kernel):
        super().__init__(logging.WARNING)
        self._kernel = kernel

    def emit(self, record):
        line = f"{self._kernel.current.name} logs: {self.format(record)}"
        (self._kernel.violated if record.exc_info else self._kernel.tell)(line)
