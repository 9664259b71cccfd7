"""The cloud service's events, about clouds and their VMs. No credential or user data is ever in one."""

from typing import Literal

from pydantic import Field

from roost.events.models.base import Event, Model
from roost.events.models.pool import Offer

VmEnd = Literal["retired", "killed", "reclaimed", "lost", "refused", "never_booted", "never_joined"]


class VmType(Model):
    """A kind of VM that a cloud can start."""

    name: str
    offer: Offer = Field(description="What its worker is expected to offer.")
    image: str | None = None
    price: float = Field(default=0.0, description="For an hour. Of a spot type, until the cloud gives one.")
    spot: bool = False
    max_price: float | None = None


class CloudEvent(Event):
    written_by = "cloud"

    cloud: str


class CloudConfigured(CloudEvent):
    """A cloud appeared in the settings, or changed there. If it was disabled, it stays so."""

    type: Literal["cloud_configured"] = "cloud_configured"
    driver: str
    tag: str = Field(description="Random, and never changed. It marks this cloud's VMs as this pool's.")
    priority: int
    aliases: list[str]
    max_vms: int = Field(description="A new value here ends any `cloud_quota_set`.")
    max_cpus: int | None = None
    max_memory_mb: int | None = None
    boot_after_s: float = 0.0
    vm_types: list[VmType]


class CloudRemoved(CloudEvent):
    """A cloud left the settings, or is to move to another account or region. Its VMs retire."""

    type: Literal["cloud_removed"] = "cloud_removed"


class CloudDisabled(CloudEvent):
    """A cloud may start no VMs. Those that it has stay."""

    type: Literal["cloud_disabled"] = "cloud_disabled"
    by: str
    reason: str | None = None


class CloudEnabled(CloudEvent):
    """A cloud may start VMs. Its back-offs end, and what its earlier VMs offered is forgotten."""

    type: Literal["cloud_enabled"] = "cloud_enabled"
    by: str


class CloudQuotaSet(CloudEvent):
    """An administrator set how many VMs a cloud may have."""

    type: Literal["cloud_quota_set"] = "cloud_quota_set"
    max_vms: int | None = Field(default=None, description="None restores that of the settings.")
    by: str


class CloudBackedOff(CloudEvent):
    """For a while a cloud starts no VMs, or none of one type or image."""

    type: Literal["cloud_backed_off"] = "cloud_backed_off"
    vm_type: str | None = None
    image: str | None = None
    until: float = Field(description="In seconds since 1970.")
    failures: int | None = Field(default=None, description="In a row, with this one.")
    reason: str


class CloudPriced(CloudEvent):
    """The hourly prices of spot types changed, also for their live VMs."""

    type: Literal["cloud_priced"] = "cloud_priced"
    prices: dict[str, float]


class StrayDestroyed(CloudEvent):
    """Something with this cloud's tag was running that is no live VM of the log's, and was destroyed."""

    type: Literal["stray_destroyed"] = "stray_destroyed"
    vm: str
    provider_id: str


class VmEvent(CloudEvent):
    vm: str = Field(description="Also the name of its machine.")


class VmRequested(VmEvent):
    """A VM is to be asked for. The provider hears of it only once the log has this."""

    type: Literal["vm_requested"] = "vm_requested"
    vm_type: str
    image: str | None = None
    spot: bool
    price: float
    cpus: int
    memory_mb: int
    disk_kb: int | None = None
    gpus: int
    reason: str


class VmStarted(VmEvent):
    """The provider has the VM, which is booting. Its cost counts from here."""

    type: Literal["vm_started"] = "vm_started"
    provider_id: str


class VmJoined(VmEvent):
    """The VM's worker joined the pool."""

    type: Literal["vm_joined"] = "vm_joined"
    disk_kb: int
    offer: Offer | None = Field(
        default=None, description="Of the first of its type: what to expect of the next ones."
    )


class VmRetiring(VmEvent):
    """The VM is to get no new runs, and to be destroyed once it has none."""

    type: Literal["vm_retiring"] = "vm_retiring"
    reason: str
    by: str
    evict: bool = Field(default=False, description="Its runs are to checkpoint and leave.")


class VmDestroying(VmEvent):
    """The provider is to destroy the VM, or is doing so."""

    type: Literal["vm_destroying"] = "vm_destroying"
    cause: VmEnd
    reason: str
    by: str


class VmEnded(VmEvent):
    """The VM is gone, or never came to be. The scheduler requeues any runs that it had."""

    type: Literal["vm_ended"] = "vm_ended"
    cause: VmEnd
    reason: str
