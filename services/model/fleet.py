"""The clouds and their live VMs, as the cloud service's events leave them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roost.events import models as ev
from roost.protocol.orders import ENDS_ATTRIBUTE, VM_ATTRIBUTE
from roost.services.model.run import Machine

MAX_ENDINGS_KEPT = 2000
# What differs between two VMs of one type.
IDENTITY = ("Machine", "Name", "UtsnameNodename", "FileSystemDomain", VM_ATTRIBUTE, ENDS_ATTRIBUTE)


class Scope(NamedTuple):
    """What a back-off concerns. With neither, it is the whole cloud."""

    vm_type: str | None = None
    image: str | None = None


class Limit(NamedTuple):
    """Why a cloud starts no VM of a type now."""

    name: str
    """`quota`, `back-off`, `price` or `disabled`."""
    reason: str


@dataclass(eq=False)
class Vm:
    asked: ev.VmRequested
    expected: Machine
    """Its machine, until there is one."""
    provider_id: str | None = None
    started_at: float | None = None
    has_joined: bool = False
    retiring: ev.VmRetiring | None = None
    destroying: ev.VmDestroying | None = None
    # Those that its joining ended. They count again if it turns out to run no job.
    earlier_failures: dict[Scope, int] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.asked.vm

    @property
    def is_leaving(self) -> bool:
        return self.retiring is not None or self.destroying is not None

    @property
    def is_coming(self) -> bool:
        return not self.has_joined and not self.is_leaving


@dataclass(eq=False)
class Cloud:
    config: ev.CloudConfigured
    is_removed: bool = False
    disabled: ev.CloudDisabled | None = None
    quota: int | None = None
    vms: dict[str, Vm] = field(default_factory=dict)
    requested: int = 0
    prices: dict[str, float] = field(default_factory=dict)
    back_offs: dict[Scope, ev.CloudBackedOff] = field(default_factory=dict)
    # Back-offs since a VM last joined.
    failures: dict[Scope, int] = field(default_factory=dict)
    # For each type, what its VMs really offered. A wrong guess would start VM after VM for nothing.
    learned: dict[str, ev.Offer] = field(default_factory=dict)
    _machines: dict[str, Machine] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.config.cloud

    @property
    def max_vms(self) -> int:
        return self.config.max_vms if self.quota is None else self.quota

    def vm_type(self, name: str) -> ev.VmType | None:
        return next((kind for kind in self.config.vm_types if kind.name == name), None)

    def price(self, kind: ev.VmType) -> float:
        return self.prices.get(kind.name, kind.price) if kind.spot else kind.price

    def machine(self, kind: ev.VmType) -> Machine:
        """What a new VM of the type would be."""
        if kind.name not in self._machines:
            offer = kind.offer
            if real := self.learned.get(kind.name):
                attributes = {key: value for key, value in real.attributes.items() if key not in IDENTITY}
                attributes |= {key: offer.attributes[key] for key in IDENTITY if key in offer.attributes}
                offer = real.model_copy(update={"attributes": attributes})
            self._machines[kind.name] = Machine(f"a new {kind.name} of {self.name}", offer)
        return self._machines[kind.name]

    def excess(self, offers: list[ev.Offer]) -> str | None:
        """The quota that VMs with these offers would exceed together."""
        config = self.config
        if len(offers) > self.max_vms:
            return f"{self.max_vms} VM(s)"
        if config.max_cpus is not None and sum(offer.cpus for offer in offers) > config.max_cpus:
            return f"{config.max_cpus} cpus"
        if config.max_memory_mb is not None and sum(each.memory_mb for each in offers) > config.max_memory_mb:
            return f"{config.max_memory_mb:,} MB of memory"
        return None

    def offers(self) -> list[ev.Offer]:
        return [vm.expected.offer for vm in self.vms.values()]

    def ban(self, kind: ev.VmType, now: float) -> Limit | None:
        """What forbids a new VM of the type, whatever the quota."""
        if self.disabled:
            why = f": {self.disabled.reason}" if self.disabled.reason else ""
            return Limit("disabled", f"it is disabled{why} (by user {self.disabled.by})")
        for scope in scopes(kind.name, kind.image):
            if (back_off := self.back_offs.get(scope)) and now < back_off.until:
                what = "its image" if scope.image else "the type" if scope.vm_type else "it"
                return Limit(
                    "back-off",
                    f"{what} is backed off for {back_off.until - now:.0f} s more: {back_off.reason}",
                )
        if kind.spot and kind.max_price is not None and self.prices.get(kind.name, 0) > kind.max_price:
            return Limit("price", f"the spot price, {self.price(kind):g}, is above {kind.max_price:g}")
        return None

    def limit(self, kind: ev.VmType, now: float) -> Limit | None:
        quota = self.excess([*self.offers(), kind.offer])
        return self.ban(kind, now) or (Limit("quota", f"it is at its quota of {quota}") if quota else None)

    def apply(self, event: ev.CloudEvent) -> None:
        match event:
            case ev.CloudConfigured():
                same = {kind.name for kind in event.vm_types if kind == self.vm_type(kind.name)}
                self.learned = {name: offer for name, offer in self.learned.items() if name in same}
                self.quota = self.quota if event.max_vms == self.config.max_vms else None
                self.config, self.is_removed = event, False
                self.back_offs, self.failures, self._machines = {}, {}, {}
            case ev.CloudRemoved():
                self.is_removed = True
            case ev.CloudDisabled():
                self.disabled = event
            case ev.CloudEnabled():
                self.disabled, self.back_offs, self.failures = None, {}, {}
                self.learned, self._machines = {}, {}
            case ev.CloudQuotaSet():
                self.quota = event.max_vms
            case ev.CloudBackedOff():
                scope = Scope(event.vm_type, event.image)
                self.back_offs[scope] = event
                self.failures[scope] = event.failures or self.failures.get(scope, 0) + 1
            case ev.CloudPriced():
                self.prices |= event.prices
            case ev.VmRequested():
                kind = self.vm_type(event.vm_type)
                assert kind, event
                self.vms[event.vm] = Vm(event, self.machine(kind))
                self.requested += 1
            case ev.VmEvent():
                self._move(self.vms[event.vm], event)

    def _move(self, vm: Vm, event: ev.VmEvent) -> None:
        match event:
            case ev.VmStarted():
                vm.provider_id, vm.started_at = event.provider_id, event.occurred_at
            case ev.VmJoined():
                vm.has_joined = True
                for scope in scopes(vm.asked.vm_type, vm.asked.image):
                    vm.earlier_failures[scope] = self.failures.pop(scope, 0)
                if event.offer:
                    self.learned[vm.asked.vm_type] = event.offer
                    self._machines.pop(vm.asked.vm_type, None)
            case ev.VmRetiring():
                vm.retiring = event
            case ev.VmDestroying():
                vm.destroying = event
            case ev.VmEnded():
                del self.vms[vm.id]


class Fleet:
    wants = ev.kinds(ev.CloudEvent)

    def __init__(self) -> None:
        # A removed cloud stays, so that it has its tag, and is still disabled, if it comes back.
        self.clouds: dict[str, Cloud] = {}
        self.vms: dict[str, Vm] = {}
        self.endings: dict[str, ev.VmEnded] = {}

    def types(self) -> list[tuple[Cloud, ev.VmType]]:
        """Of the clouds that are in the settings."""
        configured = (cloud for cloud in self.clouds.values() if not cloud.is_removed)
        return [(cloud, kind) for cloud in configured for kind in cloud.config.vm_types]

    def apply(self, event: ev.CloudEvent) -> None:
        if isinstance(event, ev.CloudConfigured):
            self.clouds.setdefault(event.cloud, Cloud(event))
        cloud = self.clouds[event.cloud]
        cloud.apply(event)
        if isinstance(event, ev.VmRequested):
            self.vms[event.vm] = cloud.vms[event.vm]
        elif isinstance(event, ev.VmEnded):
            del self.vms[event.vm]
            self.endings[event.vm] = event
            if len(self.endings) > MAX_ENDINGS_KEPT:
                del self.endings[next(iter(self.endings))]


def scopes(vm_type: str, image: str | None) -> list[Scope]:
    """Those whose back-off stops such a VM."""
    return [Scope(), Scope(vm_type=vm_type), *([Scope(image=image)] if image else [])]
