"""A pretended provider, whose VMs become workers, and the referee's rules for them."""

from types import SimpleNamespace

from roost.events import models as ev
from roost.services.cloud.driver_results import CloudError, Found
from roost.services.cloud.drivers import Driver
from roost.services.cloud.shell import Cloud
from tests.simulator.kernel import START

NAME = "sky"
MAX_VMS, VM_CPUS = 2, 2
SETTLE_S, BOOT_TIMEOUT_S = 2.0, 10
# A `local` cloud needs no tokens, which are the supervisor's to give.
SETTINGS = {"driver": "local", "max_vms": MAX_VMS, "cpus": VM_CPUS, "memory": 1024, "disk": 1024}
SETTINGS |= {
    "boot_timeout": BOOT_TIMEOUT_S,
    "idle_timeout": 1,
    "back_off": 0.5,
    "worker": {"shared_files": False},
}
MOST_FAILURES = 3


class Provider:
    """Its list lags, and some of its calls fail, before or after they have had their effect."""

    def __init__(self, pool):
        self._pool, self._kernel, self._random = pool, pool.kernel, pool.kernel.random
        self._failures_left = MOST_FAILURES
        self.vms = {}
        self.driver = _driver_of(self, repeats_safely=self._random.random() < 0.5)

    def named(self, name):
        return [vm for vm in self.vms.values() if vm.name == name]

    def create(self, launch):
        failure = self._failure("refused", "throttled", "lost request", "lost answer", "no boot", "reclaim")
        if failure in ("refused", "throttled", "lost request"):
            raise CloudError({"refused": "type", "lost request": "doubt"}.get(failure, failure), failure)
        is_repeat = self.driver.repeats_safely and self.named(launch.vm)
        vm = is_repeat[0] if is_repeat else self._start(launch, failure)
        if failure == "lost answer":
            raise CloudError("doubt", failure)
        return vm.id

    def find(self):
        if failure := self._failure("no list", odds=0.1):
            raise CloudError("doubt", failure)
        listed = (vm for vm in self.vms.values() if vm.state != "gone" and vm.listed_at <= self._kernel.now)
        return [Found(vm.name, vm.id, vm.state, "it is off", vm.is_reclaimed) for vm in listed]

    def destroy(self, provider_id):
        failure = self._failure("lost request", "lost answer")
        if failure != "lost request":
            self._power_off(self.vms[provider_id], "gone")
        if failure:
            raise CloudError("doubt", failure)

    def _failure(self, *kinds, odds=1):
        scenario = self._pool.scenario
        kinds = [kind for kind in kinds if kind in scenario.cloud_failures]
        if kinds and self._failures_left and self._random.random() < odds * scenario.cloud_failure_share:
            self._failures_left -= 1
            self._kernel.tell(f"FAULT of the provider: {(kind := self._random.choice(kinds))}")
            self._pool.referee.counts[f"provider {kind}"] += 1
            return kind
        return None

    def _start(self, launch, failure):
        self._pool.referee.clouds.created(launch.vm)
        vm = SimpleNamespace(id=f"i-{len(self.vms)}", name=launch.vm, state="pending", is_reclaimed=False)
        vm.listed_at = self._kernel.now + self._random.uniform(0, SETTLE_S * 0.9)
        self.vms[vm.id] = vm
        if failure != "no boot":
            self._kernel.after(boot_s := self._random.uniform(0.1, 1.5), self._boot, vm, launch.worker)
        if failure == "reclaim":
            self._kernel.after(boot_s + self._random.expovariate(2), self._reclaim, vm)
        return vm

    def _boot(self, vm, settings):
        if vm.state == "pending":
            self._kernel.tell(f"{vm.name} boots")
            vm.state = "running"
            self._pool.add_vm(vm.name, settings, on_exit=lambda: self._power_off(vm, "stopped"))

    def _reclaim(self, vm):
        vm.is_reclaimed = True
        self._power_off(vm, "stopped")

    def _power_off(self, vm, state):
        if vm.state == "running":
            self._pool.remove_vm(vm.name)
        if vm.state not in ("gone", state):
            self._kernel.tell(f"{vm.name} is {state}")
            vm.state = state


class PretendedCloud(Cloud):
    def __init__(self, host, provider):
        super().__init__(host)
        self._provider = provider

    def driver_class(self, name):
        return self._provider.driver


def _driver_of(provider, repeats_safely):
    calls = {name: staticmethod(getattr(provider, name)) for name in ("create", "find", "destroy")}
    return type("Pretended", (Driver,), {"repeats_safely": repeats_safely, "settle_s": SETTLE_S, **calls})


class CloudRules:
    def __init__(self, referee, pool):
        self._referee, self._pool, self._require = referee, pool, referee.kernel.require
        self.live, self._requested, self._absent = set(), {}, set()

    def created(self, name):
        self._require(name in self._requested, f"the provider hears of {name} before the log does")
        self._referee.once("creation of", name)

    def judge(self, event):
        match event:
            case ev.VmRequested():
                self._referee.once("request for", event.vm)
                self._requested[event.vm] = event.occurred_at
                self.live.add(event.vm)
                self._require(len(self.live) <= MAX_VMS, f"{len(self.live)} VMs are over the quota")
            case ev.VmDestroying(cause="retired") if self._is_on(event.vm):
                runs = self._referee.runs_on(event.vm)
                self._require(not runs or event.vm in self._absent, f"{event.vm} retires with a live run")
            case ev.VmDestroying(cause="never_booted" | "never_joined") if "within" in event.reason:
                waited_s = START + self._referee.kernel.now - self._requested[event.vm]
                self._require(
                    waited_s > BOOT_TIMEOUT_S - 0.1, f"{event.vm} is given up after {waited_s:.0f} s"
                )
            case ev.VmEnded():
                self._referee.once("end of", event.vm)
                self._referee.counts[f"vm {event.cause}"] += 1
                self.live.discard(event.vm)
                self._require(not self._is_on(event.vm), f"{event.vm} has ended, and is running")
            case ev.MachineAbsent():
                self._absent.add(event.machine)
            case ev.MachineJoined():
                self._absent.discard(event.machine)

    def _is_on(self, name):
        return any(vm.state == "running" for vm in self._pool.provider.named(name))
