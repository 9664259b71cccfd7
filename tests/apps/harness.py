"""The cores of the apps service and the scheduler, joined by a log and no I/O. The test plays the workers."""

import json
import pickle
import tempfile
from pathlib import Path

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.formats import app
from roost.formats.submit import Context
from roost.protocol import commands, sharing
from roost.protocol.apps import ChangeApp
from roost.protocol.calls import Caller
from roost.protocol.selection import Selection
from roost.services.apps.core import Core
from roost.services.apps.state import State
from roost.services.model import world
from roost.services.runtime.core import Command, News
from roost.services.scheduler import core as scheduling
from tests.scheduler.simulation import Simulation

CONTEXT = Context(cluster=1, cwd="/", environ={"PATH": "/bin"}, umask=0o022, host="host")
ONE_EACH = "[placement]\none_per_host = true\n"
RACKS = [("a", 4, {"Rack": 1}), ("b", 4, {"Rack": 1}), ("c", 4, {"Rack": 2}), ("d", 4, {})]


def load(text):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        Path(file.name).write_text(text)
        return app.load(file.name, CONTEXT)


class Harness(Simulation):
    def __init__(self, machines=(("a", 4), ("b", 4), ("c", 4)), seed=0):
        self.silent = set()
        self.known = {}
        super().__init__(seed, machines=())
        self.apps, self.apps_read, self.scheduler_read = Core(State(), self.now), 0, 0
        # The fewest healthy instances, and the most that held room, at any moment since `watch`.
        self.watch()
        for name, cpus, *more in machines:
            self.join(name, cpus, **dict(*more))

    def join(self, name, cpus, **attributes):
        self.known[name] = cpus, attributes
        self.silent.discard(name)
        super().join(name, cpus, **attributes)

    def watch(self):
        self.fewest_healthy, self.most_running = 10**6, 0

    def change(self, action, *, name="web", user="ada", call=None, **fields):
        self.calls += 1
        caller = Caller(user, call or str(self.calls), is_administrator=user == "admin")
        decision = self.apps.handle(Command(ChangeApp(action, name, **fields), caller), self.now)
        self.write(decision.events)
        self.settle()
        return decision.outcome

    def apply(self, more="", *, instances=3, command="serve", requirements="true", name="web", **options):
        found = load(f'name = "web"\ncommand = "{command}"\nmemory = 10\nlogs = false\n{more}')
        spec = json.loads(json.dumps(found.spec))
        spec["job"] |= {"Requirements": {"expr": requirements}, "RequestDisk": 1}
        del spec["job"]["DefaultRequests"]
        return self.change("apply", name=name, instances=instances, spec=spec, **options)

    def write(self, events):
        if events:
            self.log.append(("apps", self.now, events))

    def apps_turn(self):
        unread, self.apps_read = self.log[self.apps_read :], len(self.log)
        news = [Batch(writer, 1, events, Cursor(at=at)) for writer, at, events in unread if writer != "apps"]
        self.write(self.apps.handle(News(news), self.now).events)
        self.fewest_healthy = min(self.fewest_healthy, len(self.instances("healthy")))

    def scheduler_turn(self):
        unread, self.scheduler_read = self.log[self.scheduler_read :], len(self.log)
        batches = [
            Batch(writer, 1, events, Cursor(at=at)) for writer, at, events in unread if writer == "apps"
        ]
        self.record(self.core.observe(batches, self.now))
        runs = [run for run in self.core.pool.runs.values() if run.match.machine not in self.silent]
        self.most_running = max(self.most_running, len(runs))

    def settle(self):
        """Until neither has more to say. A run that is told to stop does so at once."""
        length = None
        while length != len(self.log):
            length = len(self.log)
            self.scheduler_turn()
            self.apps_turn()
            for run in list(self.core.pool.runs.values()):
                if run.eviction and run.match.machine not in self.silent:
                    self.report(run.match, ev.RunEvicted, reason="asked")

    def crash_apps(self):
        state = State()
        for _, _, events in self.log:
            for event in events:
                state.apply(event)
        self.apps, self.apps_read = Core(pickle.loads(pickle.dumps(state)), self.now), len(self.log)

    def crash_scheduler(self):
        state = world.State()
        for _, at, events in self.log:
            for event in events:
                state.apply(event, at)
        self.core, self.scheduler_read = scheduling.Core(state, 100, self.settings), len(self.log)
        self.record(self.core.take_over("host", self.now))

    def tick(self, seconds=1):
        self.now += seconds
        self.record(self.core.tick(lambda machine: 20 if machine in self.silent else 0, self.now))

    def wait(self, seconds):
        self.tick(seconds)
        self.settle()

    def run(self, seconds, fails=lambda instance: False):
        """Each second, every instance that is starting turns healthy, or exits if it `fails`."""
        for _ in range(seconds):
            for instance in self.instances("starting"):
                if instance.job.machine not in self.silent:
                    (self.crash if fails(instance) else self.pass_check)(instance)
            self.wait(1)

    def pass_check(self, instance):
        self.report(self.start(f"{instance.job.cluster}.0"), ev.RunHealthy, host=instance.job.machine)

    def crash(self, instance):
        match = self.start(f"{instance.job.cluster}.0")
        # Too late to be blamed on the machine.
        event = ev.RunExited(
            occurred_at=self.now, elapsed_s=1e6, exit_code=3, cluster=match.cluster, proc=0, run=match.run
        )
        self.log.append((f"worker.{match.machine}", self.now, [event]))
        self.record(self.core.observe([Batch("worker.any", 1, [event], Cursor(at=self.now))], self.now))

    def act(self, action, instance):
        self.command(commands.Act(action, Selection.of(instance.job.cluster)))
        self.settle()

    def drain(self, machine, action="drain"):
        self.command(sharing.ActOnMachine(action, machine), "admin")
        self.settle()

    @property
    def app(self):
        return self.apps.state.apps["web"]

    def instances(self, *states):
        live = self.app.instances.values() if "web" in self.apps.state.apps else ()
        return [each for each in live if not states or each.state in states]

    def machines(self):
        return sorted(each.job.machine for each in self.instances("healthy"))

    def versions(self):
        return [each.version for each in self.instances()]


def running(more="", machines=(("a", 4), ("b", 4), ("c", 4)), **options):
    pool = Harness(machines)
    pool.apply(more, **options)
    pool.run(7)
    pool.watch()
    return pool


def is_new(instance):
    return instance.version > 1
