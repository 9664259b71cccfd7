"""What clients ask of the cloud service, and the answers. Its times are seconds since 1970."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from roost.protocol.calls import Request
from roost.protocol.queries import Query


@dataclass(frozen=True)
class EnableCloud(Request):
    """Allow new VMs, or forbid them. For administrators."""

    subject = "roost.cloud.enable"
    cloud: str
    enabled: bool
    reason: str | None = None


@dataclass(frozen=True)
class SetQuota(Request):
    """For administrators. None restores the quota of the settings. The answer names the VMs that retire."""

    subject = "roost.cloud.quota"
    cloud: str
    max_vms: int | None


@dataclass(frozen=True)
class EndVms(Request):
    """For administrators. The answer names the VMs concerned."""

    subject = "roost.cloud.end"
    name: str
    """A VM, or a cloud for all of its VMs."""
    how: Literal["retire", "evict", "kill", "forget"]
    reason: str | None = None


@dataclass(frozen=True)
class ListImages(Request):
    """The images of one cloud or of all, as the providers and the log know them."""

    subject = "roost.cloud.images"
    cloud: str | None


@dataclass(frozen=True)
class ListPrices(Request):
    """The providers' history of spot prices, for the types of one cloud or of all."""

    subject = "roost.cloud.prices"
    cloud: str | None
    last_s: float


@dataclass(frozen=True)
class ListCloudRows(Query):
    """The projector answers it, with a `Cloud` or a `Vm` a line."""

    subject = "roost.projector.clouds"
    table: Literal["clouds", "vms"]
    with_ended: bool


@dataclass(frozen=True)
class Cloud:
    """Part of a row of the table `clouds`."""

    cloud: str
    driver: str
    enabled: bool
    configured: bool
    disabled_reason: str | None
    priority: int
    aliases: list[str]
    vms: int
    booting_vms: int
    max_vms: int
    cpus: int
    max_cpus: int | None
    memory_mb: int
    max_memory_mb: int | None
    disk_kb: int
    price: float
    backed_off_until: datetime | None
    back_off_reason: str | None
    vm_hours: float
    cost: float


@dataclass(frozen=True)
class Vm:
    """Part of a row of the table `vms`."""

    id: str
    cloud: str
    state: str
    vm_type: str
    image: str | None
    provider_id: str | None
    spot: bool
    cpus: int
    memory_mb: int
    disk_kb: int | None
    gpus: int
    requested_at: datetime
    started_at: datetime | None
    joined_at: datetime | None
    ended_at: datetime | None
    end_cause: str | None
    reason: str
    live_runs: int
    price: float
    hours: float
    cost: float
