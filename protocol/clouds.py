"""What clients ask of the cloud service, and the answers. Its times are seconds since 1970."""

from datetime import datetime
from typing import Literal

from roost.formats.lazy_dataclasses import dataclass
from roost.protocol.calls import Request
from roost.protocol.queries import Query
from roost.protocol.rows import column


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

    cloud: str = column("Its name.")
    driver: str = column("local, command, slurm, ec2 or openstack.")
    enabled: bool = column("Whether it may start VMs.")
    configured: bool = column("False once it has left the settings.")
    disabled_reason: str | None = column("What the administrator who disabled it said.")
    priority: int = column("Clouds with a lower one come first.")
    aliases: list[str] = column("Further names by which jobs can target it.")
    vms: int = column("Its live VMs.")
    booting_vms: int = column("Its live VMs that have not joined yet.")
    max_vms: int = column("Its quota.")
    cpus: int = column("The cpus of its live VMs.")
    max_cpus: int | None = column("Its quota of cpus, if it has one.")
    memory_mb: int = column("The memory of its live VMs.")
    max_memory_mb: int | None = column("Its quota of memory, if it has one.")
    disk_kb: int = column("The scratch space of its live VMs, where known.")
    price: float = column("What its live VMs cost for an hour.")
    backed_off_until: datetime | None = column(
        "When the last back-off of the cloud, a type or an image ends; NULL if none is in force."
    )
    back_off_reason: str | None = column("The failure behind it.")
    vm_hours: float = column("The hours of all its VMs, ended ones too.")
    cost: float = column("What all its VMs have cost.")


@dataclass(frozen=True)
class Vm:
    """Part of a row of the table `vms`."""

    id: str = column("Its name, which is also its machine's.")
    cloud: str = column("Its cloud.")
    state: str = column("requested, booting, running, retiring, destroying or ended.")
    vm_type: str = column("Its type, as the settings name it.")
    image: str | None = column("What it booted from.")
    provider_id: str | None = column("The provider's name for it.")
    spot: bool = column("Whether it is a spot instance.")
    cpus: int = column("The cpus that it offers.")
    memory_mb: int = column("The memory that it offers.")
    disk_kb: int | None = column("Its scratch space; NULL until it joins, unless the settings say.")
    gpus: int = column("The GPUs that it offers.")
    requested_at: datetime = column("When the pool decided to ask for it.")
    started_at: datetime | None = column("When the provider was known to have it.")
    joined_at: datetime | None = column("When its worker joined.")
    ended_at: datetime | None = column("When it was known to be gone.")
    end_cause: str | None = column("retired, killed, reclaimed, lost, refused, never_booted or never_joined.")
    reason: str = column("Why it was started or, later, why it is leaving.")
    live_runs: int = column("Its runs that are not closed.")
    price: float = column("Its latest price for an hour.")
    hours: float = column("From started_at until ended_at, or now.")
    cost: float = column("What it has cost, with each hour at the price of that time.")
