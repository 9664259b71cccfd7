"""The cloud service without its I/O. Its effects are the steps to take with a provider."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.events.commits import Batch
from roost.protocol.calls import Caller
from roost.services.cloud import steering
from roost.services.cloud.driver_results import CloudError
from roost.services.cloud.planning import Plan, Planner
from roost.services.cloud.provisioner import (
    PRICES_LAST_S,
    AskPrices,
    Create,
    Destroy,
    Look,
    Provisioner,
    Step,
    Terms,
)
from roost.services.cloud.steering import Command
from roost.services.model.fleet import Vm
from roost.services.model.run import Machine
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.world import State, World
from roost.services.runtime import core
from roost.services.runtime.core import Decision, answered

PRICES_PATIENCE_S = 10.0
WORKER_PATIENCE_S = 5.0


class Configure(NamedTuple):
    cloud: str
    types: list[ev.VmType]
    terms: Terms
    is_changed: bool = False


class Remove(NamedTuple):
    """Its VMs retire under the `terms` that it had. With none, they cannot be reached."""

    cloud: str
    terms: Terms | None


class NextStep(NamedTuple):
    """The effect is the step, if there is one."""

    cloud: str


class StepTaken(NamedTuple):
    cloud: str
    step: Step
    result: Any
    """What the driver returned, or its `CloudError`."""


class WindDown(NamedTuple):
    """The pool is stopping."""

    kill: bool


class Core(core.Core[State]):
    """Make it only from a state that has reached the end of the log."""

    def __init__(self, state: State, settings: SchedulerSettings, salt: Callable[[], str]) -> None:
        super().__init__(state)
        self.fleet, self._pool = state.fleet, state.pool
        self._planner = Planner(World.of(state, settings))
        self._salt = salt
        self.provisioners: dict[str, Provisioner] = {}
        self._due = math.inf
        self.is_closing = False
        # Not in the log, so a new service gives each VM its whole `idle_timeout`.
        self._idle_since: dict[str, float] = {}
        self._empty_since: dict[str, float] = {}

    @property
    def due(self) -> float:
        return self._due

    def handle(self, given: object, now: float) -> Decision:
        match given:
            case Configure():
                return self._configure(*given, now)
            case Remove():
                return self._remove(*given, now)
            case NextStep(name):
                decision = self._decided(self.provisioners[name].request(self._salt, now))
                if (step := self.provisioners[name].next_step(now)) is not None:
                    decision.effects.append(step)
                return decision
            case StepTaken(name, step, result):
                return self._decided(_judge(self.provisioners[name], step, result, now))
            case WindDown(kill):
                return self._wind_down(kill, now)
        return super().handle(given, now)

    def _configure(
        self, name: str, types: list[ev.VmType], terms: Terms, is_changed: bool, now: float
    ) -> Decision:
        settings, known = terms.settings, self.fleet.clouds.get(name)
        wanted = ev.CloudConfigured(
            occurred_at=known.config.occurred_at if known else now,
            cloud=name,
            driver=settings.driver,
            tag=known.config.tag if known else "".join(self._salt() for _ in range(5)),
            priority=settings.priority,
            aliases=settings.aliases,
            max_vms=settings.max_vms,
            max_cpus=settings.max_cpus,
            max_memory_mb=settings.max_memory,
            boot_after_s=float(settings.boot_after),
            vm_types=types,
        )
        # New settings end the back-offs, also where the event shows no difference, as for a new password.
        is_same = known and known.config == wanted and not known.is_removed and not is_changed
        decision = self._decided([] if is_same else [wanted.model_copy(update={"occurred_at": now})])
        self.provisioners[name] = Provisioner(self.fleet.clouds[name], self._pool, terms, now)
        return decision

    def _remove(self, name: str, terms: Terms | None, now: float) -> Decision:
        cloud = self.fleet.clouds[name]
        decision = self._decided([] if cloud.is_removed else [ev.CloudRemoved(occurred_at=now, cloud=name)])
        if terms:
            self.provisioners[name] = Provisioner(cloud, self._pool, terms, now)
        return decision

    def observe(self, batches: Iterable[Batch], now: float) -> Decision:
        for batch in batches:
            for event in batch.events:
                self.state.apply(event, batch.end.at)
                if isinstance(event, ev.JobMatched | ev.MachineAbsent) and (
                    provisioner := self._provisioner_of(event.machine)
                ):
                    if isinstance(event, ev.MachineAbsent):
                        provisioner.look_soon(now)
                    else:
                        # Its runs may come and go between two reviews.
                        self._idle_since.pop(event.machine, None)
                        provisioner.have_worked.add(event.machine)
        return Decision()

    def _carry_out(self, request: Command, caller: Caller, now: float) -> Decision:
        caller.require_administrator()
        decision = self._decided(steering.carry_out(self.fleet, self._pool, request, caller.user, now))
        of_vms = [event for event in decision.events if isinstance(event, ev.VmEvent)]
        outcome = {"vms": list({event.vm: None for event in of_vms})}
        for provisioner in filter(None, map(self.provisioners.get, {event.cloud for event in of_vms})):
            provisioner.look_soon(now)
        name = request.subject.removeprefix("roost.").replace(".", " ")
        return self._decided([answered(caller, name, outcome, now)], decision=decision)

    def go_on(self, now: float) -> Decision:
        return self._decided(self._review(now))

    def _review(self, now: float) -> Iterator[ev.Event]:
        """Compare the VMs that there are with those that the queue needs."""
        self._due = math.inf
        for vm in list(self.fleet.vms.values()):
            yield from self._advance(vm, now)
        for cloud in self.fleet.clouds.values():
            yield from steering.retire_excess(cloud, self._pool, BY_POOL, now)
        plan = Plan() if self.is_closing else self._planner.plan(now)
        self._wish(plan, now)
        for clocks in (self._idle_since, self._empty_since):
            for ended in clocks.keys() - self.fleet.vms.keys():
                del clocks[ended]
        for vm in list(self.fleet.vms.values()):
            yield from self._retire_if_idle(vm, plan, now)

    def _wind_down(self, kill: bool, now: float) -> Decision:
        self.is_closing = True
        for provisioner in self.provisioners.values():
            provisioner.wishes.clear()
        how: steering.How = "kill" if kill else "evict"
        return self._decided(
            event
            for vm in self.vms_to_wind_down()
            for event in steering.end(vm, how, "the pool was stopped", BY_POOL, now)
        )

    def vms_to_wind_down(self) -> list[Vm]:
        provisioners = (each for each in self.provisioners.values() if not each.settings.keep_on_down)
        return [vm for provisioner in provisioners for vm in provisioner.cloud.vms.values()]

    def _provisioner_of(self, machine: str) -> Provisioner | None:
        return self.provisioners.get(vm.asked.cloud) if (vm := self.fleet.vms.get(machine)) else None

    def _advance(self, vm: Vm, now: float) -> Iterator[ev.Event]:
        provisioner, machine = self._provisioner_of(vm.id), self._pool.machines.get(vm.id)
        if provisioner is None or vm.destroying:
            return
        if machine and vm.provider_id and not vm.has_joined:
            cloud, kind = provisioner.cloud, provisioner.cloud.vm_type(vm.asked.vm_type)
            is_news = kind and kind.name not in cloud.learned and vm.expected is cloud.machine(kind)
            yield ev.VmJoined(
                occurred_at=now,
                cloud=cloud.name,
                vm=vm.id,
                disk_kb=machine.offer.disk_kb,
                offer=machine.offer if is_news and machine.absent_reason is None else None,
            )
        timeout_s = provisioner.settings.boot_timeout
        if vm.retiring:
            if machine is None or self._has_finished(machine, now):
                yield provisioner.destroy(vm, "retired", vm.retiring.reason, now, vm.retiring.by)
        elif machine is None and not self._is_before(vm.asked.occurred_at + timeout_s, now):
            has_booted = provisioner.states.get(vm.id) == "running"
            reason = f"it did not {'join' if has_booted else 'boot'} within {timeout_s:g} s"
            yield from provisioner.back_off(vm, "image" if has_booted else "cloud", f"{vm.id}: {reason}", now)
            yield provisioner.destroy(vm, "never_joined" if has_booted else "never_booted", reason, now)

    def _has_finished(self, machine: Machine, now: float) -> bool:
        """Only the scheduler's drain says that no run is on its way there. The worker then ends by itself."""
        if machine.all_runs():
            return False
        if machine.absent_reason or not machine.drain_reason:
            return bool(machine.absent_reason)
        return not self._is_before(self._empty_since.setdefault(machine.name, now) + WORKER_PATIENCE_S, now)

    def _wish(self, plan: Plan, now: float) -> None:
        """A choice by price waits a moment for the prices."""
        self._is_before(plan.due, now)
        awaits_prices = False
        for name in {cloud for cloud, _ in plan.considered} & self.provisioners.keys():
            provisioner = self.provisioners[name]
            for back_off in provisioner.cloud.back_offs.values():
                self._is_before(back_off.until, now)
            self._is_before(provisioner.priced_at + PRICES_LAST_S, now)
            if provisioner.prices_are_old(now) and not provisioner.cloud.disabled:
                provisioner.prices_wanted_at = provisioner.prices_wanted_at or now
                awaits_prices |= self._is_before(provisioner.prices_wanted_at + PRICES_PATIENCE_S, now)
        for name, provisioner in self.provisioners.items():
            provisioner.wishes = deque(() if awaits_prices else plan.wishes.get(name, ()))

    def _retire_if_idle(self, vm: Vm, plan: Plan, now: float) -> Iterator[ev.Event]:
        provisioner, machine = self._provisioner_of(vm.id), self._pool.machines.get(vm.id)
        is_needed = vm.id in plan.needed
        if provisioner is None or vm.is_leaving or (machine.all_runs() if machine else is_needed):
            self._idle_since.pop(vm.id, None)
            return
        timeout_s = provisioner.settings.idle_timeout
        if is_needed:
            # A parallel job may wait for its other VMs. But a plan sees no live attributes, so may err.
            timeout_s += provisioner.settings.boot_timeout
        if not self._is_before(self._idle_since.setdefault(vm.id, now) + timeout_s, now):
            reason = f"it was idle for {timeout_s:g} s" if machine else "no job needs it any more"
        elif machine and not is_needed and vm.asked.cloud in plan.starved:
            reason = "it is idle, and jobs that it cannot run wait for its place in the quota"
        else:
            return
        if machine and machine.absent_reason:
            reason = machine.absent_reason
        if machine and vm.id not in provisioner.have_worked:
            # Its successor would fare no better.
            if machine.absent_reason:
                yield from provisioner.back_off(vm, "image", f"{vm.id} ran no job: {reason}", now)
            elif is_needed or (vm.asked.cloud, vm.asked.vm_type) in plan.considered:
                yield from provisioner.back_off(
                    vm, "type", f"{vm.id} took none of the jobs that fit its type", now
                )
        yield from steering.end(vm, "retire", reason, BY_POOL, now)

    def _is_before(self, moment: float, now: float) -> bool:
        """If so, there will be a review then."""
        if now < moment:
            self._due = min(self._due, moment)
        return now < moment


def _judge(provisioner: Provisioner, step: Step, result: Any, now: float) -> Iterable[ev.Event]:
    if isinstance(result, CloudError):
        return provisioner.failed(step, result, now)
    match step:
        case Look():
            return provisioner.listed(step, result, now)
        case Destroy():
            return provisioner.destroyed(step, now)
        case AskPrices():
            return provisioner.priced(result, now)
        case Create(vm):
            return provisioner.created(vm, result, now)
