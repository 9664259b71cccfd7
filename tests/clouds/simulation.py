"""The cloud service's core beside the scheduler's, with no I/O. The test plays the providers and the VMs."""

import itertools
from dataclasses import dataclass
from unittest import mock

from roost.events import models as ev
from roost.events.commits import Batch, Cursor
from roost.protocol.calls import Caller
from roost.protocol.orders import VM_ATTRIBUTE, Heartbeat
from roost.services.cloud import catalogue
from roost.services.cloud.core import Configure, Core, NextStep, StepTaken
from roost.services.cloud.driver_results import CloudError, Found
from roost.services.cloud.provisioner import AskPrices, Create, Destroy, Look, Terms
from roost.services.model.settings.clouds import CloudSettings
from roost.services.model.world import State
from roost.services.runtime.core import Command, Due, News
from tests.scheduler.simulation import Simulation

SETTLE_S = 30
DEFAULTS = {"driver": "ec2", "region": "r", "image": "ami-1", "max_vms": 3, "cpus": 2, "memory": 1000}
DEFAULTS |= {"idle_timeout": 20, "boot_timeout": 100, "poll": 5, "back_off": 60}


class Crash(Exception):
    pass


@dataclass
class Instance:
    id: str
    vm: str
    offer: ev.Offer | None
    created_at: float
    state: str = "pending"
    is_reclaimed: bool = False


class Provider:
    """`faults` are met by the next calls of each kind: an error before the work, or after it if in a list."""

    def __init__(self, pool, repeats_safely):
        self.pool, self.repeats_safely = pool, repeats_safely
        self.instances, self.calls, self.spot_prices = {}, [], []
        self.faults = {Create: [], Destroy: [], Look: [], AskPrices: []}
        self.lag_s, self.boot_s, self.joins = 0, 3, True
        self.real_offer = lambda offer: offer
        self.live_attributes = {}

    def live(self):
        return [each for each in self.instances.values() if each.state != "gone"]

    def take(self, step):
        self.calls.append(step)
        fault = self.faults[type(step)].pop(0) if self.faults[type(step)] else None
        if isinstance(fault, Exception):
            raise fault
        answer = self._do(step)
        if fault:
            raise fault[0]
        return answer

    def _do(self, step):
        visible = [each for each in self.instances.values() if self.pool.now >= each.created_at + self.lag_s]
        match step:
            case Look():
                return [
                    Found(each.vm, each.id, each.state, "so it says", each.is_reclaimed) for each in visible
                ]
            case Destroy():
                for each in visible:
                    each.state = "gone" if each.id == step.provider_id else each.state
            case AskPrices():
                return self.spot_prices
            case Create(vm):
                same = [each for each in self.instances.values() if each.vm == vm.id and self.repeats_safely]
                return same[0].id if same else self.add(vm.id, self.real_offer(vm.expected.offer)).id
        return None

    def add(self, vm, offer=None):
        instance = Instance(f"i-{len(self.instances)}", vm, offer, self.pool.now)
        return self.instances.setdefault(instance.id, instance)


class CloudPool(Simulation):
    def __init__(self, seed=0, machines=(), scheduler=None, repeats_safely=True, **clouds):
        super().__init__(seed, machines, **(scheduler or {}))
        self._salts = (f"{number:04x}" for number in itertools.count())
        self.tables = clouds or {"west": {}}
        self.providers = {name: Provider(self, repeats_safely) for name in self.tables}
        self.provider = next(iter(self.providers.values()))
        self.restart_cloud()

    def restart_cloud(self):
        state = State()
        for _, at, events in self.log:
            for event in events:
                state.apply(event, at)
        self.cloud, self._read = Core(state, self.settings, self._salts.__next__), len(self.log)
        self._has_news = True
        for name, table in self.tables.items():
            named = {} if "types" in table else {"type": "small"}
            settings = cloud_settings(**DEFAULTS | named | table)
            terms = Terms(settings, self.providers[name].repeats_safely, SETTLE_S)
            types = catalogue.vm_types(name, settings, "domain", False)
            self.decide(Configure(name, types, terms))

    def decide(self, given):
        decision = self.cloud.handle(given, self.now)
        self.commit(decision.events)
        return decision

    def commit(self, events, writer="cloud"):
        if events:
            self.log.append((writer, self.now, events))
            self.record(self.core.observe([Batch(writer, 1, events, Cursor(at=self.now))], self.now))

    def ask(self, request, user="admin", call_id=None):
        self.calls += 1
        self._catch_up()
        caller = Caller(user, call_id or str(self.calls), is_administrator=user == "admin")
        return self.decide(Command(request, caller)).outcome["vms"]

    def run(self, seconds=1):
        """The service reviews only when it has news or said that it would, as in its shell."""
        for _ in range(seconds):
            self._boot()
            self.record(self.core.tick(self._silence_s, self.now))
            try:
                while self._catch_up() or self.now >= self.cloud.due or self._has_news:
                    self._has_news = False
                    self.decide(Due())
                    self._tend()
                self._tend()
            except Crash:
                self.restart_cloud()
            self.now += 1

    def finish_jobs(self):
        for job in self.running():
            self.exit(job)

    def vms(self, cloud=None):
        return [vm for vm in self.cloud.fleet.vms.values() if cloud in (None, vm.asked.cloud)]

    def requested(self):
        return [(event.cloud, event.vm_type) for event in self.events(ev.VmRequested)]

    def endings(self):
        return [event.cause for event in self.events(ev.VmEnded)]

    def instance_of(self, vm):
        return next(each for p in self.providers.values() for each in p.live() if each.vm == vm)

    def _catch_up(self):
        unread, self._read = self.log[self._read :], len(self.log)
        others = [
            Batch(writer, 1, events, Cursor(at=at)) for writer, at, events in unread if writer != "cloud"
        ]
        self.decide(News(others))
        self._has_news |= bool(unread)
        return bool(unread)

    def _tend(self):
        for name, provisioner in self.cloud.provisioners.items():
            while True:
                [step] = self.decide(NextStep(name)).effects or [None]
                if step is None:
                    assert provisioner.next_due(self.now) > self.now
                    break
                self._has_news |= isinstance(step, AskPrices)
                self.decide(StepTaken(name, step, self._take(self.providers[name], step)))

    def _take(self, provider, step):
        try:
            return provider.take(step)
        except CloudError as error:
            return error

    def _boot(self):
        for provider in self.providers.values():
            for each in provider.live():
                if each.state == "pending" and self.now >= each.created_at + provider.boot_s:
                    each.state = "running"
                if each.state == "running" and provider.joins and each.offer:
                    own = each.offer.attributes | {"Machine": each.vm, VM_ATTRIBUTE: each.vm}
                    offer = each.offer.model_copy(update={"attributes": own})
                    beat = Heartbeat(
                        machine=each.vm, offer=offer, runs=[], live_attributes=provider.live_attributes
                    )
                    self.record(answer := self.core.heartbeat(beat, self.now))
                    if any(getattr(order, "stop", False) for _, order in answer.effects):
                        each.state = "stopped"
                        self.record(self.core.heartbeat(beat.model_copy(update={"stopping": True}), self.now))

    def _silence_s(self, machine):
        dead = (
            each for p in self.providers.values() for each in p.instances.values() if each.state != "running"
        )
        return 9 if machine in (each.vm for each in dead) else 0


def cloud_settings(**table):
    """As if the driver's package were installed."""
    with mock.patch("importlib.util.find_spec"):
        return CloudSettings(**table)
