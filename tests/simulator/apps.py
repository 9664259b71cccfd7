"""An app's owner, and the referee's rules for its instances."""

import asyncio
import re
import signal
from types import SimpleNamespace

from roost.client.submitting import local_context
from roost.events import models as ev
from roost.formats import app
from roost.protocol.apps import ChangeApp

NAME = "web"
MAX_EXTRA = 1
FINAL = ("stopped", "failed", "lost")
# Why an app stops an instance that is sound.
_BY_CHOICE = re.compile(r"takes its place|its app needs|is drained|stalled")
_FILE = """\
name = "{name}"
command = ["./program", "1e9", "1", "{habit}"]
instances = {instances}
logs = false
environment = {{ EDITION = "{edition}" }}
restart = {{ delay = 0.2, max_delay = 1 }}

[update]
min_healthy = {min_healthy}
max_extra = {max_extra}
healthy_for = 0.5
stop_delay = 0.1
max_failures = 2
"""


class AppRules:
    def __init__(self, referee, pool):
        self._referee, self._pool, self._require = referee, pool, referee.kernel.require
        self.exists = self.is_updating = self.is_stalled = False
        self.clusters = {}
        self._instances, self._specs = {}, {}
        self._wanted = self._version = self._fallback = None

    def judge(self, event):
        match event:
            case ev.AppCreated():
                self._referee.once("creation of", event.app)
                self.exists = True
            case ev.AppVersionAdded():
                self._specs[event.version] = event.spec
            case ev.AppScaled():
                self._wanted = event.instances
            case ev.AppUpdateBegun():
                self._version, self._fallback = event.version, event.fallback
                self.is_updating, self.is_stalled = True, False
            case ev.AppUpdateStalled():
                self.is_updating, self.is_stalled = False, True
                is_earned = "broken" in self._specs[event.version].command or self._pool.faults_so_far
                self._require(is_earned, f"a sound update stalls: {event.reason}")
            case ev.AppUpdateDone():
                self.is_updating = self.is_stalled = False
                healthy = [each for each in self._in("healthy") if each.version == event.version]
                self._require(len(healthy) >= self._wanted, "an update is done with too few instances")
            case ev.AppDeletionAsked():
                self._wanted = 0
            case ev.AppDeleted():
                self.exists = False
                self._require(not self._instances, "an app is deleted before its instances have ended")
            case ev.InstanceAsked():
                self._referee.once("instance", event.instance)
                self._instances[event.instance] = SimpleNamespace(version=event.version, state="waiting")
                count = len(self._in("waiting", "starting", "healthy", "unhealthy", "held"))
                self._require(count <= self._wanted + MAX_EXTRA, f"{count} instances of {self._wanted}")
            case ev.ClusterReserved() if event.for_app:
                self._referee.once("job of instance", event.for_app.instance)
                self.clusters[event.cluster] = event.for_app.instance
            case ev.InstanceChanged():
                self._changed(event)

    def has_settled(self):
        """Whether just the wanted instances are there, by the log and by the machines' processes."""
        running = sorted(self.clusters[job.run_id[0]] for job in self.processes())
        serving = [each for each in self._in("healthy") if each.version == self._version_to_run]
        return running == [*self._instances] and len(serving) == len(running) == self._wanted

    @property
    def _version_to_run(self):
        return (self.is_stalled and self._fallback) or self._version

    def processes(self):
        hosts = (each.host for each in self._pool.workers.values())
        return [job for host in hosts for job in host.programs.values() if job.run_id[0] in self.clusters]

    def _in(self, *states):
        return [each for each in self._instances.values() if each.state in states]

    def _changed(self, event):
        if not (instance := self._instances.get(event.instance)):
            self._referee.kernel.violated(f"instance {event.instance} changes after its end")
            return
        was, instance.state = instance.state, event.state
        if event.state in FINAL:
            self._referee.counts[f"instance {event.state}"] += 1
            del self._instances[event.instance]
            is_gone = event.state == "lost" or (event.cluster, 0) not in self._referee.queue
            self._require(is_gone, f"instance {event.instance} has {event.state}, and its job is queued")
        elif (was, event.state) == ("healthy", "stopping") and _BY_CHOICE.search(event.reason):
            least = min(self._wanted, self._specs[self._version_to_run].update.min_healthy)
            self._require(len(self._in("healthy")) >= least, f"fewer than {least} instances are left healthy")


class AppOwner:
    def __init__(self, pool, connection):
        self._pool, self._connection, self._random = pool, connection, pool.kernel.random
        self._rules = pool.referee.apps
        self._room = sum(cpus for name, cpus in pool.machines.items() if name not in pool.remote)
        self._instances, self._edition = self._random.randint(1, min(3, self._room)), 0
        self._least = self._instances - 1

    async def look_after(self):
        await self._apply("serves")
        await self._until(lambda: self._rules.has_settled() and not self._rules.is_updating)
        for _ in range(self._random.randint(1, 2)):
            await getattr(self, f"_{self._random.choice(self._pool.scenario.app_changes)}")()
            if self._random.random() < 0.7:
                await self._until(self._rules.has_settled)
        await self._ask("delete")
        await self._until(lambda: not self._rules.exists)

    async def _update(self):
        await self._apply("serves")

    async def _break(self):
        await self._apply("broken")
        # It may pass for done, if the news of its exit is late.
        await self._until(lambda: not self._rules.is_updating)
        await self._ask("roll back", version=1)

    async def _scale(self):
        # An update needs room, or leave to stop one instance first.
        self._instances = self._random.randint(self._least + 1, self._room)
        await self._ask("scale", instances=self._instances)

    async def _kill(self):
        for job in self._rules.processes()[:1]:
            self._pool.kernel.tell(f"{job.name} crashes")
            job.signal(signal.SIGKILL)

    async def _apply(self, habit):
        self._edition += 1
        sizes = {"instances": self._instances, "min_healthy": self._least, "max_extra": MAX_EXTRA}
        path = self._pool.user_folder / "app.toml"
        path.write_text(_FILE.format(name=NAME, habit=habit, edition=self._edition, **sizes))
        found = app.load(path, local_context(1, path.parent, {"PATH": "/bin"}, self._connection.home))
        await self._ask("apply", instances=found.instances, spec=found.spec)

    async def _ask(self, action, **details):
        self._pool.kernel.tell(f"ann asks to {action} her app")
        await self._connection.ask(ChangeApp(action, NAME, **details))

    async def _until(self, condition):
        while not condition():
            await asyncio.sleep(0.25)
