"""The cloud service without its I/O: time and chance are arguments, and decisions come back as events."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from roost.events import models as ev
from roost.events.commits import Batch
from roost.events.facts import BY_POOL
from roost.services.cloud import steering
from roost.services.cloud.planning import Plan, Planner
from roost.services.cloud.steering import Command
from roost.services.cloud.tending import PRICES_LAST_S, Step, Tender, Terms
from roost.services.model.fleet import Vm
from roost.services.model.run import Machine
from roost.services.model.settings.scheduler import SchedulerSettings
from roost.services.model.world import State, World
from roost.services.runtime.answering import Caller

PRICES_PATIENCE_S = 10.0
WORKER_PATIENCE_S = 5.0


class Core:
    """Make it only from a state that has reached the end of the log."""

    def __init__(self, state: State, settings: SchedulerSettings, salt: Callable[[], str]) -> None:
        self.state, self.fleet, self._pool = state, state.fleet, state.pool
        self._planner = Planner(World.of(state, settings))
        self._salt = salt
        self.tenders: dict[str, Tender] = {}
        self.events_applied = 0
        self.due = math.inf
        """When to `review` again, if nothing happens."""
        self.is_closing = False
        # Not in the log, so a new service gives each VM its whole `idle_timeout`.
        self._idle_since: dict[str, float] = {}
        self._empty_since: dict[str, float] = {}

    def configure(
        self, name: str, types: list[ev.VmType], terms: Terms, now: float, is_changed: bool = False
    ) -> list[ev.Event]:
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
        events = self.record([] if is_same else [wanted.model_copy(update={"occurred_at": now})])
        self.tenders[name] = Tender(self.fleet.clouds[name], self._pool, terms, now)
        return events

    def remove(self, name: str, terms: Terms | None, now: float) -> list[ev.Event]:
        """Its VMs retire under the `terms` that it had. With none, they cannot be reached."""
        cloud = self.fleet.clouds[name]
        events = self.record([] if cloud.is_removed else [ev.CloudRemoved(occurred_at=now, cloud=name)])
        if terms:
            self.tenders[name] = Tender(cloud, self._pool, terms, now)
        return events

    def observe(self, batches: Iterable[Batch], now: float) -> None:
        for batch in batches:
            for event in batch.events:
                self.state.apply(event, batch.end.at)
                if isinstance(event, ev.JobMatched | ev.MachineAbsent) and (
                    tender := self._tender_of(event.machine)
                ):
                    if isinstance(event, ev.MachineAbsent):
                        tender.look_soon(now)
                    else:
                        # Its runs may come and go between two reviews.
                        self._idle_since.pop(event.machine, None)
                        tender.have_worked.add(event.machine)

    def command(self, request: Command, caller: Caller, now: float) -> tuple[list[ev.Event], dict[str, Any]]:
        """Carry a command out once. Raises `RefusedError`, having changed nothing, if it is faulty."""
        if (earlier := self.state.answers.to(caller.user, caller.call_id)) is not None:
            return [], earlier
        caller.require_administrator()
        events = self.record(steering.carry_out(self.fleet, self._pool, request, caller.user, now))
        outcome = {"vms": list({event.vm: None for event in events if isinstance(event, ev.VmEvent)})}
        for tender in map(
            self.tenders.get, {event.cloud for event in events if isinstance(event, ev.VmEvent)}
        ):
            if tender:
                tender.look_soon(now)
        answered = ev.CommandAnswered(
            occurred_at=now,
            command_id=caller.call_id,
            command=request.subject.removeprefix("roost.").replace(".", " "),
            by=caller.user,
            outcome=outcome,
        )
        return events + self.record([answered]), outcome

    def review(self, now: float) -> list[ev.Event]:
        """Compare the VMs that there are with those that the queue needs."""
        self.due = math.inf
        events = self.record(
            event for vm in list(self.fleet.vms.values()) for event in self._advance(vm, now)
        )
        for cloud in self.fleet.clouds.values():
            events += self.record(steering.retire_excess(cloud, self._pool, BY_POOL, now))
        plan = Plan() if self.is_closing else self._planner.plan(now)
        self._wish(plan, now)
        for clocks in (self._idle_since, self._empty_since):
            for ended in clocks.keys() - self.fleet.vms.keys():
                del clocks[ended]
        return events + self.record(
            event for vm in list(self.fleet.vms.values()) for event in self._retire_if_idle(vm, plan, now)
        )

    def next_step(self, name: str, now: float) -> tuple[list[ev.Event], Step | None]:
        """The step may be taken only once the log has the events."""
        tender = self.tenders[name]
        return self.record(tender.request(self._salt, now)), tender.next_step(now)

    def wind_down(self, kill: bool, now: float) -> list[ev.Event]:
        """The pool is stopping."""
        self.is_closing = True
        for tender in self.tenders.values():
            tender.wishes.clear()
        how: steering.How = "kill" if kill else "evict"
        return self.record(
            event
            for vm in self.vms_to_wind_down()
            for event in steering.end(vm, how, "the pool was stopped", BY_POOL, now)
        )

    def vms_to_wind_down(self) -> list[Vm]:
        tenders = (each for each in self.tenders.values() if not each.settings.keep_on_down)
        return [vm for tender in tenders for vm in tender.cloud.vms.values()]

    def record(self, decided: Iterable[ev.Event]) -> list[ev.Event]:
        events = []
        for event in decided:
            self.state.apply(event, event.occurred_at)
            self.events_applied += 1
            events.append(event)
        return events

    def _tender_of(self, machine: str) -> Tender | None:
        return self.tenders.get(vm.asked.cloud) if (vm := self.fleet.vms.get(machine)) else None

    def _advance(self, vm: Vm, now: float) -> Iterator[ev.Event]:
        tender, machine = self._tender_of(vm.id), self._pool.machines.get(vm.id)
        if tender is None or vm.destroying:
            return
        if machine and vm.provider_id and not vm.has_joined:
            cloud, kind = tender.cloud, tender.cloud.vm_type(vm.asked.vm_type)
            is_news = kind and kind.name not in cloud.learned and vm.expected is cloud.machine(kind)
            yield ev.VmJoined(
                occurred_at=now,
                cloud=cloud.name,
                vm=vm.id,
                disk_kb=machine.offer.disk_kb,
                offer=machine.offer if is_news and machine.absent_reason is None else None,
            )
        if vm.retiring:
            if machine is None or self._has_finished(machine, now):
                yield tender.destroy(vm, "retired", vm.retiring.reason, now, vm.retiring.by)
        elif machine is None and not self._is_before(
            vm.asked.occurred_at + tender.settings.boot_timeout, now
        ):
            has_booted = tender.states.get(vm.id) == "running"
            reason = (
                f"it did not {'join' if has_booted else 'boot'} within {tender.settings.boot_timeout:g} s"
            )
            yield from tender.back_off(vm, "image" if has_booted else "cloud", f"{vm.id}: {reason}", now)
            yield tender.destroy(vm, "never_joined" if has_booted else "never_booted", reason, now)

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
        for name in {cloud for cloud, _ in plan.considered} & self.tenders.keys():
            tender = self.tenders[name]
            for back_off in tender.cloud.back_offs.values():
                self._is_before(back_off.until, now)
            self._is_before(tender.priced_at + PRICES_LAST_S, now)
            if tender.prices_are_old(now) and not tender.cloud.disabled:
                tender.prices_wanted_at = tender.prices_wanted_at or now
                awaits_prices |= self._is_before(tender.prices_wanted_at + PRICES_PATIENCE_S, now)
        for name, tender in self.tenders.items():
            tender.wishes = deque(() if awaits_prices else plan.wishes.get(name, ()))

    def _retire_if_idle(self, vm: Vm, plan: Plan, now: float) -> Iterator[ev.Event]:
        tender, machine = self._tender_of(vm.id), self._pool.machines.get(vm.id)
        if tender is None or vm.is_leaving or vm.id in plan.needed or (machine and machine.all_runs()):
            self._idle_since.pop(vm.id, None)
            return
        timeout_s = tender.settings.idle_timeout
        if not self._is_before(self._idle_since.setdefault(vm.id, now) + timeout_s, now):
            reason = f"it was idle for {timeout_s:g} s" if machine else "no job needs it any more"
        elif machine and vm.asked.cloud in plan.starved:
            reason = "it is idle, and jobs that it cannot run wait for its place in the quota"
        else:
            return
        if machine and machine.absent_reason:
            reason = machine.absent_reason
        if machine and vm.id not in tender.have_worked:
            # Its successor would fare no better.
            if machine.absent_reason:
                yield from tender.back_off(vm, "image", f"{vm.id} ran no job: {machine.absent_reason}", now)
            elif (vm.asked.cloud, vm.asked.vm_type) in plan.considered:
                yield from tender.back_off(
                    vm, "type", f"{vm.id} took none of the jobs that fit its type", now
                )
        yield from steering.end(vm, "retire", reason, BY_POOL, now)

    def _is_before(self, moment: float, now: float) -> bool:
        """If so, there will be a review then."""
        if now < moment:
            self.due = min(self.due, moment)
        return now < moment
