"""One cloud's dealings with its provider: what to ask next, and what each answer means.

A VM is in the log before the provider hears of it, and bears the cloud's tag from its first moment. So after
a crash, or a call with no answer, the provider's list says whether it exists. The list may lag, so absence
from it proves nothing until `settle_s` has passed; and after any doubt it is watched for a while longer,
since whatever shows up then with our tag is a stray. One call is under way at a time. Nothing here is in the
log: a new service doubts every VM that was requested and not started.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from roost.events import models as ev
from roost.events.actors import BY_POOL
from roost.services.cloud.driver_results import Blame, CloudError, Found, Price
from roost.services.cloud.planning import Wish
from roost.services.model.fleet import Cloud, Scope, Vm
from roost.services.model.pool import Pool
from roost.services.model.settings.clouds import CloudSettings

PRICES_LAST_S = 300
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 60.0
MAX_DOUBLINGS, MAX_PAID_DOUBLINGS = 5, 40
LONGEST_BACK_OFF_S = 100 * 365 * 86400
ASK_AGAIN_POLLS = 3
# Scratch space beyond this is a guess, and is not recorded.
MAX_KNOWN_DISK_KB = 2**40


class Terms(NamedTuple):
    settings: CloudSettings
    repeats_safely: bool
    settle_s: float


class Create(NamedTuple):
    vm: Vm


class Destroy(NamedTuple):
    vm: str
    provider_id: str


class Look(NamedTuple):
    at: float


class AskPrices(NamedTuple):
    types: list[str]


Step = Create | Destroy | Look | AskPrices


class _Attempt(NamedTuple):
    at: float
    was_accepted: bool


class Provisioner:
    """Each event that it yields must be applied before the next is asked for."""

    def __init__(self, cloud: Cloud, pool: Pool, terms: Terms, now: float) -> None:
        self.cloud, self.settings = cloud, terms.settings
        self._pool, self._terms = pool, terms
        self.wishes: deque[Wish] = deque()
        self.prices_wanted_at: float | None = None
        self.priced_at = -math.inf
        # The provider's last word on each VM, and the VMs that have had a run.
        self.states: dict[str, str] = {}
        self.have_worked = set(cloud.vms)
        self._looked_at: float | None = None
        self._look_at: float = now
        self._watch_until = self._paused_until = 0.0
        # Calls of each kind that have failed in a row. A provider throttles each kind apart.
        self._failures: Counter[type] = Counter()
        self._doubted = {vm.id: now for vm in cloud.vms.values() if vm.provider_id is None}
        self._to_create: dict[str, None] = {}
        self._destroys: dict[str, _Attempt] = {}
        self._strays: dict[str, str] = {}

    def next_step(self, now: float) -> Step | None:
        if now < self._paused_until:
            return None
        if destroy := self._to_destroy():
            return destroy
        if now >= self._look_at:
            return Look(now)
        if self.wants_prices(now):
            kinds = self.settings.vm_types().values()
            return AskPrices(sorted({str(kind.type) for kind in kinds if kind.spot}))
        for vm in map(self.cloud.vms.get, self._to_create):
            if vm and not vm.is_leaving:
                return Create(vm)
        return Look(now) if self.wishes and self._looked_at is None else None

    def next_due(self, now: float) -> float:
        return self._paused_until if now < self._paused_until else self._look_at

    def request(self, salt: Callable[[], str], now: float) -> Iterator[ev.Event]:
        """One VM at a time, so that a refusal costs one, and a plan that has changed costs none."""
        cloud = self.cloud
        while self.wishes and now >= self._paused_until and self.next_step(now) is None:
            wish = self.wishes.popleft()
            if (kind := cloud.vm_type(wish.vm_type)) and not cloud.is_removed and not cloud.limit(kind, now):
                if self._is_on_trial(kind.image):
                    continue
                # The salt keeps names apart even if the log loses its end.
                vm, offer = f"{cloud.name}-{cloud.requested + 1}-{salt()}", cloud.machine(kind).offer
                self._to_create[vm] = None
                self.look_by(now + self.settings.poll_s)
                yield ev.VmRequested(
                    occurred_at=now,
                    cloud=cloud.name,
                    vm=vm,
                    vm_type=kind.name,
                    image=kind.image,
                    spot=kind.spot,
                    price=cloud.price(kind),
                    cpus=offer.cpus,
                    memory_mb=offer.memory_mb,
                    disk_kb=offer.disk_kb if offer.disk_kb < MAX_KNOWN_DISK_KB else None,
                    gpus=len(offer.gpus),
                    reason=wish.reason,
                )

    def _is_on_trial(self, image: str | None) -> bool:
        """An image that has failed gets one VM at a time, until one joins."""
        if not image or Scope(image=image) not in self.cloud.failures:
            return False
        return any(vm.is_coming and vm.asked.image == image for vm in self.cloud.vms.values())

    def look_by(self, at: float) -> None:
        self._look_at = min(self._look_at, at)

    def look_soon(self, now: float) -> None:
        self.look_by(now + self.settings.poll_s / 10)

    def prices_are_old(self, now: float) -> bool:
        return now >= self.priced_at + PRICES_LAST_S and any(kind.spot for kind in self.cloud.config.vm_types)

    def wants_prices(self, now: float) -> bool:
        has_spot = any(vm.asked.spot for vm in self.cloud.vms.values())
        return self.prices_are_old(now) and (has_spot or self.prices_wanted_at is not None)

    def created(self, vm: Vm, provider_id: str, now: float) -> Iterator[ev.Event]:
        self._failures[Create] = 0
        self._to_create.pop(vm.id, None)
        self._doubted.pop(vm.id, None)
        if vm.id in self.cloud.vms:
            yield ev.VmStarted(occurred_at=now, cloud=self.cloud.name, vm=vm.id, provider_id=provider_id)
        else:
            self._strays[provider_id] = vm.id

    def destroyed(self, step: Destroy, now: float) -> Iterator[ev.Event]:
        self._failures[Destroy], self._destroys[step.provider_id] = 0, _Attempt(now, was_accepted=True)
        self.look_soon(now)
        if self._strays.pop(step.provider_id, None):
            yield ev.StrayDestroyed(
                occurred_at=now, cloud=self.cloud.name, vm=step.vm, provider_id=step.provider_id
            )

    def priced(self, history: list[Price], now: float) -> Iterator[ev.Event]:
        """The dearest zone's, since the provider chooses the zone."""
        self.priced_at, self.prices_wanted_at = now, None
        latest = {(each.type, each.zone): each.price for each in sorted(history, key=lambda each: each.at)}
        changed = {}
        for name, kind in self.settings.vm_types().items():
            prices = [price for (own, _), price in latest.items() if own == kind.type and kind.spot]
            if prices and max(prices) != self.cloud.prices.get(name):
                changed[name] = max(prices)
        if changed:
            yield ev.CloudPriced(occurred_at=now, cloud=self.cloud.name, prices=changed)

    def failed(self, step: Step, error: CloudError, now: float) -> Iterator[ev.Event]:
        is_refusal = error.fault not in ("throttled", "doubt")
        if isinstance(step, AskPrices):
            self.priced_at, self.prices_wanted_at = now, None
            return
        if not (is_refusal and isinstance(step, Create)):
            pause_s = FIRST_PAUSE_S * 2 ** min(self._failures[type(step)], 10)
            self._paused_until = now + min(LONGEST_PAUSE_S, pause_s)
            self._failures[type(step)] += 1
        if error.fault == "throttled":
            return
        if isinstance(step, Look):
            self._looked_at, self._look_at = None, now if self._has_reason_to_look(now) else math.inf
            yield from self.back_off(None, "cloud", f"its VMs cannot be listed: {error}", now)
        elif isinstance(step, Destroy):
            # It waits some polls, so that one VM that cannot be destroyed holds up nothing else.
            self._destroys[step.provider_id] = _Attempt(now, was_accepted=False)
            self._strays.pop(step.provider_id, None)
            self._watch(now)
        elif step.vm.id in self.cloud.vms:
            del self._to_create[step.vm.id]
            self._watch(now)
            yield from self.back_off(
                step.vm, "cloud" if error.fault == "doubt" else error.fault, str(error), now
            )
            if not is_refusal:
                self._doubted[step.vm.id] = now
                self.look_soon(now)
            elif step.vm.id in self._doubted:
                # This refusal says nothing of the request before it.
                yield self.destroy(step.vm, "refused", str(error), now)
            else:
                yield self._end(step.vm, "refused", str(error), now)

    def listed(self, step: Look, found: list[Found], now: float) -> Iterator[ev.Event]:
        self._failures[Look], self._looked_at = 0, now
        # Of two VMs with one name, the live one is adopted.
        for each in sorted(found, key=lambda each: each.state not in ("pending", "running")):
            vm = self.cloud.vms.get(each.vm)
            if vm and vm.provider_id is None:
                yield from self.created(vm, each.provider_id, now)
            elif (not vm or vm.provider_id != each.provider_id) and each.state not in ("going", "gone"):
                self._watch(now)
                if self._may_ask_again(each.provider_id, now):
                    self._strays[each.provider_id] = each.vm
        by_id = {each.provider_id: each for each in found}
        for vm in list(self.cloud.vms.values()):
            if vm.provider_id is None:
                yield from self._never_seen(vm, step.at, now)
            elif vm.provider_id in by_id:
                yield from self._seen(vm, by_id[vm.provider_id], now)
            else:
                yield from self._not_seen(vm, step.at, now)
        self._tidy(by_id)
        self._look_at = now + self.settings.poll_s if self._has_reason_to_look(now) else math.inf

    def destroy(self, vm: Vm, cause: ev.VmEnd, reason: str, now: float, by: str = BY_POOL) -> ev.VmDestroying:
        self.look_soon(now)
        return ev.VmDestroying(
            occurred_at=now, cloud=self.cloud.name, vm=vm.id, cause=cause, reason=reason, by=by
        )

    def back_off(self, vm: Vm | None, blame: Blame, reason: str, now: float) -> Iterator[ev.Event]:
        """VMs that fail together count once. Where each try is paid for, the pauses grow without end."""
        scope = Scope()
        if vm and blame != "cloud":
            scope = Scope(image=vm.asked.image) if blame == "image" else Scope(vm_type=vm.asked.vm_type)
        if scope not in self.cloud.back_offs or self.cloud.back_offs[scope].until <= now:
            failures = self.cloud.failures.get(scope, 0)
            was_paid_for = blame == "image" and bool(vm and vm.provider_id)
            if vm and vm.has_joined and vm.id not in self.have_worked:
                failures, was_paid_for = max(failures, vm.earlier_failures.get(scope, 0)), True
            doublings = min(failures, MAX_PAID_DOUBLINGS if was_paid_for else MAX_DOUBLINGS)
            pause_s = min(self.settings.back_off * 2**doublings, LONGEST_BACK_OFF_S)
            yield ev.CloudBackedOff(
                occurred_at=now,
                cloud=self.cloud.name,
                **scope._asdict(),
                until=now + pause_s,
                failures=failures + 1,
                reason=reason,
            )

    def _seen(self, vm: Vm, found: Found, now: float) -> Iterator[ev.Event]:
        self.states[vm.id] = found.state
        if found.state not in ("pending", "running") and not vm.destroying:
            yield from self._lose(vm, found, now)
        if not vm.destroying:
            return
        machine = self._pool.machines.get(vm.id)
        # On its way out, a worker may still checkpoint its runs.
        if found.state == "gone" or (found.state == "going" and not (machine and machine.all_runs())):
            if found.state == "going":
                self._watch(now)
            yield self._end(vm, vm.destroying.cause, vm.destroying.reason, now)
        elif found.state != "going" and self._may_ask_again(found.provider_id, now):
            self._destroys.pop(found.provider_id, None)

    def _not_seen(self, vm: Vm, asked_at: float, now: float) -> Iterator[ev.Event]:
        """Part of a cloud may be down and left out of the list, so it is destroyed by its id all the same."""
        assert vm.provider_id and vm.started_at is not None
        is_settled = asked_at >= vm.started_at + self._terms.settle_s
        machine, attempt = self._pool.machines.get(vm.id), self._destroys.get(vm.provider_id)
        if not vm.destroying:
            if is_settled and (machine is None or machine.absent_reason is not None):
                yield from self._lose(
                    vm, Found(vm.id, vm.provider_id, "gone", "the provider no longer has it"), now
                )
        elif attempt and attempt.was_accepted and (is_settled or vm.id in self.states):
            self._watch(now)
            yield self._end(vm, vm.destroying.cause, vm.destroying.reason, now)
        elif self._may_ask_again(vm.provider_id, now):
            self._destroys.pop(vm.provider_id, None)

    def _never_seen(self, vm: Vm, asked_at: float, now: float) -> Iterator[ev.Event]:
        is_settled = vm.id not in self._doubted or asked_at >= self._doubted[vm.id] + self._terms.settle_s
        if vm.destroying:
            if is_settled:
                self._watch(now)
                yield self._end(vm, vm.destroying.cause, vm.destroying.reason, now)
        elif self._terms.repeats_safely and self.cloud.vm_type(vm.asked.vm_type):
            self._to_create[vm.id] = None
        elif is_settled and vm.id not in self._to_create:
            self._watch(now)
            yield self._end(vm, "never_booted", "the request for it was lost", now)

    def _lose(self, vm: Vm, found: Found, now: float) -> Iterator[ev.Event]:
        """It has ended without our asking."""
        machine = self._pool.machines.get(vm.id)
        if vm.retiring and not (machine and machine.all_runs()):
            yield self.destroy(vm, "retired", vm.retiring.reason, now, vm.retiring.by)
            return
        cause: ev.VmEnd = "lost" if vm.has_joined else "never_booted" if found.blame else "never_joined"
        if found.is_reclaimed:
            yield from self.back_off(vm, "type", f"{vm.id} was reclaimed", now)
        elif not vm.is_leaving and not (vm.has_joined and vm.id in self.have_worked):
            when = "before it ran a job" if vm.has_joined else "before it joined"
            yield from self.back_off(vm, found.blame or "image", f"{vm.id} ended {when}: {found.reason}", now)
        reason = f"the provider reclaimed it: {found.reason}" if found.is_reclaimed else found.reason
        yield self.destroy(vm, "reclaimed" if found.is_reclaimed else cause, reason, now)

    def _end(self, vm: Vm, cause: ev.VmEnd, reason: str, now: float) -> ev.VmEnded:
        return ev.VmEnded(occurred_at=now, cloud=self.cloud.name, vm=vm.id, cause=cause, reason=reason)

    def _to_destroy(self) -> Destroy | None:
        for vm in self.cloud.vms.values():
            if vm.destroying and vm.provider_id and vm.provider_id not in self._destroys:
                return Destroy(vm.id, vm.provider_id)
        return next((Destroy(vm, provider_id) for provider_id, vm in self._strays.items()), None)

    def _may_ask_again(self, provider_id: str, now: float) -> bool:
        last = self._destroys.get(provider_id)
        return last is None or now >= last.at + ASK_AGAIN_POLLS * self.settings.poll_s

    def _watch(self, now: float) -> None:
        self._watch_until = now + 2 * self._terms.settle_s
        self.look_by(now + self.settings.poll_s)

    def _has_reason_to_look(self, now: float) -> bool:
        return bool(self.cloud.vms or self._strays) or now < self._watch_until

    def _tidy(self, listed: dict[str, Found]) -> None:
        live = self.cloud.vms
        known = listed.keys() | {vm.provider_id for vm in live.values()}
        self._destroys = {each: last for each, last in self._destroys.items() if each in known}
        self._doubted = {vm: at for vm, at in self._doubted.items() if vm in live}
        self._to_create = {vm: None for vm in self._to_create if vm in live}
        self.states = {vm: state for vm, state in self.states.items() if vm in live}
        self.have_worked &= live.keys()
